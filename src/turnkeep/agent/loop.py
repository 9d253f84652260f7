"""The agent: ask the model, run the tools that it calls, repeat. All of its state is in the session."""

from contextlib import AsyncExitStack
from typing import Literal, Self

from turnkeep import History, InvalidState, Message, Stopped, ToolCall, aio
from turnkeep.agent import failures, tools
from turnkeep.agent.client import Client
from turnkeep.agent.failures import ModelError
from turnkeep.agent.frontend import Frontend
from turnkeep.agent.models import Model, Wish
from turnkeep.agent.setting import keep_model, model_for, workspace_for
from turnkeep.agent.summary import summary_of
from turnkeep.agent.tools import ToolError, Workspace

Stop = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]

MAX_REQUESTS = 200  # in one turn
SYSTEM = (
    "You are a coding assistant that works in {directory}. Use the tools to look before you change"
    " anything, make the smallest change that does the job, and check it. Answer briefly."
)
STOP_NOTICES: dict[Stop, str] = {
    "max_tokens": "the reply reached the model's output limit; ask it to go on",
    "max_turn_requests": f"the turn was stopped after {MAX_REQUESTS} requests; ask the model to go on",
    "cancelled": "the turn was stopped from elsewhere",
    "refusal": "the model or the provider's filter refused to answer; rewind, or put it another way",
}
_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "length": "max_tokens",
    "refusal": "refusal",
    "content_filter": "refusal",
    "safety": "refusal",
}


