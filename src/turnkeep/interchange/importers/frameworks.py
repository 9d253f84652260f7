"""Files of frameworks that have an adapter. It stores them, so that they can go on under the framework."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from turnkeep.interchange.fields import as_array
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.lazy import LazyArray
from turnkeep.interchange.reading.source import Source
from turnkeep.model.errors import InvalidInput, MissingExtra
from turnkeep.sessions.leasing import OpenSessions
from turnkeep.sessions.store import Store


class _Adapted:
    """The adapter's `import_file(source, store, intake)` is found by name, and only once a file needs it."""

    def __init__(self, adapter: str, recognises: Callable[[Source], bool]) -> None:
        self._adapter, self.recognises = adapter, recognises

    def locations(self) -> list[Path]:
        return []

    def read(self, source: Source, intake: Intake) -> None:
        try:
            module = import_module(f"turnkeep.integrations.{self._adapter}._importing")
        except MissingExtra as error:
            raise InvalidInput(str(error)) from None
        module.import_file(source, Store(intake.staging.scope, OpenSessions(), owns_database=False), intake)


def _is_sqlite_saver(source: Source) -> bool:
    columns = ("thread_id", "checkpoint_ns", "checkpoint_id", "parent_checkpoint_id", "type", "checkpoint")
    return bool(source.database and source.database.has("checkpoints", *columns))


def _is_pydantic_ai(source: Source) -> bool:
    """A list of messages, such lists one to a line, or a `Conversation`."""
    first = next(iter(source.sample), None)
    messages = first.get("messages") if isinstance(first, dict) else first
    message = next(iter(messages[:1]), None) if isinstance(messages, list | LazyArray) else None
    return (
        isinstance(message, dict)
        and message.get("kind") in ("request", "response")
        and all(isinstance(part, dict) and "part_kind" in part for part in as_array(message.get("parts")))
    )


langgraph = _Adapted("langgraph", _is_sqlite_saver)
pydantic_ai = _Adapted("pydantic_ai", _is_pydantic_ai)
