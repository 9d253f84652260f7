-- min-reader: 1
-- min-writer: 1

-- The set of words of the message at a position. It keeps neither the text nor the places of the words.
CREATE TABLE search_index (
    position BIGINT PRIMARY KEY,
    words TSVECTOR NOT NULL
);
-- Every search reads the whole pending list, so it is kept short.
CREATE INDEX search_index_by_word ON search_index USING gin (words) WITH (gin_pending_list_limit = 256);

-- The logs that may have entries after `indexed`. `stamp` changes when a log is rewritten.
CREATE TABLE unindexed (
    namespace TEXT COLLATE "C" NOT NULL,
    log BIGINT NOT NULL,
    indexed BIGINT NOT NULL,
    stamp BIGINT NOT NULL,
    PRIMARY KEY (namespace, log)
);
INSERT INTO unindexed SELECT namespace, log, base, 0 FROM logs;

CREATE INDEX blob_uses_by_log ON blob_uses (log);
