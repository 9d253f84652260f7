"""A session's metadata: what a list shows and filters on."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, get_args

from turnkeep.engine.view import View
from turnkeep.model.errors import InvalidInput, SessionNotFound
from turnkeep.model.info import SessionInfo
from turnkeep.model.limits import checked_id
from turnkeep.model.turn import TurnStatus
from turnkeep.state import checks
from turnkeep.state.checks import Directory
from turnkeep.storage import catalog
from turnkeep.storage import details as stored
from turnkeep.storage.codec import Codec
from turnkeep.storage.database import Source, Transaction

LABELS = ("channel", "workspace", "trace", "source")


class Details(TypedDict, total=False):
    """What `Store.create` and `update` both take. None clears a value, or one key of `metadata`."""

    summary: str | None
    channel: str | None
    workspace: str | None
    trace: str | None
    source: str | None
    folders: Sequence[Directory] | None
    pinned: bool
    metadata: Mapping[str, Any]


class Creation(Details, total=False):
    directory: Directory | None
    title: str | None
    kind: str
    parent: str | None


class Update(Details, total=False):
    title: str | None
    title_source: Literal["user", "generated"]
    kind: str
    archived: bool


class Filters(TypedDict, total=False):
    """What `Store.sessions` filters on. None matches everything."""

    parent: str | None
    forked_from: str | None
    kind: str | None
    channel: str | None
    workspace: str | None
    trace: str | None
    source: str | None
    title_source: str | None
    folder: Directory | None
    metadata: Mapping[str, Any] | None
    pinned: bool | None
    archived: bool | None
    deleted: bool | None
    status: TurnStatus | Sequence[TurnStatus] | None


def checked(given: Mapping[str, Any], allowed: type) -> dict[str, Any]:
    """Details or filters, in the form that the catalog takes."""
    checks.only_known(given, allowed.__annotations__, "a session's field")
    return {name: _checked(name, value) for name, value in given.items()}


def _checked(name: str, value: Any) -> Any:
    if name in ("title", "summary"):
        return "" if value is None else checks.of_type(value, str, f"a {name}")
    if name in LABELS:
        return "" if value is None else checked_id(value, f"a {name}", allow_empty=True)
    if name in ("pinned", "archived", "deleted"):
        return checks.of_type(value, bool, name)
    if name == "status":
        wanted = value if isinstance(value, list | tuple) and value else [value]
        return [checks.one_of(one, get_args(TurnStatus), "status") for one in wanted]
    if name == "folder":
        return checks.normal_directory(value)
    if name == "folders":
        value = [] if value is None else value
        if not isinstance(value, list | tuple):
            raise InvalidInput(f"folders must be a list of paths, not {value!r:.60}")
        return list(dict.fromkeys(map(checks.normal_directory, value)))
    if name == "metadata":
        items = checks.of_type(checks.storable(value), dict, "metadata").items()
        return {checked_id(key, "a metadata key"): item for key, item in items}
    return checked_id(value, name)


def checked_kind(kind: str) -> str:
    if checked_id(kind, "a session kind") == catalog.WORKFLOW_KIND:  # lists leave that kind out
        raise InvalidInput(f"the kind {kind!r} is for the runs of store.workflows; choose another")
    return kind


def filters(given: Filters) -> dict[str, Any]:
    """The arguments for `catalog.page`."""
    found = checked({name: value for name, value in given.items() if value is not None}, Filters)
    for name in ("archived", "deleted"):
        found[name] = given.get(name, False)
    found["parent_id"] = found.pop("parent", None)
    return found


def update(view: View, given: Update) -> SessionInfo:
    changes = checked(given, Update)
    if "kind" in changes:
        checked_kind(changes["kind"])
        if view.state.kind == catalog.WORKFLOW_KIND:
            raise InvalidInput(f"{view.id!r} is a workflow's run, and keeps its kind; label it with metadata")
    if "title_source" in changes:
        checks.one_of(changes["title_source"], ("user", "generated"), "title_source")
        if "title" not in changes:
            raise InvalidInput("title_source says where a title came from; give the title with it")

    view.write("update", lambda tx: catalog.update(tx, view.codec, view.state.log, **changes))
    return info(view, view.db)


def add_metadata(tx: Transaction, codec: Codec, log: int, metadata: Mapping[str, Any]) -> None:
    """A key keeps its first value, so that one person cannot hide a chat from the erasure of another."""
    known = stored.read(tx, codec, [log])[log]["metadata"] if metadata else {}
    if new := {key: value for key, value in metadata.items() if key not in known and value is not None}:
        catalog.update(tx, codec, log, metadata=new)


def info(view: View, source: Source) -> SessionInfo:
    found = catalog.info_of(source, view.codec, view.state.log)
    if found is None:
        raise SessionNotFound(f"session {view.id!r} has been removed from the store")
    return found
