"""The state objects for asyncio."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from turnkeep.aio.bridge import Twin, awaited
from turnkeep.state import (
    changes,
    entries,
    goal,
    grants,
    inputs,
    preferences,
    project,
    prompt_history,
    settings,
    todos,
    usage,
)
from turnkeep.state.checks import Directory
from turnkeep.state.settings import Scalar

T = TypeVar("T")
S = TypeVar("S")
Report = TypeVar("Report", bound=usage.UsageReport)


class _Attached(Twin[S]):
    """Can add messages, so it runs through its session, whose `needs_reply` then stays current."""

    def __init__(self, sync: S, run: Callable[[Callable[[], Any]], Awaitable[Any]]) -> None:
        super().__init__(sync)
        self._run_in_owner = run

    async def _run(self, action: Callable[[], T]) -> T:
        result: T = await self._run_in_owner(action)
        return result


class Entries(Twin[entries.Entries]):
    @overload
    async def get(self, name: str, key: str = "", *, type: type[T]) -> T | None: ...
    @overload
    async def get(self, name: str, key: str = "", *, type: Any = Any) -> Any: ...
    async def get(self, name: str, key: str = "", *, type: Any = Any) -> Any:
        """The value, as `type` if one is given, or None."""
        return await self._run(lambda: self.sync.get(name, key, type=type))

    @overload
    async def items(
        self,
        name: str,
        *,
        prefix: str = "",
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        type: type[T],
    ) -> list[tuple[str, T]]: ...
    @overload
    async def items(
        self,
        name: str,
        *,
        prefix: str = "",
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        type: Any = Any,
    ) -> list[tuple[str, Any]]: ...
    async def items(
        self,
        name: str,
        *,
        prefix: str = "",
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        type: Any = Any,
    ) -> list[tuple[str, Any]]:
        """Keys and values, in the order of the keys. For the next page, give the last key as `after`."""
        return await self._run(
            lambda: self.sync.items(name, prefix=prefix, after=after, limit=limit, reverse=reverse, type=type)
        )

    names = awaited(entries.Entries.names)
    put = awaited(entries.Entries.put)
    delete = awaited(entries.Entries.delete)
    write = awaited(entries.Entries.write)


class Inputs(_Attached[inputs.Inputs]):
    pending = awaited(inputs.Inputs.pending)
    settled = awaited(inputs.Inputs.settled)
    get = awaited(inputs.Inputs.get)
    admit = awaited(inputs.Inputs.admit)
    edit = awaited(inputs.Inputs.edit)
    reorder = awaited(inputs.Inputs.reorder)
    promote = awaited(inputs.Inputs.promote)
    cancel = awaited(inputs.Inputs.cancel)
    discard = awaited(inputs.Inputs.discard)
    fail = awaited(inputs.Inputs.fail)


class Grants(Twin[grants.Grants]):
    all = awaited(grants.Grants.all)
    allow_write = awaited(grants.Grants.allow_write)
    can_write = awaited(grants.Grants.can_write)
    allow_host = awaited(grants.Grants.allow_host)
    can_reach = awaited(grants.Grants.can_reach)
    allow_unsandboxed = awaited(grants.Grants.allow_unsandboxed)
    can_run_unsandboxed = awaited(grants.Grants.can_run_unsandboxed)
    set_temp_directory = awaited(grants.Grants.set_temp_directory)
    temp_directory = awaited(grants.Grants.temp_directory)
    allow_all = awaited(grants.Grants.allow_all)
    revoke = awaited(grants.Grants.revoke)
    revoke_write = awaited(grants.Grants.revoke_write)
    revoke_host = awaited(grants.Grants.revoke_host)
    revoke_all = awaited(grants.Grants.revoke_all)


class SessionPreferences(Twin[preferences.SessionPreferences]):
    get = awaited(preferences.SessionPreferences.get)
    set = awaited(preferences.SessionPreferences.set)
    flush = awaited(preferences.SessionPreferences.flush)

    # These two touch no database. They run on the loop's own thread, where SIGTERM can be hooked.
    async def set_draft(self, draft: object) -> None:
        self.sync.set_draft(draft)

    async def set_scroll(self, position: object) -> None:
        self.sync.set_scroll(position)


class Todos(Twin[todos.Todos]):
    get = awaited(todos.Todos.get)
    set = awaited(todos.Todos.set)


class SessionGoal(Twin[goal.SessionGoal]):
    get = awaited(goal.SessionGoal.get)
    set = awaited(goal.SessionGoal.set)
    set_budget = awaited(goal.SessionGoal.set_budget)
    pause = awaited(goal.SessionGoal.pause)
    resume = awaited(goal.SessionGoal.resume)
    complete = awaited(goal.SessionGoal.complete)
    clear = awaited(goal.SessionGoal.clear)


class UsageReport(Twin[Report]):
    total = awaited(usage.UsageReport.total)
    totals = awaited(usage.UsageReport.totals)
    facts = awaited(usage.UsageReport.facts)


class SessionUsage(UsageReport[usage.SessionUsage]):
    get = awaited(usage.SessionUsage.get)
    record = awaited(usage.SessionUsage.record)


class Project(Twin[project.Project]):
    capture = awaited(project.Project.capture)
    snapshot = awaited(project.Project.snapshot)
    drift = awaited(project.Project.drift)


class Settings(Twin[settings.Settings]):
    @overload
    async def get(
        self, key: str, default: None = None, *, directory: Directory | None = None, type: type[T]
    ) -> T | None: ...
    @overload
    async def get(self, key: str, default: T, *, directory: Directory | None = None, type: type[T]) -> T: ...
    @overload
    async def get(self, key: str, default: Scalar, *, directory: Directory | None = None) -> Scalar: ...
    @overload
    async def get(
        self, key: str, default: Any = None, *, directory: Directory | None = None, type: Any = Any
    ) -> Any: ...
    async def get(
        self, key: str, default: Any = None, *, directory: Directory | None = None, type: Any = Any
    ) -> Any:
        """The project's value, else the user's, else `default`. With `type`, converted to it."""
        return await self._run(lambda: self.sync.get(key, default, directory=directory, type=type))

    all = awaited(settings.Settings.all)
    set = awaited(settings.Settings.set)


class PromptHistory(Twin[prompt_history.PromptHistory]):
    add = awaited(prompt_history.PromptHistory.add)
    recent = awaited(prompt_history.PromptHistory.recent)
    clear = awaited(prompt_history.PromptHistory.clear)


class Changes(Twin[changes.Changes]):
    version = awaited(changes.Changes.version)

    async def wait(self, version: str, timeout: float | None = None) -> str:
        """Return the current version as soon as it differs from `version`, or after `timeout` seconds."""
        deadline = changes.deadline_for(version, timeout)
        while (current := await self.version()) == version and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(changes.POLL_SECONDS, left))
        return current
