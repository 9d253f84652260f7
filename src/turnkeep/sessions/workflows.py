"""Scripts that orchestrate subagents, and that can be run again from the top after a crash."""

import inspect
import math
import os
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Any, Self, TypeVar, overload

from turnkeep.model.errors import (
    InvalidInput,
    InvalidState,
    NotFound,
    OutcomeUnknown,
    SessionBusy,
    SessionNotFound,
    TurnkeepError,
)
from turnkeep.model.limits import checked_id
from turnkeep.model.workflow import RunStatus, WorkflowInfo, WorkflowStep
from turnkeep.sessions import workflow_journal
from turnkeep.sessions.hooks import run_hooks
from turnkeep.sessions.leasing import Leasing
from turnkeep.sessions.session import Session
from turnkeep.sessions.workflow_journal import Batch, Node, WorkflowJournal
from turnkeep.state import checks, details
from turnkeep.storage import catalog
from turnkeep.storage.catalog import WORKFLOW_KIND, NewSession

T = TypeVar("T")
# What comes back from the journal as it went in. A struct or a tuple comes back as a dict or a list.
Plain = TypeVar("Plain", bound=str | int | float | bytes | list[Any] | dict[str, Any] | None)
Ended = Callable[[Node, Exception | None], T]

_SYNC_ONLY = "this step is asynchronous; run it with the workflows of turnkeep.aio"


class Workflows:
    """`store.workflows`. A run is a session of the kind "workflow", and its actors are its subagents."""

    def __init__(self, leasing: Leasing) -> None:
        self._leasing = leasing

    def run(self, id: str, input: object = None, *, wait: float = 0) -> "WorkflowRun":
        """Start a run, or take it up again. Raises `SessionBusy` if another keeps it for `wait` seconds.

        Put in `input` all that decides what the script does, its version too: a change is an error.
        """
        leasing, stored = self._leasing, checks.storable(input)
        wait = checked_wait(wait)
        directory = checks.normal_directory(os.curdir)
        new = NewSession(id=checked_id(id, "a run's id"), kind=WORKFLOW_KIND, directory=directory)
        scope = leasing.scope
        if (known := catalog.find(scope.db, scope.namespace, id)) and known.kind != WORKFLOW_KIND:
            raise InvalidState(f"{id!r} names a session; choose another id", code="session_exists")
        try:
            session = leasing.create(new) or leasing.resume(id, wait=wait)
        except SessionBusy as busy:
            holder = str(busy).rpartition("; ")[0]  # a run cannot be forked or taken over
            raise SessionBusy(f"{holder}; let that runner end, or give run() a longer `wait`") from None
        try:
            journal = WorkflowJournal(session._writer)
            journal.begin(stored)
        except BaseException:
            session.close()
            raise
        return WorkflowRun(leasing, session, journal, wait)

    def get(self, id: str) -> WorkflowInfo:
        """A run's journal. It needs no lease."""
        with suppress(SessionNotFound):
            if found := workflow_journal.read(self._leasing.view(id)):
                return found
        raise NotFound(
            f"there is no run {id!r}; list them with sessions(kind='workflow')", code="run_not_found"
        )


