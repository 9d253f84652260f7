"""turnkeep's own export: all that the store holds of a session and its subagents."""

import json
from typing import Any

import msgspec

from turnkeep.engine.view import View
from turnkeep.interchange.exporters.outline import subagents_of
from turnkeep.interchange.lossless_values import FORMAT, VERSION, to_document
from turnkeep.model.usage import UsageFact
from turnkeep.sessions.reader import SessionReader
from turnkeep.storage import bulk, usage


def export_json(reader: SessionReader) -> str:
    subagents = [_session(view) for view in subagents_of(reader._view, recursive=True)]
    document = {"format": FORMAT, "version": VERSION, **_session(reader._view), "subagents": subagents}
    members = [f" {json.dumps(key)}: {_lines(value)}" for key, value in document.items()]
    return "{\n" + ",\n".join(members) + "\n}\n"


def _session(view: View) -> dict[str, Any]:
    with view.lock:
        view.refresh()
        view.log.damage = []
        runs = view.log.walk([(1, view.state.head)] if view.state.head else [], notes=True)
        entries = [to_document(entry) for run in runs for entry in run.entries]
        view.report(view.log.damage)
        if reply := view.unfinished_reply():
            entries.append(to_document(reply))
        records = bulk.records_of(view.db, view.scope.namespace, view.state.log)
        selection = usage.Selection(view.scope.namespace, view.state.log)
        return {
            "session": to_document({"id": view.id, **bulk.description_of(view.db, view.state.log)}),
            "entries": entries,
            "records": [
                to_document(dict(zip(("kind", "key", "rank", "value"), r, strict=True))) for r in records
            ],
            "usage": [to_document(_fact(fact)) for fact in usage.facts(view.db, selection)],
            "damage": [{"first": d.first, "last": d.last, "reason": d.reason} for d in view.log.damage],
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
