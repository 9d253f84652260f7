"""One try at one turn: claim the session, take its lease, run the turn function, and note how it went."""

import asyncio
import functools
import logging
import random
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Unpack

from turnkeep.aio.bridge import off_loop
from turnkeep.aio.serving import queueing
from turnkeep.aio.session import Session, opened
from turnkeep.aio.store import Store
from turnkeep.engine.content import described
from turnkeep.model.errors import LeaseLost, SessionBusy, SessionNotFound, Stopped, StorageError
from turnkeep.model.messages import ToolCall, ToolResult
from turnkeep.providers import History, HistoryOptions
from turnkeep.sessions import lending
from turnkeep.sessions import session as synchronous
from turnkeep.storage import dispatch
from turnkeep.storage.database import Transaction
from turnkeep.storage.dispatch import Claim, Ready

log = logging.getLogger("turnkeep")

Turn = Callable[[Session], Awaitable[object]]

_LONGEST_PAUSE, _PAUSE_AFTER_NO_WORK = 30, 1
_SECONDS_TO_HEED_A_CANCEL = 2
# The database's trouble says nothing about the turn, so it costs no try.
_PASSING = frozenset({"connection_failed", "commit_unknown", "lock_timeout", "rolled_back"})


class ReturnedEarly(Exception):
    """Calling the turn function again at once would defeat its own limit on steps."""


class Policy(NamedTuple):
    name: str
    turn: Turn
    max_tries: int
    retry_delay: float


class _TurnSession(Session):
    """The session as a turn function gets it: the worker has its say between the steps."""

    is_handed_over = False

    async def history(self, format: str, **options: Unpack[HistoryOptions]) -> History:
        def steered() -> History:
            history = self.sync.history(format, **options)  # which also learns whether any input waits
            return self.sync.history(format, **options) if queueing.steer(self.sync) else history

        await self._pause_if_handed_over()
        return await self._run(steered)

    async def run_tool(
        self, call: ToolCall | str, fn: Callable[..., Any], *, rerun: bool = False
    ) -> ToolResult:
        await self._pause_if_handed_over()
        return await super().run_tool(call, fn, rerun=rerun)

    async def _pause_if_handed_over(self) -> None:
        """A step begun now would only be cut off. The turn is about to be cancelled."""
        while self.is_handed_over and self.sync._writer.holds_lease:  # one that ignores that meets an error
            await asyncio.sleep(0.1)


