"""Runs a driver in child processes, one for each run, and reads what they leave."""

import asyncio
import gc
import json
import os
import signal
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import turnkeep
from turnkeep import SessionNotFound, Store, TurnkeepError, aio
from turnkeep.testing._stage import Outcome, Stage, Step

# Runs one turn with the adapter on that store, or given None, with the framework's own store.
Driver = Callable[[Store | None, Stage], Awaitable[Outcome]]

_PATIENCE = 25


class Trial:
    """One conversation. With no `target`, it is the framework's own store that keeps it."""

    def __init__(self, driver: Driver, folder: Path, target: str | None, session_id: str) -> None:
        self._driver, self._folder, self._target, self.id = driver, folder, target, session_id
        self._namespace, self._calls = uuid4().hex, 0
        self.has_store = target is not None
        self.tokens = [0, 0]  # by the framework's own count
        folder.mkdir()

    @contextmanager
    def opened(self) -> Iterator[Store]:
        """Briefly, so that no connection is open at a fork."""
        with turnkeep.open(self._target, namespace=self._namespace) as store:
            yield store

    def call(self, *tools: str) -> Step:
        self._calls += 1
        return Step("Let me see.", {f"call_{self._calls}_{name}": name for name in tools})

    def run(self, prompt: str | None, *script: Step, raises: str | None = None, **settings: Any) -> Any:
        with self.running(prompt, *script, raises=raises, **settings) as child:
            return child.finish()

    @contextmanager
    def running(
        self,
        prompt: str | None,
        *script: Step,
        raises: str | None = None,
        in_worker: bool = False,
        **more: Any,
    ) -> Iterator["_Child"]:
        """`raises` is the code of the error that the run must end in, or "" for any."""
        stage = Stage(self._folder, self.id, prompt, script, **more)
        report = self._folder / f"report-{uuid4().hex}"
        if (pid := os.fork()) == 0:
            try:
                os.setsid()
                gc.freeze()  # or the collector would copy the parent's whole heap
                report.write_text(json.dumps(self._in_child(stage, in_worker)))
            finally:
                os._exit(0)
        child = _Child(self, pid, report, raises)
        try:
            yield child
        finally:
            child.kill()

    def _in_child(self, stage: Stage, in_worker: bool) -> dict[str, Any]:
        try:
            if prepare := getattr(self._driver, "prepare", None):
                prepare()
            if self._target is None:
                return {"outcome": asyncio.run(_awaited(self._driver(None, stage)))}
            with turnkeep.open(self._target) as whole:
                store = whole.namespace(self._namespace)
                work = self._work(whole, stage) if in_worker else self._driver(store, stage)
                return {"outcome": asyncio.run(_awaited(work))}
        except BaseException as error:
            return {
                "code": error.code if isinstance(error, TurnkeepError) else "",
                "error": traceback.format_exc(),
            }

    async def _work(self, whole: Store, stage: Stage) -> Outcome:
        done: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

        async def turn(session: aio.Session) -> None:
            try:
                done.set_result(
                    await self._driver(whole.namespace(session.namespace), replace(stage, prompt=None))
                )
            except Exception as error:
                done.set_exception(error)

        async with aio.Worker(aio.Store(whole), turn, name=self._namespace) as worker:
            if stage.prompt:
                await worker.submit(self.id, stage.prompt, namespace=self._namespace)
            return await done

    def _lines(self, name: str) -> list[str]:
        path = self._folder / name
        return path.read_text(encoding="utf-8").splitlines() if path.exists() else []

    @property
    def requests(self) -> list[str]:
        return self._lines("requests")

    @property
    def effects(self) -> list[str]:
        return sorted(self._lines("effects"))


class _Child:
    def __init__(self, trial: Trial, pid: int, report: Path, raises: str | None) -> None:
        self._trial, self._pid, self._report, self._raises = trial, pid, report, raises
        self._has_ended = False

    def _poll(self) -> bool:
        self._has_ended = self._has_ended or os.waitpid(self._pid, os.WNOHANG)[0] != 0
        return self._has_ended

    def until(self, is_ready: Callable[[Store], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        with self._trial.opened() as store:
            while True:
                with suppress(SessionNotFound):
                    if is_ready(store):
                        return
                if self._poll():
                    raise AssertionError(f"the run ended before {what}: {self._read()}")
                if time.monotonic() > deadline:
                    raise AssertionError(f"the store never showed that {what}")
                time.sleep(0.02)

    def _read(self) -> dict[str, Any]:
        return dict(json.loads(self._report.read_text())) if self._report.exists() else {"error": "it died"}

    def finish(self) -> Any:
        deadline = time.monotonic() + _PATIENCE
        while not self._poll():
            if time.monotonic() > deadline:
                raise AssertionError("the run did not end")
            time.sleep(0.005)
        report = self._read()
        if "error" in report:
            if self._raises is None or self._raises not in ("", report.get("code")):
                raise AssertionError(f"the run raised:\n{report['error']}")
            return None
        if self._raises is not None:
            raise AssertionError(f"the run did not raise {self._raises}")
        output, *tokens = report["outcome"]
        self._trial.tokens = [sum(pair) for pair in zip(self._trial.tokens, tokens, strict=True)]
        return output

    def kill(self) -> None:
        """With whatever it has started."""
        if not self._has_ended:
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError, PermissionError):
                    kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._has_ended = True


async def _awaited(work: Awaitable[Outcome]) -> Outcome:
    return await work
