"""What a graph's nodes call: the journal for a `ToolNode`, a valid history, and a worker's input."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest

from turnkeep import InvalidInput, InvalidState, ToolCall, ToolResult, missing_result
from turnkeep.aio import off_loop
from turnkeep.integrations.langgraph import _private
from turnkeep.integrations.langgraph._interrupts import OwnInterrupts
from turnkeep.integrations.langgraph._messages import result_message
from turnkeep.integrations.langgraph._run import RUN, GraphRun

T = TypeVar("T")


def _run_of(config: RunnableConfig) -> GraphRun | None:
    run: GraphRun | None = config.get("configurable", {}).get(RUN)
    return run


class _Call:
    def __init__(self, request: ToolCallRequest) -> None:
        config = request.runtime.config
        if (run := _run_of(config)) is None:
            raise InvalidState(
                "the tool journal needs the thread's lease; use the config that `saver.run(id)` gives"
            )
        if config["configurable"].get(_private.DURABILITY) == "exit":
            raise InvalidInput(
                "with durability='exit' no call is stored before it runs; leave durability out"
            )
        self._run, self._id, self._name = run, request.tool_call["id"] or "", request.tool_call["name"]
        self._ns = str(config["metadata"].get("langgraph_checkpoint_ns", "")).rpartition("|")[0]
        self._config = config
        self._checkpoint_id = getattr(request.runtime.execution_info, "checkpoint_id", None)

    @property
    def round(self) -> list[asyncio.Event]:
        """For each awaited call of this one's task, whether it has ended."""
        return self._run.rounds.setdefault(self._config["metadata"].get("langgraph_checkpoint_ns", ""), [])

    def claim(self) -> Any:
        if self._checkpoint_id:
            self._run.thread.wait_for(self._checkpoint_id)
        self._interrupts = OwnInterrupts(self._config, self._id, self._run.answers_for(self._ns, self._id))
        return self._run.claim(self._ns, self._id, self._name)

    def finish(self, output: object) -> None:
        self._run.finish(self._ns, self._id, output)

    def hold(self, interrupt: GraphInterrupt) -> None:
        own, asked = self._interrupts, interrupt.args[0]
        if own.is_unanswered:
            own.name(asked[0])
        self._run.hold(self._ns, self._id, asked, own.answers if own.is_unanswered else None)


def wrap_tool_call(request: ToolCallRequest, execute: Callable[[ToolCallRequest], T]) -> T:
    """For `ToolNode(tools, wrap_tool_call=...)`: each call runs at most once, and its output is kept at once.

    A call that a kill cut short is not run again. The model is told that it may have taken effect.
    """
    call = _Call(request)
    output: T | None = call.claim()
    if output is None:
        try:
            output = execute(request)
        except GraphInterrupt as interrupt:
            call.hold(interrupt)
            raise
        except ParentCommand as bubbling:
            call.finish(bubbling.args[0])
            raise
        call.finish(output)
    return output


async def awrap_tool_call(request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[T]]) -> T:
    """`wrap_tool_call`, for `ToolNode(tools, awrap_tool_call=...)`."""
    call, ended = _Call(request), asyncio.Event()
    call.round.append(ended)
    try:
        return await _journaled(call, lambda: execute(request))
    except (GraphInterrupt, ParentCommand):
        # The node would end at once, and with it the run, so the outputs of its other calls would be lost.
        ended.set()
        for other in call.round:
            await other.wait()
        raise
    finally:
        ended.set()


async def _journaled(call: _Call, execute: Callable[[], Awaitable[T]]) -> T:
    output: T | None = await off_loop(call.claim)
    if output is None:
        try:
            output = await execute()
        except GraphInterrupt as interrupt:
            raised = interrupt
            await off_loop(lambda: call.hold(raised))
            raise
        except ParentCommand as bubbling:
            command = bubbling.args[0]
            await off_loop(lambda: call.finish(command))
            raise
        await off_loop(lambda: call.finish(output))
    return output


def repaired(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The history to give a model: each call is followed by its result, and no result lacks its call.

    A call that the graph never answered gets the result which the journal has, or a notice that it has none.
    """
    rounds: list[tuple[BaseMessage, dict[str, tuple[str, ToolMessage | None]]]] = []
    waiting: dict[str, dict[str, tuple[str, ToolMessage | None]]] = {}
    for message in messages:
        if isinstance(message, ToolMessage):
            if (answers := waiting.pop(message.tool_call_id, None)) is not None:
                answers[message.tool_call_id] = answers.pop(message.tool_call_id)[0], message
            continue
        calls = [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []
        rounds.append((message, {call["id"] or "": (call["name"] or "", None) for call in calls}))
        waiting |= dict.fromkeys(rounds[-1][1], rounds[-1][1])
    stand_ins = _StandIns() if any(one is None for _, each in rounds for _, one in each.values()) else None
    history = []
    for message, answers in rounds:
        history.append(message)
        history += [one or stand_ins.get(message, id, name) for id, (name, one) in answers.items()]  # type: ignore[union-attr]
    return history


class _StandIns:
    def __init__(self) -> None:
        run = None
        with suppress(RuntimeError):  # called outside a graph
            run = _run_of(get_config())
        parts = [part for message in (run.recorder.log.context() if run else ()) for part in message.parts]
        self._results = {part.call_key: part for part in parts if isinstance(part, ToolResult)}
        self._calls = {part.id: part for part in parts if isinstance(part, ToolCall)}

    def get(self, reply: BaseMessage, id: str, name: str) -> ToolMessage:
        call = self._calls.get(id) or ToolCall(id, name, status="unknown")
        if any(one["id"] == id for one in getattr(reply, "invalid_tool_calls", ())):
            call = ToolCall(id, name, complete=False)
        result = self._results.get(call.key) if call.key else None
        return result_message(result or ToolResult(id, missing_result(call), is_error=True), name)


def pending_input(config: RunnableConfig) -> dict[str, list[BaseMessage]] | None:
    """The graph's input for a turn that a `Worker` or the plain API began, given the config of `run()`.

    It is the prompts that the graph has not seen, or None to go on from the checkpoint. After an edit or a
    `regenerate`, it also points `config` at the checkpoint to go on from.
    """
    if (run := _run_of(config)) is None:
        raise InvalidInput("pending_input() takes the config that `with saver.run(id) as config` gives")
    return run.pending_input(config)
