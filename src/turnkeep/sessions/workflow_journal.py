"""The journal of one run, as records of a session of its own, whose lease admits one runner at a time."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from turnkeep.engine import content
from turnkeep.engine.view import View
from turnkeep.engine.writer import Writer
from turnkeep.model.entries import now_ms
from turnkeep.model.errors import InvalidInput, InvalidState, OutcomeUnknown, StepFailed
from turnkeep.model.limits import checked_id
from turnkeep.model.workflow import RunStatus, WorkflowEvent, WorkflowInfo, WorkflowStep
from turnkeep.state import checks
from turnkeep.storage import catalog, codec, leases
from turnkeep.storage.database import Transaction
from turnkeep.storage.records import Range

_RUN, _NODE, _EVENT, _ONCE = "workflow", "workflow_node", "workflow_event", "workflow_once"
_ACTOR_ADDED = "actor_added"


class _Run(Struct):
    input: Any
    digest: bytes
    status: RunStatus


class Node(Struct):
    step: WorkflowStep
    digest: bytes
    order: int = 0  # the number of its latest event

    def outcome(self) -> Any:
        """The same, live and replayed, so that the script takes the same path both times."""
        if self.step.status == "failed":
            raise StepFailed(f"step {self.step.key!r} failed with {self.step.error}; run it with retry=True")
        return checks.storable(self.step.result)


class Batch(Struct):
    """The steps of one call: those that are finished, in their order, and those left to run."""

    finished: list[tuple[Any, Node]]
    to_run: list[tuple[Any, Node]]


class WorkflowJournal:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self._nodes = writer.records(_NODE, Node)
        self._events = writer.records(_EVENT, tuple[str, Any, int])
        self._serial = int(next(iter(self._events.keys(writer.db, Range(limit=1, reverse=True))), 0))
        self._calls: Counter[tuple[str, str]] = Counter()

    def begin(self, input: Any) -> None:
        self._run = _Run(input, _digest(input), "running")
        known = self.writer.records(_RUN, _Run).get(self.writer.db)
        if known is not None and known.digest != self._run.digest:
            raise InvalidInput(
                f"run {self.writer.id!r} began with another input; give that one, or use a new id",
                code="input_changed",
            )
        # Left as "running" they would read as live, now that the lease is held again.
        lost = [node for _, node in self._nodes.items(self.writer.db) if node.step.status == "running"]
        for node in lost:
            self.abandon(node)
        self.set_status("running")

    def set_status(self, status: RunStatus) -> None:
        def work(tx: Transaction) -> None:
            runs = self.writer.records(_RUN, _Run)
            # The stored input stands, for it may have been redacted.
            runs.put(tx, "", replace(runs.get(tx) or self._run, status=status))
            catalog.touch(tx, self.writer.state.log)

        self._log(f"run_{status}", None, work)

    def plan(
        self, name: str, inputs: Sequence[Any] | None, arguments: Any, rerun: bool, retry: bool
    ) -> Batch:
        """Match a call to the journal: one step on `arguments`, or one for each of `inputs`."""
        with self.writer.lock:
            call = f"{checked_id(name, 'the name of a step')}#{self._calls['step', name] + 1}"
            wanted = (
                {call: arguments} if inputs is None else {f"{call}[{n}]": x for n, x in enumerate(inputs)}
            )
            batch = Batch([], [])
            for key, given in wanted.items():
                input = checks.storable(given)
                new = Node(WorkflowStep(key=key, status="running", input=input), _digest(input))
                if known := self._finished(new, rerun, retry):
                    batch.finished.append((given, known))
                else:
                    batch.to_run.append((given, new))
            batch.finished.sort(key=lambda pair: pair[1].order)
            self._calls["step", name] += 1  # only now, so that a refused call can be made again
            return batch

    def _finished(self, new: Node, rerun: bool, retry: bool) -> Node | None:
        key = new.step.key
        if (known := self._nodes.get(self.writer.db, key)) is None:
            return None
        if known.digest != new.digest:
            raise InvalidInput(
                f"step {key!r} of run {self.writer.id!r} had another input before; use a new run id",
                code="input_changed",
            )
        if known.step.status == "unknown" and not rerun:
            raise OutcomeUnknown(
                f"step {key!r} started and never finished, so it may have taken effect;"
                " check, then record it with finish_step or pass rerun=True"
            )
        is_final = known.step.status == "completed" or (known.step.status == "failed" and not retry)
        return known if is_final else None

    def start(self, node: Node) -> None:
        self._put(node)

    def complete(self, node: Node, result: object) -> Node:
        try:
            stored = checks.storable(result)
        except InvalidInput:  # the effect has happened, so no result is refused
            stored = content.described(result)
        return self._put(node, status="completed", result=stored)

    def fail(self, node: Node, error: Exception) -> Node:
        return self._put(node, status="failed", error=content.described(error))

    def abandon(self, node: Node) -> None:
        self._put(node, status="unknown")

    def settle(self, key: str, result: object) -> None:
        with self.writer.lock:
            node = self._nodes.get(self.writer.db, checked_id(key, "a step's key"))
            if node is None or node.step.status != "unknown":
                raise InvalidState(f"run {self.writer.id!r} has no unknown step {key!r}; see unknown_steps()")
            self.complete(node, checks.storable(result))

    def emit(self, type: str, data: object) -> None:
        if checked_id(type, "an event's type").startswith(("run_", "step_", "actor_")):
            raise InvalidInput(f"event types like {type!r} are the journal's own; choose another")
        with self.writer.lock:
            number = self._calls["event", type] + 1
            self._log_once(f"event:{type}#{number}", type, checks.storable(data))
            self._calls["event", type] = number

    def add_actor(self, name: str, session_id: str) -> None:
        self._log_once(f"actor:{name}", _ACTOR_ADDED, {"name": name, "session": session_id})

    def _log_once(self, key: str, type: str, data: Any) -> None:
        done = self.writer.records(_ONCE, bool)
        with self.writer.lock:
            if not done.get(self.writer.db, key):
                self._log(type, data, lambda tx: done.put(tx, key, True))

    def _put(self, old: Node, **changes: Any) -> Node:
        key = old.step.key

        def store(tx: Transaction) -> None:
            input = (self._nodes.get(tx, key) or old).step.input  # as in `set_status`
            self._nodes.put(tx, key, replace(node, step=replace(node.step, input=input)), node.order)

        with self.writer.lock:
            node = Node(replace(old.step, **changes), old.digest, self._serial + 1)
            self._log(f"step_{node.step.status}", key, store)
            return node

    def _log(self, type: str, data: Any, also: Callable[[Transaction], None]) -> None:
        def work(tx: Transaction) -> None:
            self._events.put(tx, f"{self._serial:012}", (type, data, now_ms()))
            also(tx)

        with self.writer.lock:
            self._serial += 1
            self.writer.write("workflow", work)


def read(view: View) -> WorkflowInfo | None:
    if (run := view.records(_RUN, _Run).get(view.db)) is None:
        return None
    steps = [node.step for _, node in view.records(_NODE, Node).items(view.db)]
    status = run.status
    if not leases.is_held(view.db, view.state):
        status = "interrupted" if status == "running" else status
        steps = [replace(step, status="unknown") if step.status == "running" else step for step in steps]
    events = [
        WorkflowEvent(type=type, data=data, time=catalog.time_of(time_ms * 1000))
        for _, (type, data, time_ms) in view.records(_EVENT, tuple[str, Any, int]).scan(view.db, Range())
    ]
    actors = {event.data["name"]: event.data["session"] for event in events if event.type == _ACTOR_ADDED}
    return WorkflowInfo(id=view.id, status=status, input=run.input, steps=steps, events=events, actors=actors)


def _digest(value: Any) -> bytes:
    """The order of a dict's keys makes no difference."""
    return codec.digest_of(
        json.dumps(value, sort_keys=True, default=lambda data: {"\0": data.hex()}).encode()
    )
