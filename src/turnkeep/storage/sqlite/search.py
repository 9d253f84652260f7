"""The search index as a contentless FTS5 table."""

from collections.abc import Sequence

from turnkeep.storage.database import Transaction
from turnkeep.storage.migrate import known_migrations


class Fts5Index:
    position = order = "rowid"
    matches, syntax = "search_index MATCH ?", ('"{}"', "*", " AND ", " OR ")

    def add(self, tx: Transaction, rows: Sequence[tuple[int, set[str]]]) -> None:
        sql = "INSERT OR REPLACE INTO search_index (rowid, words) VALUES (?, ?)"
        tx.run_many(sql, [(at, " ".join(keys)) for at, keys in rows])

    def clear(self, tx: Transaction, *, damaged: bool = False) -> None:
        if damaged:  # it may not even be able to empty itself
            statements = ";".join(migration.sql for migration in known_migrations("sqlite")).split(";")
            definition = [sql for sql in statements if "VIRTUAL TABLE search_index" in sql][-1]
            tx.run(f"DROP TABLE IF EXISTS search_index; {definition}")
        tx.run("INSERT INTO search_index (search_index) VALUES ('delete-all')")
