"""turnkeep's own export: all that the store holds of a session and its subagents."""

import json
from typing import Any

import msgspec

from turnkeep import SessionReader
from turnkeep.inspection import SessionFacts
from turnkeep.interchange.lossless_values import FORMAT, VERSION, to_document
from turnkeep.model.usage import UsageFact


def export_json(reader: SessionReader) -> str:
    subagents = [_session(child) for child in SessionFacts(reader).subagents(recursive=True)]
    document = {"format": FORMAT, "version": VERSION, **_session(reader), "subagents": subagents}
    members = [f" {json.dumps(key)}: {_lines(value)}" for key, value in document.items()]
    return "{\n" + ",\n".join(members) + "\n}\n"


def _session(reader: SessionReader) -> dict[str, Any]:
    held, fields = SessionFacts(reader).everything(), ("kind", "key", "rank", "value")
    return {
        "session": to_document(held["session"]),
        "entries": [to_document(entry) for entry in held["entries"]],
        "records": [to_document(dict(zip(fields, record, strict=True))) for record in held["records"]],
        "usage": [to_document(_fact(fact)) for fact in held["usage"]],
        "damage": [{"first": d.first, "last": d.last, "reason": d.reason} for d in held["damage"]],
    }


def _fact(fact: UsageFact) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(fact)
    del fields["session_id"]
    return fields | {"tokens": msgspec.structs.asdict(fact.tokens)}


def _lines(value: Any) -> str:
    """An array has an element on each line. All is ASCII, so no reader takes U+2028 for a line end."""
    if isinstance(value, list) and value:
        return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
    return json.dumps(value)
