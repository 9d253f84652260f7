"""Where sessions are filed, and moving them when their folder has moved."""

from collections.abc import Callable

from turnkeep.storage import changes
from turnkeep.storage.codec import Codec, pack
from turnkeep.storage.database import Source, Transaction
from turnkeep.storage.records import FOLDER, StoredRecord


def of_repository(source: Source, codec: Codec, identity: str) -> dict[str, int]:
    """How many listed sessions each directory has that shares a half of this identity, most first."""
    remote, _, birth = identity.partition(":")
    if not (remote or birth):
        return {}
    codec.unlock(source)
    rows = source.query(
        # As an expression, or SQLite reads the rows in the order of their directories, all over the file.
        "SELECT directory || '', count(*) FROM sessions WHERE namespace = ?"
        " AND (repository LIKE ? OR repository LIKE ?) AND listed = 1 AND parent_id = ''"
        " AND deleted_at = 0 AND archived_at = 0 GROUP BY 1",
        *(codec.namespace, f"{remote or '-'}:%", f"%:{birth or '-'}"),
    )
    found = sorted((-count, codec.label_from(directory)) for directory, count in rows)
    return {directory: -count for count, directory in found}


def relink(tx: Transaction, codec: Codec, moved: Callable[[str], str | None]) -> int:
    """Give each directory and folder the path that `moved` returns for it. Returns the number of sessions.

    Each write names the old value and sets nothing else, so it cannot undo what another process did.
    """
    namespace, logs = codec.namespace, set[int]()
    codec.unlock(tx)
    # Parents first, or a folder that moves up would take along the subfolder that has just got its name.
    in_use = tx.query("SELECT DISTINCT directory FROM sessions WHERE namespace = ?", namespace)
    for old in sorted(codec.label_from(directory) for (directory,) in in_use):
        if (new := moved(old)) is not None:
            sql = "UPDATE sessions SET directory = ? WHERE namespace = ? AND directory = ? RETURNING log"
            logs.update(log for (log,) in tx.query(sql, codec.label(new), namespace, codec.label(old)))
    folders = tx.query(
        "SELECT records.log, key, data FROM sessions JOIN records ON records.log = sessions.log"
        " AND records.namespace = sessions.namespace AND records.kind = ?"
        " WHERE sessions.namespace = ? AND has_details = 1",
        *(FOLDER, namespace),
    )
    for log, key, data in folders:
        if (new := moved(StoredRecord(log, FOLDER, key, 0, data).value(codec, str))) is not None:
            tx.run(
                "UPDATE records SET data = ?"
                " WHERE log = ? AND namespace = ? AND kind = ? AND key = ? AND data = ?",
                *(
                    codec.encrypt(pack(new), log, FOLDER, key, findable=True),
                    log,
                    namespace,
                    FOLDER,
                    key,
                    data,
                ),
            )
            logs.add(log)
    if logs:
        changes.announce(tx, namespace)
    return len(logs)
