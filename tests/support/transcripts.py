"""Small transcripts in other tools' formats, and short ways to import them."""

import json
import sqlite3
from contextlib import closing

import pytest

import turnkeep
from tests.support.checker import violations
from turnkeep.providers import FORMATS

# For tests of how a format is read, which does not depend on the database.
ON_ONE_DATABASE = pytest.mark.parametrize("new_target", ["sqlite"], indirect=True)
# One grey pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def write(path, content):
    """Bytes as they are, a list as JSON lines if the name says so, and anything else as indented JSON."""
    if not isinstance(content, bytes):
        is_lines = path.suffix == ".jsonl"
        content = jsonl(content) if is_lines else json.dumps(content, indent=1, ensure_ascii=False).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def make_database(path, schema, **tables):
    """Each table is a list of rows, as dicts. Values that are no scalars become JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(schema)
        for table, rows in tables.items():
            for row in rows:
                values = [json.dumps(v) if isinstance(v, dict | list) else v for v in row.values()]
                marks = ", ".join("?" * len(row))
                database.execute(
                    f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", values
                )
    return path


def take(store, path, *, damaged=False):
    """Import a file, check every session in it against every provider, and return the first."""
    report = turnkeep.import_sessions(store, path)
    assert report.imported, report
    assert bool(report.damaged) == damaged, report
    for id in report.imported:
        for format in FORMATS:
            assert violations(store.read(id).history(format).request, format) == []
    return store.read(report.imported[0])


def whole_log(store, id):
    """Every entry, on every branch."""
    view = store.read(id)._view
    return view.log.read([(1, view.state.head)], notes=True)[0].entries


def kept_records(store, id):
    return [entry.value for entry in whole_log(store, id) if getattr(entry, "name", None) == ""]


def claude_line(uuid, parent, role, content, *, reply=None, usage=None, **fields):
    message = {"role": role, "content": content}
    if role == "assistant":
        counts = usage or {"input_tokens": 10, "output_tokens": 1}
        message |= {"id": reply or f"msg_{uuid}", "model": "claude-sonnet-4-5", "usage": counts}
    envelope = {
        "parentUuid": parent,
        "sessionId": "cc",
        "cwd": "/work/app",
        "timestamp": "2026-03-01T10:00:00Z",
    }
    return {**envelope, "type": role, "uuid": uuid, "message": message, **fields}


def claude_chain(*texts):
    """Prompts and replies in turn, with the ids u0, u1 and so on."""
    return [
        claude_line(f"u{n}", f"u{n - 1}" if n else None, "assistant" if n % 2 else "user", text)
        for n, text in enumerate(texts)
    ]


def tool_use(id, name="read", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def tool_result(id, content):
    return {"type": "tool_result", "tool_use_id": id, "content": content}
