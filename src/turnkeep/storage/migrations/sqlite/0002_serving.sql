-- min-reader: 1
-- min-writer: 1

-- Of an encrypted store: each namespace's data key, wrapped by the caller's key.
CREATE TABLE data_keys (
    namespace TEXT PRIMARY KEY,
    created_at INTEGER NOT NULL,
    wrapped BLOB NOT NULL
) WITHOUT ROWID;

-- What a price depends on besides the tokens, and an imported session's own figure, in 10^-12 dollars.
ALTER TABLE usage ADD COLUMN cache_write_1h_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN service_tier TEXT NOT NULL DEFAULT '';
ALTER TABLE usage ADD COLUMN cost INTEGER;

-- The usage of erased sessions, with nothing that names a person or a session.
CREATE TABLE erased_usage (
    namespace TEXT NOT NULL,
    key TEXT NOT NULL,
    source TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    provider TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    duration INTEGER,
    time_to_first_token INTEGER,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    cache_write_1h_tokens INTEGER NOT NULL,
    service_tier TEXT NOT NULL,
    cost INTEGER,
    PRIMARY KEY (namespace, key)
) WITHOUT ROWID;

-- Tells a handle with no lease that its session was erased, and is not to be made again.
CREATE TABLE erased_logs (
    uid BLOB PRIMARY KEY,
    erased_at INTEGER NOT NULL
) WITHOUT ROWID;

-- The turn's status as the log gives it at entry `status_head`, or '' while it is yet to be worked out.
-- "running" is never stored: it is "unfinished" under a live lease.
ALTER TABLE sessions ADD COLUMN status TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN status_head INTEGER NOT NULL DEFAULT 0;
-- 1 from a request to stop until a writer has put it in the log.
ALTER TABLE sessions ADD COLUMN stopping INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_status ON sessions (status, namespace) WHERE status <> 'idle' OR pending_inputs > 0;

-- A format 1 writer moves the head and knows nothing of the status.
CREATE TRIGGER status_goes_stale AFTER UPDATE OF head ON sessions
WHEN new.head <> new.status_head AND new.status <> ''
BEGIN
    UPDATE sessions SET status = '', stopping = 0 WHERE log = new.log;
END;

-- The tool or framework that a session came from.
ALTER TABLE sessions ADD COLUMN source TEXT NOT NULL DEFAULT '';

-- The name of the workers that run the session's turns, how often they have begun this one, and when they may next.
ALTER TABLE sessions ADD COLUMN worker TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN tries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN retry_at INTEGER NOT NULL DEFAULT 0;
-- 1 while an input waits that is to interrupt the turn.
ALTER TABLE sessions ADD COLUMN urgent INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_worker ON sessions (worker)
WHERE worker <> '' AND (status IN ('unfinished', '') OR pending_inputs > 0);

-- A search reads these sessions' titles, which the search index does not hold.
CREATE INDEX sessions_titled ON sessions (namespace) WHERE title_source IN ('user', 'generated');

-- The token of the last lease that was given up, by which its holder knows that its memory is current.
ALTER TABLE sessions ADD COLUMN closed_by INTEGER NOT NULL DEFAULT 0;