class Agent:
    def __init__(self, store: aio.Store, workspace: Workspace, model: Model, frontend: Frontend) -> None:
        self.session, self.workspace = workspace.session, workspace
        self._store, self._frontend, self._client = store, frontend, Client(model)

    @classmethod
    async def on(
        cls, store: aio.Store, session: aio.Session, wish: Wish, frontend: Frontend, cwd: str
    ) -> "Agent":
        """It owns the session, and closes it if it cannot start. `cwd` stands in for a lost directory."""
        try:
            model = await model_for(store, session, wish)
            agent = cls(store, await workspace_for(session, cwd), model, frontend)
            if any(wish):
                await agent.keep_model()
            return agent
        except BaseException:
            await session.close()
            raise

    @property
    def model(self) -> Model:
        return self._client.model

    async def choose_model(self, wish: Wish) -> None:
        old, self._client = self._client, Client(wish.applied_to(self.model))
        await old.close()
        await self.keep_model()

    async def keep_model(self) -> None:
        await keep_model(self._store, self.session, self.model)

    async def close(self) -> None:
        async with self.session:
            await self._client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def run(self) -> Stop:
        """Carry on from wherever the session stands, until the model has answered."""
        if not self.model.lacks_key:  # or a mere default would outlast the key that the user then sets
            await self.keep_model()
        await self.session.retry()  # whoever runs a stopped or failed turn means it to go on
        try:
            return await self._loop()
        except Stopped:
            return "cancelled"

    async def _loop(self) -> Stop:
        session, requests = self.session, 0
        stop: Stop = "end_turn"
        # The user is at hand, so a held call is put to them instead of being waited for.
        while session.status in ("running", "waiting") and stop != "refusal":
            held = (call for call in session.open_calls if call.status == "waiting")
            if call := next(held, None) or await session.next_call():
                await self.run_call(call)
            elif requests == MAX_REQUESTS:
                return "max_turn_requests"
            else:
                await self._check_budget()
                await self._take_steering()
                stop, requests = await self._ask(), requests + 1
        return "cancelled" if session.status == "stopped" else stop

    async def run_call(self, call: ToolCall, *, rerun: bool = False) -> None:
        session, frontend, change, refusal = self.session, self._frontend, None, None
        try:
            tool = tools.tool_for(call)
            change = await tool.check(self.workspace)
        except (ToolError, OSError, ValueError) as error:
            refusal = str(error)
        await frontend.announce(call, change)
        if refusal is None and not rerun and not await self._is_approved(call, tool):
            refusal = frontend.denial
        if refusal is not None:
            await frontend.finished(call, await session.deny_tool(call, refusal), None)
            return

        async def run(**_: object) -> object:
            return await tool.run(self.workspace)

        await frontend.started(call)
        result = await session.run_tool(call, run, rerun=rerun)
        await frontend.finished(call, result, None if result.is_error else change)

    async def _is_approved(self, call: ToolCall, tool: tools.Tool) -> bool:
        if call.approved or await tool.is_granted(self.workspace):
            return True
        await self.session.hold_tool(call)
        approval = await self._frontend.approve(call, tool)
        if approval == "session":
            await tool.grant(self.workspace)
        return approval != "deny"

    async def _take_steering(self) -> None:
        """Inputs that another program sent mid-turn. Those from before the resume are the user's to send."""
        earlier = {input.id for input in self.session.recovery.pending_inputs}
        for input in await self.session.inputs.pending("steer"):
            if input.id not in earlier:
                await self.session.inputs.promote(input.id)
                await self._frontend.notice(f"Added from elsewhere: {input.text}")

    async def _check_budget(self) -> None:
        goal = await self.session.goal.get()
        if goal and goal.status == "budget_limited":
            raise InvalidState(
                "the goal has used up its budget; raise it with /goal budget TOKENS, or use /goal clear",
                code="budget_spent",
            )

    async def _ask(self) -> Stop:
        """One reply, if need be after a compaction, plainer histories or an agreed fresh start."""
        history, is_safer, compacted, cleared = await self._history(), False, False, False
        while True:
            try:
                return await self._request(history, is_safer)
            except ModelError as error:
                if error.code == failures.OVERFLOW and not compacted:
                    await self._make_room(error)
                    history, is_safer, compacted = await self._history(), False, True
                elif error.code != failures.REJECTED or cleared:
                    raise
                elif safer := _safer(history):
                    await self._frontend.notice(f"{error}. Trying a plainer history.")
                    history, is_safer = safer, True
                else:
                    await self._offer_fresh_start(error)
                    history, is_safer, cleared = await self._history(), False, True

    async def _history(self) -> History:
        return await self.session.history(
            self.model.format,
            model=self.model.name,
            system=SYSTEM.format(directory=self.workspace.folders[0]),
            tools=tools.definitions(),
            scope=self.model.base_url,
        )

    async def _request(self, history: History, is_safer: bool) -> Stop:
        async with AsyncExitStack() as stack:
            # Once given to reply(), a safer history stays. So the server must first have accepted it.
            events = await stack.enter_async_context(self._client.stream(history)) if is_safer else None
            reply = await stack.enter_async_context(self.session.reply(history))
            async for event in events or await stack.enter_async_context(self._client.stream(history)):
                if text := await reply.feed(event):
                    await self._frontend.text(text)
        if reply.message is None or reply.message.interrupted:
            raise failures.cut_short(self.model)
        return _STOPS.get((reply.stop_reason or "").lower(), "end_turn")

    async def compact(self, focus: str = "", *, keep_turns: int = 0) -> None:
        context = await self.session.context()
        if not any(message.role == "assistant" for message in context):
            raise InvalidState("there is nothing to compact yet")
        prompt = await self._last_prompt() if self.session.needs_reply and not keep_turns else None

        async def summary() -> str:
            reply = await summary_of(context, self._client, focus)
            if reply.usage:
                await self.session.usage.record(
                    reply.usage, model=self.model.name, provider=self.model.format
                )
            text = f"A summary of the conversation so far:\n\n{reply.text}"
            return f"{text}\n\nThe request that you are working on:\n\n{prompt.text}" if prompt else text

        await self.session.compact(summary, keep_turns=keep_turns)
        await self.session.remind()

    async def _make_room(self, overflow: ModelError) -> None:
        spoken = [message for message in await self.session.context() if not message.synthetic]
        if not any(message.role == "assistant" for message in spoken):
            raise ModelError(f"{overflow}; rewind, and send a shorter prompt", code=overflow.code)
        await self._frontend.notice("The conversation is too long for the model. Compacting it.")
        # A turn with tool rounds may be what overflowed, so only a bare prompt is kept as it is.
        await self.compact(keep_turns=1 if spoken[-1].is_prompt else 0)

    async def _offer_fresh_start(self, rejection: ModelError) -> None:
        context = await self.session.context()
        prompt = await self._last_prompt()
        if prompt is None or len(context) == 1:
            raise ModelError(f"{rejection}; check the model's name and the provider", code=rejection.code)
        question = f"{rejection}. Clear the model's context and send the prompt again? The transcript stays."
        if not await self._frontend.confirm(question):
            raise ModelError(
                f"{rejection}; rewind, change the model, or clear the context with /clear",
                code=rejection.code,
            )
        await self.session.clear_context()
        await self.session.remind()
        await self.session.append([Message("user", prompt.parts, format=prompt.format, wire=prompt.wire)])

    async def _last_prompt(self) -> Message | None:
        """From the transcript: a compaction may have taken it out of the context."""
        return next((one for one in reversed(await self.session.transcript()) if one.is_prompt), None)


def _safer(history: History) -> History | None:
    try:
        return history.safer()
    except InvalidState:
        return None