class Attempt:
    def __init__(self, store: Store, ready: Ready, policy: Policy) -> None:
        self.ready, self._store, self._policy = ready, store, policy
        self._db = store.sync._db
        self.was_claimed = self.lacks_key = self._found_no_work = False
        self.token = 0  # of its lease, from when the turn has begun
        self._decided: set[str] = set()
        self._session: _TurnSession | None = None
        self._called_off = asyncio.get_running_loop().create_future()
        self._name = f"session {ready.id!r}" + (f" of {ready.namespace!r}" if ready.namespace else "")

    def call_off(self) -> None:
        if not self._called_off.done():
            self._called_off.set_result(None)

    async def hand_over(self, grace: float) -> None:
        """Call the turn off, once its running tools have ended or had `grace` seconds to."""
        if session := self._session:
            session.is_handed_over = True
            deadline = asyncio.get_running_loop().time() + grace
            while session.sync._writer.underway.calls and asyncio.get_running_loop().time() < deadline:
                await asyncio.sleep(0.01)
        self.call_off()

    async def run(self) -> None:
        try:
            if claim := await off_loop(lambda: dispatch.claim(self._db, self._policy.name, self.ready)):
                self.was_claimed = True
                await self._run_claimed(claim)
        except LeaseLost:
            log.warning("%s was taken over by another writer", self._name)
        except SessionNotFound:
            log.warning("%s was removed in the middle of its turn", self._name)
        except Exception as error:
            is_foreseen = isinstance(error, StorageError)
            log.error("%s is left for another try: %s", self._name, error, exc_info=not is_foreseen)

    async def _run_claimed(self, claim: Claim) -> None:
        is_spent = claim.tries > self._policy.max_tries
        try:
            if is_spent:  # without the resume hooks, which may be what fails
                session = await opened(lambda: self._store.sync._leasing.resume(self.ready.id))
            else:
                session = await self._store.resume(self.ready.id)
        except (SessionBusy, SessionNotFound):
            await off_loop(lambda: self._db.write("dispatch", self._withdraw, durable=False))
            return
        except Exception as error:
            self.lacks_key = isinstance(error, StorageError) and error.code == "wrong_key"
            tries = claim.tries - (self.lacks_key or _is_passing(error))
            pause = 0 if self.lacks_key else self._pause(tries)  # another worker may have the key
            note = functools.partial(dispatch.set_tries, ready=self.ready, tries=tries, pause=pause)
            await off_loop(lambda: self._db.write("dispatch", note, durable=False))
            raise
        async with session:
            if is_spent:
                await off_loop(lambda: self._give_up(session.sync, claim))
                return
            tries, error_of_turn, token = claim.tries, None, session.sync._writer.state.token
            try:
                self._session, tries = await off_loop(lambda: self._prepare(session.sync, claim))
                self.token = token
                error_of_turn = await self._run_turn(self._session)
            except Exception as error:
                error_of_turn = error
            finally:
                self._session, self.token = None, 0
            await off_loop(lambda: self._conclude(session.sync, tries, error_of_turn))

    def _withdraw(self, tx: Transaction) -> None:
        dispatch.withdraw(tx, self.ready)

    def _prepare(self, session: synchronous.Session, claim: Claim) -> tuple[_TurnSession, int]:
        tries = claim.tries
        if queueing.begin_next_turn(self._store.sync, session, claim.urgent) and tries > 1:
            self._set_tries(session, tries := 1)
        self._decided = _decided(session)
        return _TurnSession(session), tries

    async def _run_turn(self, session: _TurnSession) -> BaseException | None:
        """Returns what went wrong, should the turn prove to be unfinished."""
        self._found_no_work = session.status != "running"
        if self._found_no_work or self._called_off.done():
            return None

        async def turn() -> None:
            lending.lend(session.sync)
            await self._policy.turn(session)

        task = asyncio.create_task(turn(), name=f"turn of {self._name}")
        try:
            await asyncio.wait([task, self._called_off], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if was_cut := task.cancel():
                await asyncio.wait([task], timeout=_SECONDS_TO_HEED_A_CANCEL)
        if not task.done():
            log.warning("the turn of %s was cancelled and has not ended; it is left behind", self._name)
            task.add_done_callback(self._note_late_end)
            return None
        error = RuntimeError("the turn was cancelled from within") if task.cancelled() else task.exception()
        if was_cut:
            return None
        return error or ReturnedEarly("the turn function returned with work left; loop on session.status")

    def _note_late_end(self, task: asyncio.Task[None]) -> None:
        if error := not task.cancelled() and task.exception():
            log.warning("the turn of %s that was left behind has ended: %s", self._name, described(error))

    def _conclude(self, session: synchronous.Session, tries: int, error: BaseException | None) -> None:
        session._writer.refresh()
        session._writer.check_lease()
        is_unfinished = session.status == "running"
        if not session._writer.state.status:
            session._writer.settle()  # stores it, or the session would be found again and again
        # A decision that comes just as the turn returns is new work, and no fault of the turn's.
        if isinstance(error, ReturnedEarly) and _decided(session) - self._decided:
            error = None
        if error is None or (isinstance(error, ReturnedEarly | Stopped) and not is_unfinished):
            # A damaged input looks like work for ever, and must not keep the worker spinning.
            pause = _PAUSE_AFTER_NO_WORK if self._found_no_work else 0
            return self._set_tries(session, tries - 1 if is_unfinished else 0, pause)
        if _is_passing(error):
            log.warning("the turn of %s met trouble with the database: %s", self._name, error)
            return self._set_tries(session, tries - 1, self._pause(1))
        most = self._policy.max_tries
        log.error("try %d of %d at the turn of %s failed", tries, most, self._name, exc_info=error)
        if not is_unfinished:
            return self._set_tries(session, 0, self._pause(1))
        if tries < most:
            return self._set_tries(session, tries, self._pause(tries))
        session.fail(described(error)[:2000])
        return self._set_tries(session, 0)

    def _give_up(self, session: synchronous.Session, claim: Claim) -> None:
        has_moved_on = queueing.begin_next_turn(self._store.sync, session, claim.urgent)
        if not has_moved_on and session.status == "running":
            reason = (
                f"the turn was begun {claim.tries - 1} times and never ended; it may be killing its worker"
            )
            log.error("%s has failed: %s", self._name, reason)
            session.fail(reason)
        self._set_tries(session, 0)

    def _set_tries(self, session: synchronous.Session, tries: int, pause: float = 0) -> None:
        session._writer.write(
            "dispatch", lambda tx: dispatch.set_tries(tx, self.ready, tries, pause), durable=False
        )

    def _pause(self, tries: int) -> float:
        longest = min(self._policy.retry_delay * 2.0 ** min(tries - 1, 30), _LONGEST_PAUSE)
        return longest * random.uniform(0.75, 1)


def _decided(session: synchronous.Session) -> set[str]:
    return {key for key, call in session._writer.conversation().calls.items() if call.decision}


def _is_passing(error: BaseException) -> bool:
    return isinstance(error, StorageError) and error.code in _PASSING
