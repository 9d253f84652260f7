"""A token estimate that needs no tokenizer."""

from collections.abc import Callable

from turnkeep.history.media import text_of
from turnkeep.history.passes import Pass
from turnkeep.history.repairs import Report
from turnkeep.model.messages import File, Message, Opaque, Part, ToolCall, ToolResult

Counter = Callable[[str], int]

MESSAGE_TOKENS = 4
MEDIA_TOKENS = 1600


def estimate_tokens(text: str) -> int:
    """One token for three bytes of UTF-8: about right for code and CJK, and high for English prose."""
    size = len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))
    return (size + 2) // 3


def message_tokens(message: Message, count: Counter) -> int:
    return MESSAGE_TOKENS + sum(_part_tokens(part, count) for part in message.parts)


class Sizes:
    """Counts the tokens of a message, unless the sizes made for the request before have it."""

    def __init__(self, count: Counter, before: "Sizes | None") -> None:
        self._count = count
        # By `id`, which stays the message's own for as long as it is held here.
        self._known: dict[int, tuple[Message, int]] = {}
        self._before = before._known if before and before._count == count else {}

    def __call__(self, message: Message) -> int:
        key = id(message)
        known = self._known[key] = self._before.get(key) or (message, message_tokens(message, self._count))
        return known[1]


class Counting(Pass[int]):
    """The tokens of each message."""

    def __init__(self, count: Counter, _: Report) -> None:
        self._count = count

    def run(self, messages: list[Message]) -> list[int]:
        return [message_tokens(message, self._count) for message in messages]


def _part_tokens(part: Part, count: Counter) -> int:
    if isinstance(part, ToolCall):
        return MESSAGE_TOKENS + count(part.id) + count(part.name) + count(part.raw_arguments)
    if isinstance(part, ToolResult):
        content = part.content
        inner = (
            count(content) if isinstance(content, str) else sum(_part_tokens(one, count) for one in content)
        )
        return MESSAGE_TOKENS + count(part.call_id) + inner
    if isinstance(part, File):
        text = text_of(part)
        if text is not None:
            return count(text)
        is_image = part.media_type.startswith("image/")
        return MEDIA_TOKENS if is_image else max(MEDIA_TOKENS, len(part.data or b"") // 30)
    return count(str(part.data)) if isinstance(part, Opaque) else count(part.text)
