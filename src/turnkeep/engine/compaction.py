"""Compaction, clearing and eviction change what the model sees, and leave the transcript whole."""

from turnkeep.engine.view import noted
from turnkeep.engine.writer import Writer
from turnkeep.engine.writing.overtaking import again_if_overtaken
from turnkeep.history.conversation import COMPACTION_BEGUN, Conversation
from turnkeep.model.entries import Boundary, Eviction, Note, now_ms, number_of
from turnkeep.model.errors import InvalidInput, InvalidState
from turnkeep.model.messages import Message, Text, ToolResult
from turnkeep.model.turn import TURN_NOTE


class Compaction:
    """Decides what is kept when it begins, so that messages added during the summary are kept too."""

    def __init__(self, writer: Writer, keep_turns: int) -> None:
        if type(keep_turns) is not int or keep_turns < 0:
            raise InvalidInput(f"keep_turns must be 0 or more, not {keep_turns!r:.40}")
        self._writer = writer
        with writer.lock:
            writer.check_idle()
            self._keep_from = _start_of_tail(writer.conversation(), keep_turns)
            self._head, self._context_start = writer.state.head, writer.state.context_start

    def announce(self) -> None:
        """Leave a trace for `recovery`, in case the summary never comes."""
        self._writer.commit("compact", [Note(COMPACTION_BEGUN, None, now_ms())])

    @again_if_overtaken
    def finish(self, summary: object) -> None:
        if not isinstance(summary, str) or not summary.strip():
            raise InvalidInput("a compaction needs a summary as text; to start afresh, use clear_context()")
        writer = self._writer
        with writer.lock:
            writer.check_idle()
            if writer.state.context_start != self._context_start or (
                self._head and not writer.is_active(self._head)
            ):
                raise InvalidState("the context changed while it was being summarised; compact it again")
            conversation = writer.conversation()
            added = conversation.messages and number_of(conversation.messages[-1].id) > self._head
            keep_from = self._keep_from or (self._head + 1 if added else 0)
            message = Message("user", [Text(summary)], synthetic=True, audience="model")
            boundary = Boundary(message, keep_from, now_ms(), conversation.owes_reply)
            ending = [noted(TURN_NOTE, conversation.ending, now_ms())] if conversation.ending else []
            writer.commit("compact", [boundary, *ending])


def _start_of_tail(conversation: Conversation, turns: int) -> int:
    """The entry that the kept tail starts at, or 0. A round with open calls is never cut away."""
    messages = conversation.messages
    starts = [index for index, message in enumerate(messages) if message.is_prompt]
    start = len(messages)
    if turns:
        start = starts[-turns] if len(starts) >= turns else (starts[0] if starts else 0)
    if conversation.open_calls:
        oldest = number_of(next(iter(conversation.open_calls)))
        index = next(index for index, message in enumerate(messages) if number_of(message.id) == oldest)
        while index and messages[index].fragment and messages[index - 1].role == "assistant":
            index -= 1
        start = min(start, index)
    return number_of(messages[start].id) if start < len(messages) else 0


@again_if_overtaken
def clear(writer: Writer) -> None:
    with writer.lock:
        writer.check_may_move_on()
        writer.commit("compact", [Boundary(time_ms=now_ms())])


def set_evicted(writer: Writer, id: str, part: int | tuple[int, int], evicted: bool) -> None:
    with writer.lock:
        writer.check_idle()
        message = writer.message(id)
        if not writer.is_active(number_of(id)):
            raise InvalidInput(f"message {id} is not on the active branch", code="off_branch")
        path = tuple(part) if isinstance(part, tuple | list) else (part,)
        if not _has_part(message, path):
            raise InvalidInput(
                f"message {id} has no part {part!r:.40}; give an index into its parts,"
                " or a pair that goes on into a tool result's content"
            )
        writer.commit("evict", [Eviction(id, path, evicted, now_ms())])


def _has_part(message: Message, path: tuple[int, ...]) -> bool:
    if len(path) not in (1, 2) or not all(type(index) is int and index >= 0 for index in path):
        return False
    if path[0] >= len(message.parts):
        return False
    part = message.parts[path[0]]
    return len(path) == 1 or (
        isinstance(part, ToolResult) and isinstance(part.content, list) and path[1] < len(part.content)
    )