class WorkflowRun:
    """A context manager. A step is known by its name and by how many of that name came before it."""

    def __init__(self, leasing: Leasing, session: Session, journal: WorkflowJournal, wait: float) -> None:
        self._leasing, self._session, self._journal, self._wait = leasing, session, journal, wait
        self._actors: dict[str, Session] = {}

    @property
    def id(self) -> str:
        return self._session.id

    @overload
    def step(
        self, name: str, fn: Callable[..., Plain], *args: Any, rerun: bool = False, retry: bool = False
    ) -> Plain: ...
    @overload
    def step(
        self, name: str, fn: Callable[..., Any], *args: Any, rerun: bool = False, retry: bool = False
    ) -> Any: ...
    def step(
        self, name: str, fn: Callable[..., Any], *args: Any, rerun: bool = False, retry: bool = False
    ) -> Any:
        """Call `fn(*args)` at most once, and return its result as stored, or raise `StepFailed`.

        An interrupted step raises `OutcomeUnknown` unless `rerun`. `retry` runs a failed one again.
        """
        _require_sync(fn)
        batch = self._journal.plan(name, None, args, rerun, retry)
        if batch.finished:
            return batch.finished[0][1].outcome()
        return self._execute(batch.to_run[0][1], lambda: fn(*args), outcome)

    def each(
        self,
        name: str,
        fn: Callable[[T], Any],
        inputs: Iterable[T],
        *,
        workers: int = 4,
        rerun: bool = False,
        retry: bool = False,
    ) -> Iterator[tuple[T, Any]]:
        """Run `fn` on each input as a step, on threads, and yield (input, result) as each ends.

        Run again, it yields the finished ones first, in the order in which they first ended.
        """
        _require_sync(fn)
        checks.count(workers, "workers", 1)
        return self._as_they_end(self._journal.plan(name, listed(inputs), None, rerun, retry), fn, workers)

    def _as_they_end(self, batch: Batch, fn: Callable[[T], Any], workers: int) -> Iterator[tuple[T, Any]]:
        for input, node in batch.finished:
            yield input, node.outcome()
        ended: queue.SimpleQueue[Callable[[], tuple[T, Any]]] = queue.SimpleQueue()

        def work(input: T, node: Node) -> None:
            def announce(done: Node, error: Exception | None) -> None:
                ended.put(lambda: (input, outcome(done, error)))

            self._execute(node, lambda: fn(input), announce)

        def pass_on_failure(future: Future[Any]) -> None:
            if not future.cancelled() and future.exception():
                ended.put(future.result)

        threads = ThreadPoolExecutor(workers, thread_name_prefix="turnkeep-step")
        try:
            for pair in batch.to_run:
                threads.submit(work, *pair).add_done_callback(pass_on_failure)
            for _ in batch.to_run:
                yield ended.get()()
        finally:
            threads.shutdown(cancel_futures=True)  # those that have started end, and are recorded

    def _execute(self, node: Node, call: Callable[[], Any], then: Ended[T]) -> T:
        self._journal.start(node)
        result, error = None, None
        try:
            result = call()
        except Exception as raised:
            error = raised
        except BaseException:
            self._abandon(node)
            raise
        if inspect.iscoroutine(result):
            result.close()
            self._abandon(node)
            raise InvalidInput(_SYNC_ONLY)
        return self._end(node, result, error, then)

    def _end(self, node: Node, result: object, error: Exception | None, then: Ended[T]) -> T:
        """`then` runs under the lock, so that it sees steps end in the journal's order."""
        if isinstance(error, OutcomeUnknown):  # of a tool or step inside this one, which is no failure
            self._abandon(node)
            raise error
        with self._journal.writer.lock:
            done = self._journal.complete(node, result) if error is None else self._journal.fail(node, error)
            return then(done, error)

    def _abandon(self, node: Node) -> None:
        with suppress(TurnkeepError):  # a start with no end reads as unknown anyway
            self._journal.abandon(node)

    def unknown_steps(self) -> list[WorkflowStep]:
        """The steps that started and never finished."""
        return [step for step in Workflows(self._leasing).get(self.id).steps if step.status == "unknown"]

    def finish_step(self, key: str, result: object) -> None:
        """Give an unknown step the result that it turned out to have."""
        self._journal.settle(key, result)

    def emit(self, type: str, data: object = None) -> None:
        """Add an event of the script's own to the journal. Running the script again does not repeat it."""
        self._journal.emit(type, data)

    def actor(self, name: str) -> Session:
        """The session of a subagent, made or resumed. It is closed with the run, if not before."""
        id = checked_id(f"{self.id}.{checked_id(name, 'the name of an actor')}", "an actor's id")
        with self._journal.writer.lock:
            self._journal.writer.check_lease()
            if name not in self._actors or self._actors[name]._writer.closed:
                self._actors[name] = self._subagent(id)
                self._journal.add_actor(name, id)
            return self._actors[name]

    def _subagent(self, id: str) -> Session:
        try:
            parent = details.info(self._leasing.view(id), self._leasing.scope.db).parent
        except SessionNotFound:
            directory = checks.normal_directory(os.curdir)
            if made := self._leasing.create(
                NewSession(id=id, kind="subagent", directory=directory, parent_id=self.id)
            ):
                return made
            parent = None
        if parent != self.id:
            raise InvalidState(f"{id!r} names another session; rename the actor", code="session_exists")
        session = self._leasing.resume(id, wait=self._wait)  # its lease can outlast the run's
        return run_hooks(self._leasing.open_sessions.resume_hooks, session)

    def close(self) -> None:
        """Mark the run completed, and close its actors."""
        self._close("completed")

    def _close(self, status: RunStatus) -> None:
        with ExitStack() as stack:
            for session in (self._session, *self._actors.values()):
                stack.callback(session.close)
            if self._journal.writer.holds_lease:
                self._journal.set_status(status)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._close(
            "completed" if error is None else "failed" if isinstance(error, Exception) else "interrupted"
        )


def outcome(node: Node, cause: Exception | None) -> Any:
    try:
        return node.outcome()
    except TurnkeepError as failure:
        raise failure from cause


def checked_wait(wait: float) -> float:
    return wait if wait == math.inf else checks.seconds(wait, "wait")


def listed(inputs: Iterable[T]) -> list[T]:
    if isinstance(inputs, str | bytes | set | frozenset) or not isinstance(inputs, Iterable):
        raise InvalidInput(
            f"inputs must be a list, in the same order each time, not a {type(inputs).__name__}"
        )
    return list(inputs)


def require_callable(fn: object) -> None:
    if not callable(fn):
        raise InvalidInput(f"a step needs a function to call, not a {type(fn).__name__}")


def _require_sync(fn: object) -> None:
    require_callable(fn)
    if inspect.iscoroutinefunction(fn):
        raise InvalidInput(_SYNC_ONLY)
