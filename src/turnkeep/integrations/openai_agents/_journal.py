"""The session as the Runner sees it under a lease.

The Runner saves a turn only once all its tools have ended. So calls and outputs are written ahead of it,
and what it saves later is matched against them.
"""

import threading
from collections.abc import Callable, Collection
from itertools import takewhile
from typing import Any

from agents import SessionSettings, TResponseInputItem

from turnkeep import Message, ToolCall, ToolResult, Usage
from turnkeep.aio import off_loop
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._recorder import turn_in
from turnkeep.integrations.openai_agents import _items
from turnkeep.integrations.openai_agents._items import FORMAT, Item, identity

# The first message written ahead. It is stored, because a paused run may save its turn in another process.
_AHEAD = "ahead"
# The agent that the conversation was handed to, and the message at which it was.
AGENT = "agent"
# The calls to subagents that wait for an approval inside, and if `turn` ran them, the SDK's `RunState`.
PAUSED = "paused"


class Journal:
    def __init__(self, recorder: Recorder, settings: SessionSettings | None) -> None:
        self.session_id, self.session_settings = recorder.session.id, settings
        self.recorder, self._log = recorder, recorder.log
        self._lock = threading.RLock()
        found = self._log.get(_AHEAD, AGENT, PAUSED)
        self._first_ahead: str | None = found.get(_AHEAD)
        self._agent = found.get(AGENT)
        self.paused: dict[str, Any] | None = found.get(PAUSED)
        self.agent_name_at_start = name_of_agent(self._agent, self._log.context()) if self._agent else None
        self._later: dict[str, Any] = {}  # entries that are not worth a commit of their own
        self._started: dict[str, bool] = {}  # whether each running call is to a subagent
        # Written only when a tool starts, since a guardrail may yet keep a reply out of the session.
        self._reply: list[Item] = []
        self._tokens: Usage | None = None
        self._guarded: Collection[str] = ()
        self._has_saved = False
        self.usage_so_far: Callable[[], list[int]] = list
        self.replies = 0
        self.prompts_shown: int | None = None
        # A retried request that had its answer gets another in its place.
        self._superseded = final_reply(recorder) if recorder.is_retry else []

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        items = _items.newest(await off_loop(self.history), _items.limit_of(limit, self.session_settings))
        if self.recorder.is_retry and self.prompts_shown is None:
            self.prompts_shown = sum(map(_items.is_from_user, items))
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if items := [item for item in items if not (self.recorder.is_retry and _items.is_from_user(item))]:
            await off_loop(lambda: self.save(items))

    async def pop_item(self) -> TResponseInputItem | None:
        return await off_loop(lambda: _items.pop(self._log))

    async def clear_session(self) -> None:
        await off_loop(self.recorder.session.clear_context)

    def history(self) -> list[Item]:
        """The Runner would drop an unanswered call without a word, and send a stray output as it is."""
        if any(map(_needs_repair, self._log.context())):
            items = self.recorder.session.history(FORMAT).messages
        else:
            items = self._log.items(FORMAT)
        if self._superseded:
            del items[-len(self._log.items(FORMAT, last=len(self._superseded))) :]
        return items

    def hand_to(self, name: str | None) -> None:
        if name or self._agent:
            self._later[AGENT] = name

    def request_begins(self) -> None:
        """A streamed run saves its prompt only after this, and that prompt ends an earlier stop."""
        if self._has_saved or self.replies or self.recorder.session.status != "stopped":
            self.recorder.request_begins()

    def replied(self, items: list[Item], tokens: Usage, guarded: Collection[str]) -> None:
        """`guarded` are the calls that may need an approval."""
        with self._lock:
            self._reply, self._tokens, self._guarded = items, tokens, guarded
            self.replies += 1

    def hear(self, reply: int, text: str, reasoning: bool) -> None:
        """A stream's reader may lag behind the Runner, which may have the whole reply by now."""
        with self._lock:
            if reply == self.replies:
                self.recorder.stream(text, reasoning=reasoning)

    def start(self, call_id: str, item: Item, *, is_subagent: bool) -> None:
        with self._lock:
            if self._reply:
                self.recorder.check()
                calls = {**dict.fromkeys(self._guarded, "waiting"), call_id: "running"}
                known = _items.unanswered(self._reply)
                self._write_ahead(self._reply, True, {id: calls[id] for id in calls if id in known})
                self._reply = []
            elif self.recorder.call(call_id) is None:  # a paused run whose turn is not saved yet
                self._write_ahead([item], False)
            if self.recorder.start(call_id, rerun=is_subagent):
                self._started[call_id] = is_subagent

    def finish(self, output: Item) -> None:
        """A subagent that goes on after an approval ends without having started."""
        with self._lock:
            id = output["call_id"]
            if id in self._started or (self.paused and id in self.paused["calls"]):
                if id not in self._started:
                    self._later[PAUSED] = None
                self._write_ahead([output], False)
                self._started.pop(id, None)

    def end_round(self) -> None:
        """No save will come for what has been written ahead."""
        self._first_ahead = self._later[_AHEAD] = None

    def _write(self, items: list[Item], *, marks_ahead: bool = False, **options: Any) -> list[Message]:
        later = self._later

        def entries(new: list[Message]) -> dict[str, Any]:
            changes = later | ({_AHEAD: new[0].id} if marks_ahead else {})
            if changes.get(AGENT):
                changes[AGENT] = {"name": later[AGENT], "at": (new or self._log.context())[-1].id}
            self._agent = changes.get(AGENT, self._agent)
            return changes

        if self._superseded:
            options["replacing"] = self._superseded[0].id
        stored, _ = _items.add(self.recorder.write, items, self._tokens, entries=entries, **options)
        self._later, self._superseded = {}, []
        if any(message.role == "assistant" for message in stored):
            self._tokens = None
        return stored

    def _write_ahead(self, items: list[Item], is_new_turn: bool, calls: dict[str, str] | None = None) -> None:
        is_first = is_new_turn or not self._first_ahead
        stored = self._write(items, marks_ahead=is_first, calls=calls)
        self._first_ahead = stored[0].id if is_first else self._first_ahead

    def save(self, items: list[Item]) -> None:
        with self._lock:
            self._reply, self._has_saved = [], True
            # The Runner saves a call with no output when it pauses for an approval.
            is_paused = bool(_items.unanswered(items))
            held = {id for id in _items.unanswered(items) if self._started.get(id, True)}
            items, replacing = self._beyond_what_is_ahead(items)
            rewritten = _items.unanswered(items)
            held = {id for id in held if id in rewritten or self._may_be_held(id)}
            calls = dict.fromkeys(held, "waiting") | dict.fromkeys(rewritten - held, "running")
            if subagents := sorted(held & self._started.keys()):
                self.paused = self._later[PAUSED] = {"calls": subagents, "usage": self.usage_so_far()}
            if items or replacing or is_paused or self._later.get(AGENT):
                self._write(items, replacing=replacing, calls=calls)

    def _may_be_held(self, id: str) -> bool:
        call = self.recorder.call(id)
        return call is not None and call.status in ("pending", "running") and call.complete

    def _beyond_what_is_ahead(self, items: list[Item]) -> tuple[list[Item], str | None]:
        """Those of the Runner's items that are still to be written, and the first message they replace."""
        first, ids = self._first_ahead, []
        if first is not None:
            self.end_round()
            ids = [message.id for message in self._log.context()]
            ids = ids[ids.index(first) :] if first in ids else []
        ahead = self._log.items(FORMAT, last=len(ids)) if ids else []
        if ahead and len(ahead) == len(ids) and (merged := _merged(ahead, items)):
            same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ahead, merged, strict=False))))
            return merged[same:], ids[same] if same < len(ids) else None
        # A call that was denied here, and rejected in the SDK's state too, keeps its first answer.
        asked = {found[1] for item in items if (found := identity(item)) and found[0].endswith("_call")}
        settled = {id for id in _items.answered(items) - asked if self.recorder.result(id)}
        return [item for item in items if not (settled and _items.answered([item]) & settled)], None


