"""The workflow journal for asyncio."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from types import TracebackType
from typing import Any, Self, TypeVar, overload

from turnkeep.aio.bridge import Opening, Twin, awaited, off_loop, once_free
from turnkeep.aio.session import _called, opening
from turnkeep.sessions import workflows
from turnkeep.sessions.workflow_journal import Batch, Node
from turnkeep.sessions.workflows import Plain
from turnkeep.state import checks

T = TypeVar("T")


class _OpeningRun(Opening["WorkflowRun"]):
    async def __aexit__(self, *how: Any) -> None:
        await self._opened.__aexit__(*how)


class Workflows(Twin[workflows.Workflows]):
    get = awaited(workflows.Workflows.get)

    def run(self, id: str, input: object = None, *, wait: float = 0) -> Opening["WorkflowRun"]:
        """Start a run, or take it up again. Raises `SessionBusy` if another keeps it for `wait` seconds."""
        return _OpeningRun(self._started(id, input, wait))

    async def _started(self, id: str, input: object, wait: float) -> "WorkflowRun":
        def start() -> Awaitable[workflows.WorkflowRun]:
            return off_loop(lambda: self.sync.run(id, input), lambda run: run._close("interrupted"))

        run = await once_free(start, workflows.checked_wait(wait))
        run._wait = wait
        return WorkflowRun(run)


class WorkflowRun(Twin[workflows.WorkflowRun]):
    """Steps may be coroutine functions; a plain one runs on a thread. Cancellation leaves a step unknown."""

    actor = opening(workflows.WorkflowRun.actor)
    unknown_steps = awaited(workflows.WorkflowRun.unknown_steps)
    finish_step = awaited(workflows.WorkflowRun.finish_step)
    emit = awaited(workflows.WorkflowRun.emit)
    close = awaited(workflows.WorkflowRun.close)

    def __init__(self, sync: workflows.WorkflowRun) -> None:
        super().__init__(sync)
        self._planning = asyncio.Lock()

    @property
    def id(self) -> str:
        return self.sync.id

    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., Awaitable[Plain]],
        *args: Any,
        rerun: bool = False,
        retry: bool = False,
    ) -> Plain: ...
    @overload
    async def step(
        self, name: str, fn: Callable[..., Plain], *args: Any, rerun: bool = False, retry: bool = False
    ) -> Plain: ...
    @overload
    async def step(
        self, name: str, fn: Callable[..., Any], *args: Any, rerun: bool = False, retry: bool = False
    ) -> Any: ...
    async def step(
        self, name: str, fn: Callable[..., Any], *args: Any, rerun: bool = False, retry: bool = False
    ) -> Any:
        """Call `fn(*args)` at most once, and return its result as stored, or raise `StepFailed`."""
        workflows.require_callable(fn)
        batch = await self._plan(name, None, args, rerun, retry)
        if batch.finished:
            return batch.finished[0][1].outcome()
        return await self._execute(batch.to_run[0][1], functools.partial(fn, *args), workflows.outcome)

    async def each(
        self,
        name: str,
        fn: Callable[[T], Any],
        inputs: Iterable[T],
        *,
        workers: int = 4,
        rerun: bool = False,
        retry: bool = False,
    ) -> AsyncIterator[tuple[T, Any]]:
        """Run `fn` on each input as a step, and yield (input, result) as each ends, finished ones first."""
        workflows.require_callable(fn)
        slots = asyncio.Semaphore(checks.count(workers, "workers", 1))
        batch = await self._plan(name, workflows.listed(inputs), None, rerun, retry)
        for input, node in batch.finished:
            yield input, node.outcome()
        ended: asyncio.Queue[Callable[[], tuple[T, Any]]] = asyncio.Queue()
        loop, stopped = asyncio.get_running_loop(), False

        async def work(input: T, node: Node) -> Any:
            def announce(done: Node, error: Exception | None) -> None:
                loop.call_soon_threadsafe(ended.put_nowait, lambda: (input, workflows.outcome(done, error)))

            async with slots:
                if not stopped:
                    await self._execute(node, functools.partial(fn, input), announce)

        def pass_on_failure(task: asyncio.Task[Any]) -> None:
            if task.cancelled() or task.exception():
                ended.put_nowait(task.result)

        tasks = [asyncio.create_task(work(*pair)) for pair in batch.to_run]
        try:
            for task in tasks:
                task.add_done_callback(pass_on_failure)
            for _ in tasks:
                yield (await ended.get())()
        except asyncio.CancelledError:
            for task in tasks:
                task.cancel()
            raise
        finally:
            stopped = True  # those that have started end, and are recorded
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _plan(
        self, name: str, inputs: list[Any] | None, arguments: Any, rerun: bool, retry: bool
    ) -> Batch:
        # Steps are numbered in the order they are asked for, which threads would not keep.
        async with self._planning:
            return await off_loop(lambda: self.sync._journal.plan(name, inputs, arguments, rerun, retry))

    async def _execute(self, node: Node, call: Callable[[], Any], then: workflows.Ended[T]) -> T:
        run = self.sync
        await off_loop(lambda: run._journal.start(node), undo=lambda _: run._abandon(node))
        result, error = None, None
        try:
            result = await _called(call, {})
        except Exception as raised:
            error = raised
        except BaseException:
            await off_loop(lambda: run._abandon(node))
            raise
        return await off_loop(lambda: run._end(node, result, error, then))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await off_loop(lambda: self.sync.__exit__(kind, error, traceback))
