"""The picture of a session's branches, forks and subagents, and of the sessions that it came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from turnkeep import Branch, Message, SessionInfo, SessionReader
from turnkeep.inspection import SessionFacts, StoreFacts
from turnkeep.model.entries import number_of
from turnkeep.model.text import one_line
from turnkeep.web.pages.transcript import message_url
from turnkeep.web.visit import Visit

# Past this many sessions, or this depth, one has to open a relative to see its own offshoots.
_MAX_SESSIONS = 150
_MAX_DEPTH = 6


@dataclass
class Node:
    kind: str  # session, fork, subagent, branch or tip
    title: str
    url: str
    time: datetime | None
    caption: str = ""
    is_here: bool = False
    marks: list[str] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list)


class Row(NamedTuple):
    """A node, and the lanes that run through its row from top to bottom."""

    node: Node
    lane: int
    passing: list[int]


def page(visit: Visit) -> Response:
    line = _ancestry(visit)
    root = _Family(visit, line).node(line[-1], 0)
    rows = list(_rows(root, 0, []))
    return visit.session_page("family.html", rows=rows, lanes=max(row.lane for row in rows) + 1)


def _ancestry(visit: Visit) -> list[SessionInfo]:
    """The session, then those that it came from."""
    line = [visit.reader.info()]
    while len(line) < _MAX_DEPTH and (origin := line[-1].parent or line[-1].forked_from):
        if any(info.id == origin for info in line) or not (found := visit.info_of(origin)):
            break
        line.append(found)
    return line


class _Family:
    def __init__(self, visit: Visit, line: list[SessionInfo]) -> None:
        """The sessions of `line` must be reached, however many others there are, and in whatever state."""
        self._visit, self._line = visit, {info.id: info for info in line}
        self._drawn: set[str] = set()
        self._forks = StoreFacts.of(visit.store).forks()  # one pass for all nodes

    def node(self, info: SessionInfo, depth: int) -> Node:
        visit = self._visit
        self._drawn.add(info.id)
        kind = "subagent" if info.parent else "fork" if info.forked_from else "session"
        url = visit.url("/session", id=info.id)
        node = Node(kind, info.title or info.id, url, info.created_at, is_here=info.id == visit.reader.id)
        reader = visit.store.read(info.id)
        if info.forked_from:
            facts = SessionFacts(reader)
            own = reader.transcript(limit=4, after=str(facts.state.base or 1))
            prompt = next(
                (f", with “{one_line(one.text, 70)}”" for one in own if one.is_prompt), f", as {info.id}"
            )
            node.caption = _after(facts.last_message_up_to(facts.state.base)) + prompt
        node.marks = [
            mark for mark, applies in (("Archived", info.archived), ("In the trash", info.deleted)) if applies
        ]
        if info.id not in self._line and (depth >= _MAX_DEPTH or len(self._drawn) > _MAX_SESSIONS):
            node.url = visit.url("/session/branches", id=info.id)
            return node

        active, *earlier = reader.branches()
        node.children = [self._branch(reader, branch) for branch in earlier]
        relatives = visit.store.sessions(limit=0, parent=info.id, archived=None)
        relatives += self._forks.get(info.id, ())
        relatives += [one for one in self._line.values() if (one.parent or one.forked_from) == info.id]
        for relative in reversed(relatives):
            if relative.id not in self._drawn:
                node.children.append(self.node(relative, depth + 1))
        node.children.sort(key=lambda child: child.time or info.created_at)
        if active.id and (node.children or node.is_here):
            tip = message_url(visit, info.id, active.id)
            node.children.append(Node("tip", active.prompt or "The latest message", tip, active.updated_at))
        return node

    def _branch(self, reader: SessionReader, branch: Branch) -> Node:
        parting = SessionFacts(reader).message(branch.parted_after) if branch.parted_after else None
        after = number_of(branch.parted_after or "")
        url = self._visit.url("/session", id=reader.id, branch=branch.id, after=after)
        return Node("branch", branch.prompt or "Another reply", url, branch.updated_at, _after(parting))


def _after(message: Message | None) -> str:
    if message is None:
        return "from the start"
    text = one_line(message.text, 70)
    return f"after “{text}”" if text else f"after message {message.id}"


def _rows(node: Node, lane: int, passing: list[int]) -> Iterator[Row]:
    """A session's lane runs down to its active branch, and all else curves off it."""
    yield Row(node, lane, passing)
    for child in node.children:
        goes_on = child is not node.children[-1]
        yield from _rows(child, lane + (child.kind != "tip"), passing + [lane] * goes_on)
