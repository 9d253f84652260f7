"""The search index as a column of `tsvector`."""

from collections.abc import Sequence

from turnkeep.storage.database import Transaction

_MAX_ROW_BYTES = 700_000  # PostgreSQL refuses a tsvector past 1 MB


class TsvectorIndex:
    # "+ 0" keeps the planner from walking the primary key in the hope of an early match.
    position, order = "position", "(position + 0)"
    matches, syntax = "words @@ ?::tsquery", ("'{}'", ":*", " & ", " | ")

    def add(self, tx: Transaction, rows: Sequence[tuple[int, set[str]]]) -> None:
        tx.run_many(
            "INSERT INTO search_index VALUES (?, array_to_tsvector(string_to_array(?, ' ')))"
            " ON CONFLICT (position) DO UPDATE SET words = excluded.words",
            [(at, _joined_within_limit(keys)) for at, keys in rows],
        )

    def clear(self, tx: Transaction, *, damaged: bool = False) -> None:
        tx.run("DELETE FROM search_index")


def _joined_within_limit(keys: set[str]) -> str:
    joined = " ".join(keys)
    if len(joined) > _MAX_ROW_BYTES // 8:
        # Of a huge message, the tags are kept, then ASCII words, then short ones.
        ordered = " ".join(sorted(keys, key=lambda key: (key[0] != "_", not key.isascii(), len(key))))
        joined = ordered.encode()[:_MAX_ROW_BYTES].decode(errors="ignore").rstrip()
    return joined
