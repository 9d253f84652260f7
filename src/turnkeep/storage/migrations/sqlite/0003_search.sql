-- min-reader: 1
-- min-writer: 1

-- The row id is a message's position. It keeps neither the text nor the places of the words.
CREATE VIRTUAL TABLE search_index USING fts5(
    words, content = '', contentless_delete = 1, detail = none, tokenize = "ascii tokenchars '_'"
);

-- The logs that may have entries after `indexed`. `stamp` changes when a log is rewritten.
CREATE TABLE unindexed (
    namespace TEXT NOT NULL,
    log INTEGER NOT NULL,
    indexed INTEGER NOT NULL,
    stamp INTEGER NOT NULL,
    PRIMARY KEY (namespace, log)
) WITHOUT ROWID;
INSERT INTO unindexed SELECT namespace, log, base, 0 FROM logs;

CREATE INDEX blob_uses_by_log ON blob_uses (log);
