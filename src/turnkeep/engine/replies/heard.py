"""The text of a reply that a framework streams, and will hand over whole when it ends."""

from msgspec.structs import replace

from turnkeep.engine.replies.reply import Reply
from turnkeep.engine.writer import Writer
from turnkeep.model.messages import Message


class HeardReply(Reply):
    """If the whole never comes, the text is kept for display alone: no framework would send it to a model."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer, None)

    @property
    def is_open(self) -> bool:
        return self._phase == "open"

    @property
    def began_ms(self) -> int:
        return self._began_ms

    def _stamped(self, head: Message) -> Message:
        return replace(super()._stamped(head), audience="display", origin=None)

    def cut_short(self) -> None:
        self._end(failed=True)

    def give_way(self) -> None:
        """End with no write, once a commit has cleared the saved deltas."""
        self._deltas.close()
        self._phase = "ended"
        self._writer.underway.reply_ended()
