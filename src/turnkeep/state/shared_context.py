"""`session.shared_context`: another session's context, brought in for the model alone."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.engine import prompts
from turnkeep.engine.view import View
from turnkeep.engine.writer import Step, Writer
from turnkeep.model.entries import now_ms, number_of
from turnkeep.model.errors import InvalidInput, InvalidState, NotFound, SessionNotFound
from turnkeep.model.limits import checked_id
from turnkeep.model.messages import File, Message, Text, ToolCall, ToolResult
from turnkeep.storage import catalog
from turnkeep.storage.database import Transaction


class SharedContext(Struct, frozen=True):
    """A snapshot, as text, of what the model saw in the session `source`."""

    id: str
    source: str
    text: str
    status: Literal["pending", "attached", "discarded"] = "pending"
    message_id: str | None = None


class SharedContexts:
    """The model sees a shared context only once `add_user(..., attach=[id])` attaches it to a prompt."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._records = writer.records("shared_context", SharedContext)

    def add(self, source: str, *, id: str | None = None) -> SharedContext:
        """Take a snapshot of another session's context. The same `id` gives the first snapshot."""
        writer = self._writer
        with writer.lock:
            if id is not None and (known := self._find(checked_id(id, "a shared context's id"))):
                if known.source != source:
                    raise InvalidInput(f"{id!r} names a context from {known.source!r}", code="key_conflict")
                return known
            state = catalog.find(writer.db, writer.scope.namespace, checked_id(source, "a session id"))
            if state is None:
                raise SessionNotFound(f"there is no session {source!r} to share; list the sessions")
            id = id or f"{state.uid.hex()[:12]}-{state.head}"
            if known := self._find(id):
                return known
            messages = View(writer.scope, source, state).conversation().context()
            shared = SharedContext(id, source, "\n\n".join(filter(None, map(_as_text, messages))))
            writer.write("shared_context", lambda tx: self._records.put(tx, shared.id, shared, now_ms()))
            return shared

    def get(self, id: str) -> SharedContext:
        """One shared context. Rewinding the prompt that it was attached to makes it pending again."""
        with self._writer.lock:
            if (shared := self._find(checked_id(id, "a shared context's id"))) is None:
                raise NotFound(f"session {self._writer.id!r} has no shared context {id!r}; add it first")
            return shared

    def pending(self) -> list[SharedContext]:
        """Those that are neither attached nor discarded, oldest first."""
        with self._writer.lock:
            current = (self._current(shared) for _, shared in self._records.items(self._writer.db))
            return [shared for shared in current if shared.status == "pending"]

    def discard(self, id: str) -> None:
        with self._writer.lock:
            if (shared := self.get(id)).status == "attached":
                raise InvalidState(f"shared context {id!r} is attached; rewind its prompt first")
            discarded = replace(shared, status="discarded", text="")
            self._writer.write("shared_context", lambda tx: self._records.put(tx, id, discarded))

    def _find(self, id: str) -> SharedContext | None:
        shared = self._records.get(self._writer.db, id)
        return shared and self._current(shared)

    def _current(self, shared: SharedContext) -> SharedContext:
        if shared.status == "attached" and not self._writer.is_active(number_of(shared.message_id or "")):
            return replace(shared, status="pending", message_id=None)
        return shared

    def _add_prompt(self, prompt: Message, ids: Sequence[str], also: Step | None = None) -> Message:
        """Add `prompt` and the contexts, in one transaction. They follow it, so a rewind takes them too."""
        if not isinstance(ids, list | tuple):
            raise InvalidInput(f"attach takes a list of ids, not a {type(ids).__name__}")
        with self._writer.lock:
            if prompt.key is not None and (first := prompts.with_key(self._writer, prompt.key)):
                return first
            contexts = [self.get(id) for id in dict.fromkeys(ids)]
            for shared in contexts:
                if shared.status != "pending":
                    raise InvalidState(
                        f"shared context {shared.id!r} is {shared.status}; add it under a new id"
                    )
            messages = [_as_message(shared) for shared in contexts]

            def mark_attached(tx: Transaction) -> None:
                if also is not None:
                    also(tx)
                for shared, message in zip(contexts, messages, strict=True):
                    self._records.put(
                        tx, shared.id, replace(shared, status="attached", message_id=message.id)
                    )

            return prompts.add(self._writer, [prompt, *messages], mark_attached)[0]


def _as_message(shared: SharedContext) -> Message:
    text = f"<shared-context>\nFrom another conversation, for reference:\n\n{shared.text}\n</shared-context>"
    return Message("user", [Text(text)], synthetic=True, audience="model")


def _as_text(message: Message) -> str:
    lines = list(_lines(message))
    return f"{message.role}: " + "\n".join(lines) if lines else ""


def _lines(message: Message) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text | ToolResult):
            yield part.text
        elif isinstance(part, ToolCall):
            yield f"[called {part.name} with {part.raw_arguments}]"
        elif isinstance(part, File):
            yield f"[attached {part.name or part.media_type}]"
