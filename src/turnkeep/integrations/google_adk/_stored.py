"""One ADK session in one turnkeep session: its events as items, and its state and owner as entries."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from google.adk.events import Event

from turnkeep import Message, SessionLog, UsageFact
from turnkeep.integrations.google_adk import _events
from turnkeep.integrations.google_adk._state import own_part
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._items import RememberedItems
from turnkeep.integrations.kit._memos import Memo
from turnkeep.integrations.kit._stores import digest

NAME = "google-adk"
STATE = "state"
_LONGEST_READABLE_ID = 200


class Address(NamedTuple):
    app_name: str
    user_id: str
    session_id: str

    def possible_ids(self) -> tuple[str, str]:
        """ADK's id is the session's, unless another app or user has taken it."""
        readable = self.session_id[:_LONGEST_READABLE_ID]
        return readable, f"{readable}~{digest(*self)}"


def head_key(app_name: str) -> str:
    """Its entry names the owner and the time of the last event. An app's sessions are found by it."""
    return f"app/{digest(app_name)}"


def head_of(address: Address, updated: float) -> dict[str, Any]:
    return {
        head_key(address.app_name): {"user": address.user_id, "id": address.session_id, "updated": updated}
    }


class Stored:
    def __init__(
        self, address: Address, log: SessionLog, memo: Memo, recorder: Recorder | None = None
    ) -> None:
        self.address, self.log, self._is_in_a_run = address, log, recorder is not None
        self.items = RememberedItems(recorder or log, memo)
        found = log.get(head_key(address.app_name), STATE)
        head = found.get(head_key(address.app_name))
        self.exists = bool(head and (head["user"], head["id"]) == address[1:])
        self.has_owner = STATE in found
        self.updated: float = head["updated"] if head else 0
        self.state: dict[str, Any] = found.get(STATE, {})

    def create(self, state: dict[str, Any], now: float) -> None:
        self.items.add([], entries={STATE: own_part(state), **head_of(self.address, now)})
        self.exists, self.updated, self.state = True, now, own_part(state)

    def append(self, events: list[tuple[Event, list[Message]]], *, holds: bool = True) -> None:
        """If it `holds`, a call for which an event asks a confirmation is marked as waiting."""
        delta = own_part(
            {key: value for event, _ in events for key, value in event.actions.state_delta.items()}
        )
        updated = events[-1][0].timestamp
        entries = head_of(self.address, updated) | ({STATE: self.state | delta} if delta else {})
        # In a run the plugin counts requests, but it does not hear that of a compaction.
        paid = (
            one
            for one, _ in events
            if one.usage_metadata and (one.actions.compaction or not self._is_in_a_run)
        )
        held = {id for event, _ in events for id in event.actions.requested_tool_confirmations}
        asked = (
            (call for message in self.log.context()[-50:] for call in message.tool_calls)
            if held and holds
            else ()
        )
        if not self._is_in_a_run:  # nothing says when their tools start
            for call in (
                call for _, messages in events for message in messages for call in message.tool_calls
            ):
                call.status = "unknown"
        self.items.add(
            [(_events.dump(event), messages) for event, messages in events],
            entries=entries,
            usage=[_fact(event) for event in paid],
            calls={
                call.id: "waiting"
                for call in asked
                if call.id in held and call.status in ("pending", "unknown")
            },
        )
        self.updated, self.state = updated, self.state | delta


def _fact(event: Event) -> UsageFact:
    model = event.model_version or ""
    return UsageFact(
        key=event.id[:500],
        kind="request",
        name=model,
        provider=_events.provider_of(model),
        tokens=_events.tokens_of(event),
        started_at=datetime.fromtimestamp(event.timestamp, UTC),
    )
