"""What searching and maintaining a store give back."""

from datetime import datetime

from msgspec import Struct


class SearchHit(Struct, frozen=True, kw_only=True):
    """One message that matches a query.

    `highlights` holds the start and end of each match in `snippet`. `active` is false for a message that a
    rewind or a switch has left behind. A hit on a title has the role "title", and names the
    session's first message.
    """

    session_id: str
    message_id: str
    snippet: str
    highlights: list[tuple[int, int]]
    score: float
    role: str
    tool: str | None
    created_at: datetime
    active: bool
    title: str | None
    directory: str | None
    source: str | None = None
    cursor: str = ""


class Finding(Struct, frozen=True, kw_only=True):
    """One place that held a secret. `excerpt` shows its surroundings, and never the secret.

    `place` is a message id, or the name of some other state. `session_id` is None for the namespace's own.
    """

    kind: str
    session_id: str | None
    place: str
    excerpt: str


class Redaction(Struct, frozen=True, kw_only=True):
    """What `Store.redact` removed, or would remove. `left` describes each place that it could not reach."""

    findings: list[Finding]
    left: list[str]


class Pruned(Struct, frozen=True, kw_only=True):
    """A session that a prune destroys. `reason` is "trash", "empty", "age" or "size"."""

    id: str
    title: str | None
    updated_at: datetime
    reason: str
    bytes: int


class Pruning(Struct, frozen=True, kw_only=True):
    """What `Store.prune` destroyed, or would. `spared` says why each other session that was due stays."""

    sessions: list[Pruned]
    spared: dict[str, str]
    usage_facts: int

    @property
    def bytes(self) -> int:
        return sum(session.bytes for session in self.sessions)


class Erasure(Struct, frozen=True, kw_only=True):
    """What `Store.erase` destroyed, or would: the sessions' ids, and counts of the rest.

    `usage_facts` stay in the totals with no names, unless `keep_usage` was false.
    """

    sessions: list[str]
    prompts: int
    settings: int
    usage_facts: int


class Problem(Struct, frozen=True, kw_only=True):
    """Something that the doctor found. `remedy` is "repair", "salvage", or None if the message gives it."""

    check: str
    message: str
    session_id: str | None = None
    is_error: bool = True
    remedy: str | None = None


class Checkup(Struct, frozen=True, kw_only=True):
    """The doctor's report: the checks made, what is wrong now, and what a repair put right."""

    checks: list[str]
    sessions: int
    problems: list[Problem]
    repaired: list[Problem] = []

    @property
    def ok(self) -> bool:
        """Whether there is nothing worse than a warning."""
        return not any(problem.is_error for problem in self.problems)
