"""JSON-RPC between a client and an agent: what is not changed passes as the very bytes that came."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnkeep.agent.acp.content import Json
from turnkeep.agent.acp.lines import encoded
from turnkeep.agent.acp.relay import Relay, Side

Then = Callable[["Packet"], None]


@dataclass
class Packet:
    """A message. `line` is its bytes, for as long as it is unchanged."""

    message: Json
    line: bytes | None = None

    @property
    def params(self) -> Json:
        return self.field("params")

    @property
    def result(self) -> Json:
        return self.field("result")

    @property
    def failed(self) -> bool:
        return self.message.get("error") is not None

    @property
    def session_id(self) -> str | None:
        id = self.params.get("sessionId")
        return id if isinstance(id, str) else None

    def field(self, *path: str) -> Json:
        """The object at `path`, or an empty one: neither side is trusted to keep to the schema."""
        value: Any = self.message
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return value if isinstance(value, dict) else {}

    def changed(self, name: str, **fields: Any) -> "Packet":
        new = {**self.field(name), **fields}
        return self if new == self.field(name) else Packet({**self.message, name: new})


class Switchboard:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self.client_ids: dict[str, str] = {}  # by the agent's id for the same session
        self.agent_ids: dict[str, str] = {}
        self._waiting: dict[tuple[Side, str], Then] = {}

    def connect(self, client_id: str, agent_id: str) -> None:
        """Translate between the two ids from now on. An id that is given out again loses its first use."""
        self.agent_ids.pop(self.client_ids.get(agent_id, ""), None)
        self.client_ids.pop(self.agent_ids.get(client_id, ""), None)
        self.client_ids[agent_id], self.agent_ids[client_id] = client_id, agent_id

    def forward(self, to: Side, packet: Packet, then: Then | None = None) -> None:
        """With `then`, the response goes to that function instead of to whoever asked."""
        ids = self.agent_ids if to == "agent" else self.client_ids
        if packet.session_id in ids:
            packet = packet.changed("params", sessionId=ids[packet.session_id])
        self._send(to, packet, then)

    def ask_agent(self, method: str, params: Json, then: Then) -> None:
        id = f"turnkeep-{os.urandom(8).hex()}"
        self._send("agent", Packet({"jsonrpc": "2.0", "id": id, "method": method, "params": params}), then)

    def notify(self, to: Side, method: str, **params: Any) -> None:
        self._send(to, Packet({"jsonrpc": "2.0", "method": method, "params": params}))

    def answer(self, request_id: object, **outcome: Json) -> None:
        """Give the client a `result` or an `error`."""
        self._send("client", Packet({"jsonrpc": "2.0", "id": request_id, **outcome}))

    def awaiting(self, sender: Side, response: Packet) -> Then | None:
        return self._waiting.pop((sender, json.dumps(response.message.get("id"))), None)

    def _send(self, to: Side, packet: Packet, then: Then | None = None) -> None:
        if then:
            self._waiting[to, json.dumps(packet.message["id"])] = then
        self._relay.send(to, packet.line or encoded(packet.message))
