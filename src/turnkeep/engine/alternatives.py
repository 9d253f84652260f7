"""Regenerating a reply, and the alternatives that regenerating and editing leave at one place."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from turnkeep.engine.branching import rewind_to_undo
from turnkeep.engine.view import View
from turnkeep.engine.writer import Writer
from turnkeep.engine.writing.overtaking import again_if_overtaken
from turnkeep.model.entries import Entry, Jump, Note, Sent, now_ms, number_of
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message
from turnkeep.model.turn import TURN_NOTE
from turnkeep.storage.log.reading import Span, clip


@again_if_overtaken
def regenerate(writer: Writer, id: str) -> Message:
    with writer.lock:
        writer.check_idle()
        number = number_of(writer.message(id).id)
        spans = writer.branch() if writer.is_active(number) else writer.log.branch(number)
        prompt = next(
            (one for one in _said(writer, clip(spans, 1, number), backwards=True) if one.is_prompt), None
        )
        if prompt is None:
            raise InvalidInput(f"message {id} answers no prompt; take it off with pop()", code="no_prompt")
        # What came with the prompt stays, such as a shared context or a reminder.
        target = number_of(prompt.id)
        for number, entry in _numbered(writer, clip(spans, target + 1)):
            if _begins_the_answer(entry):
                break
            target = number
        else:
            if target == writer.state.head:
                return prompt
        writer.commit("regenerate", [Jump(target, "rewind", now_ms(), rewind_to_undo(writer))])
        return prompt


def _begins_the_answer(entry: Entry) -> bool:
    if isinstance(entry, Message):
        return entry.role in ("assistant", "tool") or entry.is_prompt
    return isinstance(entry, Sent | Jump) or (isinstance(entry, Note) and entry.name == TURN_NOTE)


def siblings(view: View, id: str, *, starts_only: bool = False) -> list[str]:
    """A turn's answer counts as one alternative, however many messages it took."""
    message = view.message(id)
    first, before = message, 0
    for earlier in _said(view, clip(view.log.branch(number_of(id)), 1, number_of(id) - 1), backwards=True):
        if message.is_prompt or earlier.is_prompt:
            before = number_of(earlier.id)
            break
        if starts_only:
            return [id]
        first = earlier
    tree, found = view.tree(), []
    for start in sorted(_following(view, before), key=lambda one: number_of(one.id)):
        number = number_of(start.id)
        if start.id == first.id:
            found.append(id)
        elif start.is_prompt == message.is_prompt:
            tip = view.state.head if tree.leads_to(number, view.state.head) else tree.tip_after(number)
            if tip is not None:  # else it was popped, or belongs to the session that this is a fork of
                found.append(start.id if first is message else _last_reply(view, start, tip).id)
    return found or [id]


def _following(view: View, number: int) -> Iterator[Message]:
    """The first message after entry `number`, on each branch that goes through it."""
    jumps = view.log.jumps(view.state.head)
    starts, by_target = list(jumps), sorted((target, at) for at, (target, _) in jumps.items())
    ways = [number]
    while ways:
        origin = ways.pop()
        later = bisect_right(starts, origin)
        end = starts[later] - 1 if later < len(starts) else view.state.head
        if message := next(_said(view, clip([(1, end)], origin + 1)), None):
            yield message
            end = number_of(message.id) - 1
        leaving = by_target[bisect_left(by_target, (origin, 0)) : bisect_left(by_target, (end + 1, 0))]
        ways += [at for _, at in leaving]


def _last_reply(view: View, start: Message, tip: int) -> Message:
    last = start
    for message in _said(view, view.log.branch(tip, number_of(start.id))):
        if message.is_prompt:
            break
        last = message if message.role == "assistant" else last
    return last


def _numbered(view: View, spans: list[Span]) -> Iterator[tuple[int, Entry]]:
    return (item for first, entries in view.log.walk(spans) for item in enumerate(entries, first))


def _said(view: View, spans: list[Span], *, backwards: bool = False) -> Iterator[Message]:
    """The prompts, replies and results."""
    for run in view.log.walk(spans, backwards=backwards):
        for entry in reversed(run.entries) if backwards else run.entries:
            if isinstance(entry, Message) and (entry.is_prompt or entry.role in ("assistant", "tool")):
                yield entry
