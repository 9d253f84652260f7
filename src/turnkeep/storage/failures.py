"""Turns what the disk and the databases report into errors that say what to do."""

import errno

from turnkeep.model.errors import StorageError

_ADVICE = {
    "storage_full": "free some space and try again; nothing was lost",
    "permission_denied": "check the owner and the permissions, or choose another store",
    "io_error": "check the disk, then try again",
    "out_of_memory": "free some memory and try again",
    "corrupt": "run `turnkeep doctor` to see the damage and salvage the rest",
    "not_a_database": "give the path of a turnkeep store, or of a file that does not exist yet",
    "foreign_database": "give turnkeep a file or schema of its own, or `turnkeep import` this one",
    "open_failed": "check the path",
    "lock_timeout": "another process is writing; try again, or open the store with a longer timeout",
    "checksum_mismatch": "the store was made by a modified build; open it with that build",
    "schema_too_new": "upgrade turnkeep",
    "needs_migration": "open it once without read_only, or run `turnkeep prepare-storage`",
    "read_only": "open the store without read_only",
    "connection_failed": "check the URL and that the server is up",
    "authentication_failed": "check the user name and the password",
    "commit_unknown": "the write may have been kept; read the session again once the server is back",
    "store_moved": "nothing was written; close every program that has the store open, then open it again",
    "server_restarted": "run it again; what it had finished stays done",
    "closed": "open it again",
    "sql_failed": "run `turnkeep doctor`",
}

_CODE_OF_ERRNO = {
    errno.ENOSPC: "storage_full",
    errno.EDQUOT: "storage_full",
    errno.EFBIG: "storage_full",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.ENOMEM: "out_of_memory",
    errno.EBUSY: "lock_timeout",
    errno.ENOENT: "open_failed",
    errno.ENOTDIR: "open_failed",
    errno.EISDIR: "open_failed",
    errno.EEXIST: "open_failed",
    errno.ENAMETOOLONG: "open_failed",
}


def failure(code: str, place: str, cause: str) -> StorageError:
    return StorageError(f"{place}: {cause}; {_ADVICE[code]}", code=code)


class EmptyDatabase(StorageError):
    """A file or schema with no tables yet was opened read-only."""

    code = "needs_migration"

    def __init__(self, place: str) -> None:
        super().__init__(f"{place}: this database is empty; {_ADVICE[self.code]}")


def is_absent(error: StorageError) -> bool:
    """Whether a read-only open failed because nobody has made the store, on either database."""
    return isinstance(error, EmptyDatabase) or isinstance(error.__cause__, FileNotFoundError)


def code_of_errno(number: int | None, default: str = "io_error") -> str:
    return _CODE_OF_ERRNO.get(number or 0, default)


def from_os_error(error: OSError, place: str) -> StorageError:
    return failure(code_of_errno(error.errno), place, error.strerror or str(error))
