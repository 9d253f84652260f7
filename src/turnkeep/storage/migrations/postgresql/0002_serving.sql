-- min-reader: 1
-- min-writer: 1

-- First, as every writer does. In another order this would deadlock with a write under way.
LOCK TABLE sessions;

-- Of an encrypted store: each namespace's data key, wrapped by the caller's key.
CREATE TABLE data_keys (
    namespace TEXT COLLATE "C" PRIMARY KEY,
    created_at BIGINT NOT NULL,
    wrapped BYTEA NOT NULL
);

-- What a price depends on besides the tokens, and an imported session's own figure, in 10^-12 dollars.
ALTER TABLE usage ADD COLUMN cache_write_1h_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN service_tier TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE usage ADD COLUMN cost BIGINT;

-- The usage of erased sessions, with nothing that names a person or a session.
CREATE TABLE erased_usage (
    namespace TEXT COLLATE "C" NOT NULL,
    key TEXT COLLATE "C" NOT NULL,
    source TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    provider TEXT COLLATE "C" NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    started_at BIGINT NOT NULL,
    duration BIGINT,
    time_to_first_token BIGINT,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    reasoning_tokens BIGINT NOT NULL,
    cache_write_1h_tokens BIGINT NOT NULL,
    service_tier TEXT COLLATE "C" NOT NULL,
    cost BIGINT,
    PRIMARY KEY (namespace, key)
);

-- Tells a handle with no lease that its session was erased, and is not to be made again.
CREATE TABLE erased_logs (
    uid BYTEA PRIMARY KEY,
    erased_at BIGINT NOT NULL
);

-- The turn's status as the log gives it at entry `status_head`, or '' while it is yet to be worked out.
-- "running" is never stored: it is "unfinished" under a live lease.
ALTER TABLE sessions ADD COLUMN status TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN status_head BIGINT NOT NULL DEFAULT 0;
-- 1 from a request to stop until a writer has put it in the log.
ALTER TABLE sessions ADD COLUMN stopping BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_status ON sessions (status, namespace, log) WHERE status <> 'idle' OR pending_inputs > 0;

-- A format 1 writer moves the head and knows nothing of the status.
CREATE FUNCTION forget_status() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.status := '';
    NEW.stopping := 0;
    RETURN NEW;
END $$;
CREATE TRIGGER status_goes_stale BEFORE UPDATE OF head ON sessions FOR EACH ROW
WHEN (NEW.head <> NEW.status_head AND NEW.status <> '') EXECUTE FUNCTION forget_status();

-- The tool or framework that a session came from.
ALTER TABLE sessions ADD COLUMN source TEXT COLLATE "C" NOT NULL DEFAULT '';

-- The name of the workers that run the session's turns, how often they have begun this one, and when they may next.
ALTER TABLE sessions ADD COLUMN worker TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN tries BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN retry_at BIGINT NOT NULL DEFAULT 0;
-- 1 while an input waits that is to interrupt the turn.
ALTER TABLE sessions ADD COLUMN urgent BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_worker ON sessions (worker)
WHERE worker <> '' AND (status IN ('unfinished', '') OR pending_inputs > 0);

-- A search reads these sessions' titles, which the search index does not hold.
CREATE INDEX sessions_titled ON sessions (namespace) WHERE title_source IN ('user', 'generated');

-- Changes whenever the server may have gone back: with a restart, a failover or a restore.
CREATE FUNCTION epoch() RETURNS BIGINT LANGUAGE sql STABLE
AS $$ SELECT (date_part('epoch', pg_postmaster_start_time()) * 1000000)::BIGINT $$;

-- An index row holds 2,704 bytes, too few for the longest namespace beside the longest id. The id comes first,
-- which serves a query that names no tenant(). A large store keeps its indexes, to be spared a long lock.
CREATE FUNCTION tenant(namespace TEXT) RETURNS BIGINT LANGUAGE sql IMMUTABLE
AS $$ SELECT pg_catalog.hashtextextended(namespace, 0) $$;
DO $$ BEGIN
    IF pg_relation_size('sessions') < 64 * 1024 * 1024 THEN
        DROP INDEX sessions_by_id, sessions_by_parent, sessions_by_source;
        CREATE UNIQUE INDEX sessions_by_id ON sessions (id, tenant(namespace));
        CREATE INDEX sessions_by_parent ON sessions (parent_id, tenant(namespace)) WHERE parent_id <> '';
        CREATE INDEX sessions_by_source ON sessions (forked_from, tenant(namespace)) WHERE forked_from <> '';
    END IF;
END $$;

-- The token of the last lease that was given up, by which its holder knows that its memory is current.
ALTER TABLE sessions ADD COLUMN closed_by BIGINT NOT NULL DEFAULT 0;
