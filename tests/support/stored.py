"""Looks at everything that a store holds, without going through its own readers."""

import glob
import os

import msgspec

from tests.support.children import run_python
from turnkeep.storage import codec
from turnkeep.storage.copying import recoding
from turnkeep.storage.copying.rows import LOG_TABLES


def decoded(store):
    """Every cell of every table as bytes, decrypted and with payloads decompressed."""
    db, cells = store._db, []
    owners = dict(db.query("SELECT log, namespace FROM logs"))
    for table in sorted(db.tables(db) - {"search_index"}):
        names = sorted(db.upkeep.columns(table))
        for values in db.query(f"SELECT {', '.join(names)} FROM {table}"):
            row = dict(zip(names, values, strict=True))
            log = row["position"] >> 32 if "position" in row else row.get("log", 0)
            own = store._scope.codec.of(row.get("namespace", owners.get(log, "")))
            seed = (row["position"] & 0xFFFFFFFF) - row["size"] + 1 if table == "entries" else 0
            if table == "blobs":
                digest = own.digest_from(row["digest"])
                row["data"], seed = own.decrypt(row["data"], 0, digest), int.from_bytes(digest[:3])
            elif own.encrypts and table in LOG_TABLES:
                row = recoding.opened(own, table, log, row)
            if "data" in row:
                row["data"] = bytes(codec.unframe(row["data"], seed=seed))
            cells += row.values()
    if db.dialect == "postgresql":
        cells += [words for (words,) in db.query("SELECT words::text FROM search_index")]
    return b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)


def raw_bytes(target):
    """A SQLite store's files. Another process reads them, since closing them here would drop its locks."""
    if not os.path.exists(target):
        return b""
    code = "import sys; [print(open(path, 'rb').read().hex()) for path in sys.argv[1:]]"
    return bytes.fromhex(run_python(code, *glob.glob(glob.escape(target) + "*")).stdout)


def nowhere(text, store, target):
    everything = decoded(store) + raw_bytes(target)
    forms = {text, text.lower(), msgspec.json.encode(text).decode()[1:-1]}
    return not any(form.encode() in everything for form in forms)
