"""What requests and tool calls cost. Durations are seconds, and None where nobody could measure them."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from turnkeep.model.messages import Usage

UsageStatus = Literal["running", "completed", "failed", "interrupted"]
Group = Literal["session", "turn", "day", "model", "provider", "tool", "workspace", "trace", "source"]


class UsageFact(Struct, frozen=True, kw_only=True):
    """One request to a model, or one tool call.

    `key` is the reply's message id or the call's key, `name` the model or the tool, and `turn` the id of
    the prompt that it served. `cost` is in dollars: None for a tool call, and where no price is known.
    """

    key: str
    kind: Literal["request", "tool"]
    name: str
    started_at: datetime
    status: UsageStatus = "completed"
    provider: str = ""
    tokens: Usage = Usage()
    duration: float | None = None
    time_to_first_token: float | None = None
    turn: str = ""
    workspace: str = ""
    trace: str = ""
    session_id: str = ""
    cost: Decimal | None = None


class UsageTotal(Struct, frozen=True, kw_only=True):
    """A sum of facts. Input includes cached tokens, and output includes reasoning.

    Failures include what was interrupted. `time_to_first_token` is a mean. `cost` is in dollars, and None if
    any of the requests is `unpriced`; `known_cost` is that of the others.
    """

    requests: int = 0
    failed_requests: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    request_duration: float = 0
    tool_duration: float = 0
    time_to_first_token: float | None = None
    cost: Decimal | None = Decimal(0)
    known_cost: Decimal = Decimal(0)
    unpriced: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens
