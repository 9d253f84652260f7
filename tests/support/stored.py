"""Looks at everything that a store holds, without going through its own readers."""

import glob
import os

import msgspec

from tests.support.children import run_python
from turnkeep.storage import codec


def decoded(store):
    """Every cell of every table as bytes, with payloads decompressed."""
    db, cells = store._db, []
    for table in sorted(db.tables(db) - {"search_index"}):
        for row in db.query(f"SELECT * FROM {table}"):
            seed = 0
            if table == "entries":
                seed = (row[0] & 0xFFFFFFFF) - row[1] + 1
            elif table == "blobs":
                seed = int.from_bytes(row[1][:3])
            *columns, last = row
            if table in ("entries", "blobs", "deltas", "records"):
                last = bytes(codec.unframe(last, seed=seed))
            cells += [*columns, last]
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
