-- min-reader: 1
-- min-writer: 1

-- A log outlives its session for as long as a fork shares its entries 1 to `base`.
CREATE TABLE logs (
    log INTEGER PRIMARY KEY AUTOINCREMENT,
    uid BLOB NOT NULL,
    namespace TEXT NOT NULL,
    parent INTEGER,
    base INTEGER NOT NULL
);
CREATE INDEX logs_by_parent ON logs (parent) WHERE parent IS NOT NULL;

CREATE TABLE sessions (
    log INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    id TEXT NOT NULL,
    -- The state of the log.
    base INTEGER NOT NULL,
    head INTEGER NOT NULL,
    sealed INTEGER NOT NULL,
    context_start INTEGER NOT NULL DEFAULT 1,
    last_jump INTEGER NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
    -- The lease.
    token INTEGER NOT NULL DEFAULT 0,
    holder TEXT NOT NULL DEFAULT '',
    expires_at INTEGER NOT NULL DEFAULT 0,
    -- What a list shows and filters on.
    listed INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    -- The last append. The newest session's `updated_at` may trail it by a second, to spare two indexes.
    appended_at INTEGER NOT NULL DEFAULT 0,
    kind TEXT NOT NULL,
    title TEXT NOT NULL,
    title_source TEXT NOT NULL,
    directory TEXT NOT NULL,
    parent_id TEXT NOT NULL,
    forked_from TEXT NOT NULL,
    pinned INTEGER NOT NULL DEFAULT 0,
    archived_at INTEGER NOT NULL DEFAULT 0,
    deleted_at INTEGER NOT NULL DEFAULT 0,
    channel TEXT NOT NULL DEFAULT '',
    workspace TEXT NOT NULL DEFAULT '',
    trace TEXT NOT NULL DEFAULT '',
    -- A digest that names the git repository around `directory`, and stays the same when that moves.
    repository TEXT NOT NULL DEFAULT '',
    -- These two spare a list and a resume from looking for records that most sessions do not have.
    has_details INTEGER NOT NULL DEFAULT 0,
    pending_inputs INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX sessions_by_id ON sessions (namespace, id);
CREATE INDEX sessions_by_time ON sessions (namespace, updated_at);
CREATE INDEX sessions_by_directory ON sessions (namespace, directory, updated_at);
CREATE INDEX sessions_by_parent ON sessions (namespace, parent_id) WHERE parent_id <> '';
CREATE INDEX sessions_by_source ON sessions (namespace, forked_from) WHERE forked_from <> '';

-- A position is log * 2^32 + entry number. A row holds the `size` entries that end at its position.
CREATE TABLE entries (
    position INTEGER PRIMARY KEY,
    size INTEGER NOT NULL,
    data BLOB NOT NULL
);

CREATE TABLE deltas (
    position INTEGER PRIMARY KEY,
    data BLOB NOT NULL
);

-- Jumps and marks are derived from the entries, to find the active branch and its state without a scan.
CREATE TABLE jumps (
    position INTEGER PRIMARY KEY,
    target INTEGER NOT NULL,
    reason TEXT NOT NULL
);

CREATE TABLE marks (
    log INTEGER NOT NULL,
    name TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (log, name, number)
) WITHOUT ROWID;

CREATE TABLE blobs (
    namespace TEXT NOT NULL,
    digest BLOB NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (namespace, digest)
);

CREATE TABLE blob_uses (
    namespace TEXT NOT NULL,
    digest BLOB NOT NULL,
    log INTEGER NOT NULL,
    PRIMARY KEY (namespace, digest, log),
    FOREIGN KEY (namespace, digest) REFERENCES blobs
) WITHOUT ROWID;
CREATE INDEX blob_uses_by_log ON blob_uses (log);

-- State that a rewind leaves alone. Log 0 is the namespace itself.
CREATE TABLE records (
    namespace TEXT NOT NULL,
    log INTEGER NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    rank INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (log, namespace, kind, key)
);

-- One row for each request to a model and each tool call. Times are microseconds.
CREATE TABLE usage (
    log INTEGER NOT NULL,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    provider TEXT NOT NULL,
    status TEXT NOT NULL,
    turn TEXT NOT NULL,
    workspace TEXT NOT NULL,
    trace TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    duration INTEGER,
    time_to_first_token INTEGER,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    PRIMARY KEY (log, key)
) WITHOUT ROWID;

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
