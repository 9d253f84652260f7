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
-- The facts of erased sessions belong to log 0, and name their namespace here.
ALTER TABLE usage ADD COLUMN kept_for TEXT;
