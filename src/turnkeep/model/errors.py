"""Every error turnkeep raises. A message names the cause and the way out; `code` is stable."""


class TurnkeepError(Exception):
    """Base of every turnkeep error."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class InvalidInput(TurnkeepError, ValueError):
    """An argument has the wrong shape or value. Nothing was stored."""

    code = "invalid_input"


class LimitExceeded(InvalidInput):
    """An argument is past one of the stated limits. Nothing was stored."""

    code = "limit_exceeded"


class InvalidState(TurnkeepError):
    """The request is well formed, but not allowed right now. Nothing changed."""

    code = "invalid_state"


class NotFound(TurnkeepError, LookupError):
    """No message, call or other item has that id."""

    code = "not_found"


class SessionNotFound(NotFound):
    """No session in this namespace has that id."""

    code = "session_not_found"


class SessionBusy(TurnkeepError):
    """Another writer holds the session's lease."""

    code = "session_busy"


class LeaseLost(TurnkeepError):
    """Another writer took the session over. This one can write no more."""

    code = "lease_lost"


class Stopped(TurnkeepError):
    """Someone stopped the turn. What had come is kept; a new prompt or `retry` goes on."""

    code = "stopped"


class OutcomeUnknown(TurnkeepError):
    """A step started and never finished, so it may or may not have taken effect."""

    code = "outcome_unknown"


class StepFailed(TurnkeepError):
    """A step of a workflow raised an exception, in this run of the script or an earlier one."""

    code = "step_failed"


class StorageError(TurnkeepError):
    """The database or the disk failed. `code` says how."""

    code = "sql_failed"


class MissingExtra(TurnkeepError):
    """An optional dependency is not installed."""

    code = "missing_extra"

    @classmethod
    def needed_by(cls, feature: str, extra: str) -> "MissingExtra":
        return cls(f"{feature} needs an optional dependency; run: pip install 'turnkeep[{extra}]'")
