"""PostgreSQL's space. It checks its own pages as it reads them, and its schema is its owner's to change."""

from collections.abc import Callable

from turnkeep.storage.database import Database


class PostgresUpkeep:
    def __init__(self, db: Database, vacuum: Callable[[], None]) -> None:
        self.query_wreck = self._query = db.query
        self.shrink = self.wipe = vacuum  # it reuses the space, and returns a free tail

    def shrink_if_easy(self) -> None:
        """Autovacuum does."""

    wipe_if_easy = shrink_if_easy

    def size(self) -> int:
        sizes = " + ".join(
            f"pg_total_relation_size('{table}')" for table in ("entries", "blobs", "search_index")
        )
        return int(self._query(f"SELECT {sizes}")[0][0])

    def copy_file(self, path: str) -> bool:
        return False

    def faults(self) -> list[str]:
        return []

    changed_definitions = faults

    def index_checksum(self) -> None:
        return None

    def columns(self, table: str) -> set[str]:
        sql = "SELECT attname FROM pg_attribute WHERE attrelid = ?::regclass AND attnum > 0 AND atttypid <> 0"
        return {name for (name,) in self._query(sql, table)}
