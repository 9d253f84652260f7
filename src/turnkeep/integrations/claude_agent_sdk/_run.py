"""One run of the CLI under the lease: what it is told first, its hooks, and its streamed text."""

import threading
from base64 import b64encode
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, StreamEvent

from turnkeep import File, Message, Stopped, Text, ToolCall, ToolResult, missing_result
from turnkeep.aio import off_loop
from turnkeep.integrations.claude_agent_sdk._lines import Line, blocks_of, new_line, without
from turnkeep.integrations.claude_agent_sdk._transcript import CALL, Transcript
from turnkeep.integrations.kit import Recorder
from turnkeep.integrations.kit._recorder import turn_in
from turnkeep.integrations.kit._skeletons import json_text
from turnkeep.integrations.kit._stores import digest

Hook = Callable[[Any, str | None, Any], Awaitable[Any]]

CONTINUE = "Continue from where you left off."


class AgentRun:
    def __init__(self, recorder: Recorder, transcript: Transcript) -> None:
        self.recorder, self.transcript = recorder, transcript
        self.failure: Exception | None = None  # of the last batch, which the SDK would only log
        self._lock = threading.RLock()
        self._unspoken = {
            CONTINUE,
            *(message.text for message in turn_in(recorder.log)[:1] if recorder.is_retry),
        }
        self._resent: str | None = None
        self._order = 0
        self.is_first = not recorder.log.context()
        self._approved = {call.id for call in recorder.session.open_calls if call.approved}
        self._blocks_stored: dict[str, int] = {}  # of each reply
        self._reply, self._heard = "", dict[int, tuple[str, bool]]()
        self._mend()

    def append(self, lines: list[Line]) -> list[Line]:
        with self._lock:
            try:
                new = self.transcript.append(lines, unspoken=self._unspoken)
            except Exception as error:
                self.failure = error
                raise
            self.failure = None
            replies = [line for line in new if line.get("type") == "assistant" and blocks_of(line)]
            for line in replies:
                id = str(line["message"].get("id"))
                self._blocks_stored[id] = self._blocks_stored.get(id, 0) + len(blocks_of(line))
            # The lines have taken the place of all that was heard, some of which may be of later blocks.
            for index, (text, reasoning) in self._heard.items() if replies else ():
                self._stream(index, text, reasoning, quietly=True)
            return new

    def lines(self) -> list[Line]:
        """What the CLI is to go on from: without what a rewind took back, or a prompt that it gets anew."""
        pairs = self.transcript.pairs()
        spoken = (one for one, _ in pairs if one and one.audience == "all")
        gone = {one.id for one in spoken} - {one.id for one in self.recorder.log.context()}
        if gone:
            gone -= {one.id for one in self.recorder.session.transcript()}
        return without(pairs, gone | {self._resent or ""})

    def can_resume(self) -> bool:
        if not self.transcript.exists:
            return False
        has_reply = any(
            one.format == "anthropic" and one.role == "assistant" for one in self.recorder.log.context()
        )
        return has_reply or any(line.get("type") == "user" for line in self.lines())

    def _mend(self) -> None:
        """Give the transcript what a kill kept from the mirror, and the results that came from outside."""
        recorder = self.recorder
        heard = list(recorder.log.entries(CALL).values())
        last_round = [message for message in turn_in(recorder.log) if message.role == "tool"][-1:]
        if not (heard or recorder.session.open_calls or any(one.format != "anthropic" for one in last_round)):
            return
        lines = self.lines()

        def add(role: str, content: Any, as_it_is: bool = False) -> None:
            lines.append(new_line(role, content, lines))
            self.transcript.append(lines[-1:], as_they_are=as_it_is)

        told = {message.id for message, _ in self.transcript.pairs() if message}
        if heard and (prompt := next((one for one in turn_in(recorder.log)[:1] if one.id not in told), None)):
            add("user", content_of(prompt))
        for call in sorted(heard, key=lambda call: call["order"]):
            if recorder.call(call["id"]) is None:
                add(
                    "assistant",
                    [{"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["input"]}],
                )
        outputs = {call["id"]: call["result"] for call in heard if "result" in call}
        answered = {block.get("tool_use_id") for line in lines for block in blocks_of(line)}
        for call in (
            call
            for message in turn_in(recorder.log)
            for call in message.tool_calls
            if call.id not in answered
        ):
            if result := recorder.result(call.id):
                add("user", [_result_block(result)])
            elif call.id in outputs:
                add("user", [{"type": "tool_result", "tool_use_id": call.id, **outputs[call.id]}])
            elif call.status in ("unknown", "skipped"):
                add("user", [_result_block(ToolResult(call.id, missing_result(call), is_error=True))], True)
        recorder.write(entries={CALL + digest(call["id"]): None for call in heard})

    def prompt(self, given: Any) -> Any:
        """What to send: the content of a message, or None for the CLI to take up a call that it put off."""
        recorder = self.recorder
        if given is not None and not recorder.is_retry:
            # Stored now, as the mirror lags, and after a stop nothing is recorded until a prompt comes.
            recorder.write([{"role": "user", "content": given}], "anthropic")
            return given
        recorder.check()
        turn = turn_in(recorder.log)
        if turn[0].is_prompt and not any(one.role == "assistant" and not one.synthetic for one in turn):
            self._resent, self._unspoken = turn[0].id, {CONTINUE}
            return content_of(turn[0])
        return None if any(_is_held(call) for call in recorder.session.open_calls) else CONTINUE

    def with_hooks(self, options: ClaudeAgentOptions) -> ClaudeAgentOptions:
        hooks = {event: list(matchers) for event, matchers in (options.hooks or {}).items()}
        own = [
            replace(one, hooks=[self._heeding(hook) for hook in one.hooks])
            for one in hooks.get("PreToolUse", ())
        ]
        hooks["PreToolUse"] = [HookMatcher(hooks=[self._before_tool], on_failure="block"), *own]
        # Another hook may rewrite an output, to take out what the model is not to see.
        if not hooks.get("PostToolUse"):
            hooks["PostToolUse"] = [HookMatcher(hooks=[self._after_tool])]
        hooks.setdefault("PostToolUseFailure", []).append(HookMatcher(hooks=[self._after_tool]))
        return replace(options, hooks=hooks)

    def _heeding(self, hook: Hook) -> Hook:
        async def heeding(input: Any, id: str | None, context: Any) -> Any:
            output = await hook(input, id, context)
            specific = (output or {}).get("hookSpecificOutput", {})
            if specific.get("permissionDecision") == "defer" and id in self._approved:
                return {**output, "hookSpecificOutput": {**specific, "permissionDecision": "allow"}}
            return output

        return heeding

    async def _before_tool(self, input: Any, id: str | None, context: Any) -> Any:
        try:
            await off_loop(partial(self._note, input, None))
        except Stopped as stop:
            refusal = {"permissionDecision": "deny", "permissionDecisionReason": str(stop)}
            return {"continue_": False, "hookSpecificOutput": {"hookEventName": "PreToolUse", **refusal}}
        return {}

    async def _after_tool(self, input: Any, id: str | None, context: Any) -> Any:
        output = input.get("error", input.get("tool_response"))
        is_text = isinstance(output, list) and all(
            isinstance(b, dict) and b.get("type") == "text" for b in output
        )
        content = output if isinstance(output, str) or is_text else json_text(output)
        await off_loop(partial(self._note, input, {"content": content, "is_error": "error" in input}))
        return {}

    def _note(self, input: Any, result: dict[str, Any] | None) -> None:
        recorder, id = self.recorder, input["tool_use_id"]
        with self._lock:
            if result is None:
                recorder.check()
            if input.get("agent_id") or (result and recorder.result(id)):
                return
            if result is None and recorder.call(id):
                recorder.start(id, rerun=True)
                return
            self._order += 1
            call = {"id": id, "name": input["tool_name"], "input": input["tool_input"], "order": self._order}
            recorder.write(entries={CALL + digest(id): call | ({"result": result} if result else {})})

    def hear(self, streamed: StreamEvent) -> None:
        event = streamed.event
        with self._lock:
            if event.get("type") == "message_start":
                self._reply, self._heard = str(event.get("message", {}).get("id")), {}
                self.recorder.check()
            elif event.get("type") == "content_block_delta":
                delta, index = event["delta"], event["index"]
                if text := delta.get("text") or delta.get("thinking"):
                    self._heard[index] = self._heard.get(index, ("",))[0] + text, "thinking" in delta
                    self._stream(index, text, "thinking" in delta)

    def _stream(self, index: int, text: str, reasoning: bool, *, quietly: bool = False) -> None:
        try:
            if index >= self._blocks_stored.get(self._reply, 0):
                self.recorder.stream(text, reasoning=reasoning)
        except Stopped:
            if not quietly:
                raise


def content_of(prompt: Message) -> Any:
    if len(prompt.parts) == 1 and prompt.text:
        return prompt.text
    blocks: list[dict[str, Any]] = []
    for part in prompt.parts:
        if isinstance(part, Text):
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, File):
            source = {"type": "url", "url": part.url}
            if part.data is not None:
                source = {
                    "type": "base64",
                    "media_type": part.media_type,
                    "data": b64encode(part.data).decode(),
                }
            blocks.append(
                {"type": "image" if part.media_type.startswith("image/") else "document", "source": source}
            )
    return blocks


def _result_block(result: ToolResult) -> dict[str, Any]:
    return {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": result.text,
        "is_error": result.is_error,
    }


def _is_held(call: ToolCall) -> bool:
    return call.status == "waiting" or (call.approved and call.status == "pending")