def name_of_agent(entry: dict[str, str] | None, context: list[Message]) -> str | None:
    """A rewind takes a handoff back."""
    return entry["name"] if entry and any(one.id == entry["at"] for one in reversed(context)) else None


def final_reply(recorder: Recorder) -> list[Message]:
    """The messages of the answer that the conversation ends in, if it does."""
    if recorder.session.needs_reply:
        return []
    return list(takewhile(lambda message: message.role == "assistant", reversed(turn_in(recorder.log))))[::-1]


def _needs_repair(message: Message) -> bool:
    if message.format != FORMAT:
        return True
    for part in message.parts:
        if type(part) is ToolCall:
            if part.status in ("unknown", "running") or (part.approved and part.status == "pending"):
                return True
        elif type(part) is ToolResult and not part.call_key:
            return True
    return False


def _merged(ahead: list[Item], saved: list[Item]) -> list[Item] | None:
    """The Runner's version of the turn, and the calls and outputs it lacks. None if it is another turn."""
    known = {identity(item) for item in saved} - {None}
    if known.isdisjoint(map(identity, ahead)):
        return None
    lacking = [item for item in ahead if identity(item) and identity(item) not in known]
    outputs = [item for item in lacking if item["type"].endswith("_output")]
    return [*(item for item in lacking if item not in outputs), *saved, *outputs]
