"""What a resume found."""

from msgspec import Struct

from turnkeep.history.conversation import Conversation
from turnkeep.model.entries import Damage, number_of
from turnkeep.model.messages import Message, ToolCall
from turnkeep.state.inputs import Input


class Recovery(Struct, frozen=True, kw_only=True):
    """How the session stood when it was resumed. It does not change as the session goes on."""

    interrupted_reply: Message | None = None
    unknown_calls: list[ToolCall] = []
    pending_inputs: list[Input] = []  # admitted, and neither dropped nor sent
    unfinished_compaction: bool = False
    unfinished_file_rewind: bool = False  # it has been rolled back
    damaged: list[Damage] = []


def recovery_of(
    conversation: Conversation, damage: list[Damage], file_rewind: bool, inputs: list[Input]
) -> Recovery:
    last = conversation.last_spoken()
    if last and (lost := (last.metadata or {}).get("damaged_deltas")):
        number = number_of(last.id)
        damage = [*damage, Damage(number, number, f"{lost} of the reply's deltas failed their checksum")]
    return Recovery(
        interrupted_reply=last if last and last.interrupted else None,
        unknown_calls=[call for call in conversation.open_calls.values() if call.status == "unknown"],
        pending_inputs=inputs,
        unfinished_compaction=conversation.compaction_begun,
        unfinished_file_rewind=file_rewind,
        damaged=list(damage),
    )
