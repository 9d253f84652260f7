"""Rewind, redo, switch and pop. Each adds one jump to the log, and copies and deletes nothing."""

from turnkeep.engine.view import View
from turnkeep.engine.writer import Step, Writer
from turnkeep.engine.writing.overtaking import again_if_overtaken
from turnkeep.history.branches import shortened
from turnkeep.model.entries import (
    CHECKPOINT,
    Boundary,
    CallUpdate,
    Entry,
    Jump,
    Note,
    Sent,
    now_ms,
    number_of,
)
from turnkeep.model.errors import InvalidInput, InvalidState
from turnkeep.model.messages import Message, ToolResult
from turnkeep.model.turn import TURN_NOTE


def active_prompt(view: View, id: str) -> Message:
    """The message `id`, if one can go back to just before it."""
    message = view.message(id)
    if not view.is_active(number_of(id)):
        raise InvalidInput(
            f"message {id} is not on the active branch; redo or switch to its branch first", code="off_branch"
        )
    if not message.is_prompt:
        raise InvalidInput(
            f"message {id} is not a prompt; give the id of a user's message", code="not_a_prompt"
        )
    return message


@again_if_overtaken
def rewind(writer: Writer, id: str, also: Step | None = None) -> Message:
    with writer.lock:
        writer.check_idle()
        prompt = active_prompt(writer, id)
        target = shortened(writer.log.jump, number_of(id) - 1, through_rewinds=True)
        writer.commit("rewind", [Jump(target, "rewind", now_ms(), rewind_to_undo(writer))], also)
        return prompt


def last_rewind(writer: Writer) -> tuple[int, Jump]:
    """The rewind that redo would undo, and its number."""
    writer.check_idle()
    number = rewind_to_undo(writer)
    if not isinstance(jump := writer.log.entry(number), Jump):
        raise InvalidState(
            "there is no rewind to undo, or the conversation has gone on since;"
            " `turnkeep show --branches` lists the earlier branches, and switch() goes to one",
            code="nothing_to_redo",
        )
    return number, jump


@again_if_overtaken
def redo(writer: Writer, also: Step | None = None) -> None:
    with writer.lock:
        number, undone = last_rewind(writer)
        tree = writer.tree()
        target = tree.shortened(tree.with_late_results(number - 1), through_rewinds=False)
        writer.commit("redo", [Jump(target, "redo", now_ms(), undone.earlier_rewind)], also)


def rewind_to_undo(view: View) -> int:
    """The number of the rewind on top of the redo stack, which any new message empties."""
    number = view.state.last_jump
    if number <= view.state.base:
        return 0
    runs = view.entries_until([(number, view.state.head)], _goes_on)
    jump = runs[0].entries[0]
    if not isinstance(jump, Jump) or any(_goes_on(entry) for run in runs for entry in run.entries):
        return 0
    return number if jump.reason == "rewind" else jump.earlier_rewind


def _goes_on(entry: Entry) -> bool:
    return isinstance(entry, Boundary) or (isinstance(entry, Message) and not entry.synthetic)


@again_if_overtaken
def switch(writer: Writer, id: str) -> None:
    with writer.lock:
        writer.check_idle()
        writer.message(id)
        if writer.is_active(number_of(id)):
            return
        tip = writer.tree().tip_after(number_of(id))
        if tip is None:
            raise InvalidInput(
                f"message {id} is on no branch of this session; see branches()", code="off_branch"
            )
        writer.commit("switch", [Jump(tip, "switch", now_ms())])


def on_other_branch(view: View, tip: int, message: Message) -> list[Entry]:
    """The entries that leave `message` at the end of another branch, and come back."""
    here = shortened(view.log.jump, view.state.head, through_rewinds=False)
    return [Jump(tip, "late", now_ms()), message, Jump(here, "return", now_ms(), rewind_to_undo(view))]


@again_if_overtaken
def pop(writer: Writer) -> Message | None:
    with writer.lock:
        writer.check_idle()
        if not (context := writer.conversation().context()):
            return None
        writer.commit("pop", taking_off(writer, context[-1].id))
        return context[-1]


def taking_off(writer: Writer, id: str) -> list[Entry]:
    """The entries that take this message, and the later ones that a model sees, off the active branch."""
    boundary = writer.conversation().boundary
    if boundary and boundary.summary and boundary.summary.id == id:
        return [Boundary(time_ms=now_ms())]
    number = number_of(writer.message(id).id)
    if not writer.is_active(number):
        raise InvalidInput(f"message {id} is not on the active branch", code="off_branch")
    entries: list[Entry] = [
        Jump(shortened(writer.log.jump, number - 1, through_rewinds=False), "pop", now_ms())
    ]
    answered = []
    # Only messages go: state written after them is carried over.
    for run in writer.log.read(writer.branch(number), notes=True):
        for entry in run.entries:
            if not isinstance(entry, Message):
                if not isinstance(entry, Jump | Sent) and not _stays_behind(entry):
                    entries.append(entry)
            elif entry.audience == "display" and entry.id != id:
                entry.id, entry.key = "", None
                entries.append(entry)
            else:
                answered += [part.call_key for part in entry.parts if isinstance(part, ToolResult)]
    # Without its result a call is open again, but it must not look as if it never ran.
    return entries + [CallUpdate(key, "unknown", now_ms()) for key in answered if key]


def _stays_behind(entry: Entry) -> bool:
    """A checkpoint counts on whichever branch it lies, and a turn's end goes with its messages."""
    return isinstance(entry, Note) and entry.name in (CHECKPOINT, TURN_NOTE)
