"""Reads a transcript, whole or a page at a time. A page costs the same however long the session is."""

from turnkeep.engine.view import View
from turnkeep.history.transcript import shown
from turnkeep.model.entries import number_of
from turnkeep.model.errors import InvalidInput
from turnkeep.model.messages import Message
from turnkeep.storage.log.reading import SEGMENT_ENTRIES, Run, Span, clip


def transcript(
    view: View, limit: int | None, before: str | None, after: str | None, branch: str | None, markers: bool
) -> list[Message]:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidInput(
            f"limit must be 1 or more, not {limit!r:.40}; leave it out for the whole transcript"
        )
    spans = _spans(view, branch)
    wanted = clip(spans, _number(after, 0) + 1, _number(before, view.state.head + 1) - 1)
    view.log.damage = []
    runs = view.log.read(wanted) if limit is None else _page(view, wanted, limit, after is None, markers)
    view.report(view.log.damage)
    messages = [message for first, entries in runs for message in shown(first, entries, markers=markers)]

    # A call's status comes from later entries, some of which may lie past the page.
    end = runs[-1].first + len(runs[-1].entries) if runs else 0
    following = view.log.read(clip(spans, end, end + SEGMENT_ENTRIES)) if runs else []
    view.mark_abandoned(view.fold([*runs, *following]))

    if before is None and branch is None and (reply := view.unfinished_reply()):
        messages.append(reply)
    if limit is None:
        return messages
    return messages[-limit:] if after is None else messages[:limit]


def _spans(view: View, branch: str | None) -> list[Span]:
    if branch is None:
        return view.branch()
    number = number_of(view.message(branch).id)
    if view.is_active(number):
        return view.branch()
    return view.log.branch(view.tree().tip_after(number) or number)


def _number(id: str | None, default: int) -> int:
    if id is None:
        return default
    if not isinstance(id, str) or not (number := number_of(id)):
        raise InvalidInput(f"{id!r:.80} is not a message id; take one from the transcript")
    return number


def _page(view: View, spans: list[Span], limit: int, newest: bool, markers: bool) -> list[Run]:
    runs, count = [], 0
    for run in view.log.walk(spans, backwards=newest):
        runs.append(run)
        count += len(shown(run.first, run.entries, markers=markers))
        if count >= limit:
            break
    return runs[::-1] if newest else runs
