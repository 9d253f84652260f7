"""The session as the Runner sees it under a lease.

The Runner saves a turn only once all its tools have ended. So calls and outputs are written ahead of it,
and what it saves later is matched against them.
"""

import threading
from itertools import takewhile

from agents import SessionSettings, TResponseInputItem

from turnkeep import InvalidState, Message, Session, ToolCall, ToolResult
from turnkeep.aio import off_loop
from turnkeep.integrations.openai_agents import _items
from turnkeep.integrations.openai_agents._items import FORMAT, Item

# The first message written ahead. It is stored, because a paused run may save its turn in another process.
_AHEAD = "ahead"


class Journal:
    def __init__(self, session: Session, settings: SessionSettings | None) -> None:
        self.session_id, self.session_settings = session.id, settings
        self._session, self._log = session, session.log(_items.NAME)
        self._lock = threading.Lock()
        self._first_ahead: str | None = self._log.get(_AHEAD).get(_AHEAD)
        self._started: set[str] = set()
        # Written only when a tool starts, since a guardrail may yet keep a reply out of the session.
        self.reply: list[Item] = []

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        return _items.newest(await off_loop(self._valid_items), _items.limit_of(limit, self.session_settings))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if items:
            await off_loop(lambda: self._save(items))

    async def pop_item(self) -> TResponseInputItem | None:
        return await off_loop(lambda: _items.pop(self._log))

    async def clear_session(self) -> None:
        await off_loop(self._session.clear_context)

    def _valid_items(self) -> list[Item]:
        """The Runner would drop an interrupted call without a word, and send a stray output as it is."""
        if any(map(_needs_repair, self._log.context())):
            return self._session.history(FORMAT).messages
        return self._log.items(FORMAT)

    def start(self, call_id: str, item: Item, *, may_repeat: bool) -> None:
        with self._lock:
            if self.reply:
                self._write_ahead(self.reply, is_new_turn=True)
                self.reply = []
            elif self._call(call_id) is None:  # a paused run whose turn is not saved yet
                self._write_ahead([item], is_new_turn=False)
            call = self._call(call_id)
            if call is None or call.status == "running" or not call.complete:
                return
            if call.status == "finished":
                raise InvalidState(
                    f"the call {call_id!r} to {call.name!r} has finished already, so this run state is out"
                    " of date; run again with no new input instead",
                    code="call_finished",
                )
            self._session.start_tool(call, rerun=may_repeat)
            self._started.add(call_id)

    def finish(self, output: Item) -> None:
        with self._lock:
            if output["call_id"] in self._started:
                self._write_ahead([output], is_new_turn=False)
                self._started.discard(output["call_id"])

    def _call(self, id: str) -> ToolCall | None:
        """Ids may repeat, so an open call comes first, and earlier turns do not count."""
        turn = takewhile(lambda message: not message.is_prompt, reversed(self._log.context()))
        calls = [*self._session.open_calls, *(call for message in turn for call in message.tool_calls)]
        return next((call for call in calls if call.id == id), None)

    def _write_ahead(self, items: list[Item], *, is_new_turn: bool) -> None:
        if self._first_ahead and not is_new_turn:
            _items.add(self._log, items)
        else:
            self._first_ahead = _items.add(self._log, items, entries=lambda new: {_AHEAD: new[0].id})[0].id

    def _save(self, items: list[Item]) -> None:
        with self._lock:
            self.reply = []
            if self._first_ahead is None:
                _items.add(self._log, items)
                return
            ids = [message.id for message in self._log.context()]
            ids = ids[ids.index(self._first_ahead) :] if self._first_ahead in ids else []
            ahead = self._log.items(FORMAT, last=len(ids))
            replacing = None
            if len(ahead) == len(ids) and (merged := _merged(ahead, items)):
                pairs = zip(ahead, merged, strict=False)
                same = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
                items, replacing = merged[same:], ids[same] if same < len(ids) else None
            _items.add(self._log, items, replacing=replacing, entries={_AHEAD: None})
            self._first_ahead = None
            for call in self._session.open_calls:
                if call.status == "pending" and call.id in self._started:  # it was written anew
                    self._session.start_tool(call)


def _needs_repair(message: Message) -> bool:
    return message.format != FORMAT or any(
        (isinstance(part, ToolCall) and part.status in ("unknown", "running"))
        or (isinstance(part, ToolResult) and not part.call_key)
        for part in message.parts
    )


def _merged(ahead: list[Item], saved: list[Item]) -> list[Item] | None:
    """The Runner's version of the turn, and the calls and outputs it lacks. None if it is another turn."""
    known = {_identity(item) for item in saved} - {None}
    if known.isdisjoint(map(_identity, ahead)):
        return None
    lacking = [item for item in ahead if _identity(item) and _identity(item) not in known]
    outputs = [item for item in lacking if item["type"].endswith("_output")]
    return [*(item for item in lacking if item not in outputs), *saved, *outputs]


def _identity(item: Item) -> tuple[str, str] | None:
    kind, id = (item.get("type"), item.get("call_id")) if isinstance(item, dict) else (None, None)
    return (kind, id) if isinstance(kind, str) and isinstance(id, str) else None
