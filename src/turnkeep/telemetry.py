"""Spans and metrics, through OpenTelemetry's API, by its GenAI conventions. Loaded only when asked for."""

import json
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from turnkeep.model.entries import Entry
from turnkeep.model.messages import File, Message, Origin, Part, Reasoning, Text, ToolCall, ToolResult

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
}
_TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}
# The default buckets are made for milliseconds.
_COMMIT_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5]


class Telemetry:
    """One for a store. It reports to the global providers, even if they are set later."""

    def __init__(self, with_content: bool) -> None:
        self.with_content = with_content or os.environ.get(_CAPTURE, "").upper() in (
            "SPAN_ONLY",
            "SPAN_AND_EVENT",
        )
        self.tracer, meter = trace.get_tracer("turnkeep"), metrics.get_meter("turnkeep")
        self.commits = meter.create_histogram(
            "turnkeep.commit.duration",
            "s",
            "A writer's commits",
            explicit_bucket_boundaries_advisory=_COMMIT_BUCKETS,
        )
        self.busy = meter.create_counter("turnkeep.lease.busy", "{attempt}", "Resumes that met a live writer")
        self.lost = meter.create_counter("turnkeep.lease.lost", "{lease}", "Writers that lost their session")
        self.recoveries = meter.create_counter(
            "turnkeep.recoveries", "{resume}", "Resumes after a dead writer"
        )
        self.repairs = meter.create_counter("turnkeep.repairs", "{repair}", "Repairs in the requests sent")

    def of(self, id: str, namespace: str) -> "SessionTrace":
        return SessionTrace(self, id, namespace)


class SessionTrace:
    """Used under the writer's lock. A turn's span runs from its first request or tool until it rests."""

    def __init__(self, telemetry: Telemetry, id: str, namespace: str) -> None:
        self._telemetry = telemetry
        self._common = {
            "gen_ai.conversation.id": id,
            **({"turnkeep.namespace": namespace} if namespace else {}),
        }
        self._turn: Span | None = None
        self._caller: Span | None = None  # what was current when the turn began
        self._request: Span | None = None
        self._tools: dict[str, Span] = {}
        self._results: dict[str, ToolResult] = {}
        self._status, self._is_lost = "unfinished", False

    def _start(self, operation: str, name: str, kind: SpanKind, attributes: dict[str, Any]) -> Span:
        """A span that the caller has opened within the turn is the parent, and the turn is then a link."""
        tracer, current = self._telemetry.tracer, trace.get_current_span()
        if self._turn is None:
            named = {**self._common, "gen_ai.operation.name": "invoke_agent"}
            self._turn, self._caller = tracer.start_span("invoke_agent", attributes=named), current
        is_apart = current is not self._caller and current.get_span_context().is_valid
        return tracer.start_span(
            f"{operation} {name}".strip(),
            trace.set_span_in_context(current if is_apart else self._turn),
            kind,
            {**self._common, "gen_ai.operation.name": operation, **_given(attributes)},
            [Link(self._turn.get_span_context())] if is_apart else None,
        )

    def request_began(self, origin: Origin, repairs: Sequence[str], context: Sequence[Message]) -> None:
        provider = {"gen_ai.provider.name": _PROVIDERS.get(origin.provider, origin.provider)}
        span = self._start(
            "chat", origin.model, SpanKind.CLIENT, {**provider, "gen_ai.request.model": origin.model}
        )
        self._request = span
        if self._turn is not None:
            self._turn.set_attributes(provider)
        for rule in repairs:
            self._telemetry.repairs.add(1, {"turnkeep.repair.rule": rule})
        if self._telemetry.with_content and span.is_recording():
            said = [_said(message) for message in context if message.audience != "display"]
            span.set_attribute("gen_ai.input.messages", _json(said))

    def request_ended(self, stored: Message | None, head: Message, model: str, error: str) -> None:
        """`model` is the one that answered, and `error` the class of what was raised."""
        span, self._request = self._request, None
        if span is None:
            return
        reasons = [head.stop_reason] if head.stop_reason else None
        span.set_attributes(
            _given({"gen_ai.response.model": model, "gen_ai.response.finish_reasons": reasons})
        )
        for name, field in _TOKENS.items() if head.usage else ():
            span.set_attribute(f"gen_ai.usage.{name}", getattr(head.usage, field))
        if stored and self._telemetry.with_content:
            output = [{**_said(stored), "finish_reason": head.stop_reason or "error"}]
            span.set_attribute("gen_ai.output.messages", _json(output))
        is_cut = self._status != "stopped" and (stored is None or stored.interrupted)
        _end(span, (error or "interrupted") if is_cut else "")
        self._end_turn_at_rest()

    def tool_began(self, key: str, call: ToolCall) -> None:
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        if self._telemetry.with_content:
            attributes["gen_ai.tool.call.arguments"] = call.raw_arguments
        self._tools[key] = self._start("execute_tool", call.name, SpanKind.INTERNAL, attributes)

    def inside_tool(self, key: str) -> AbstractContextManager[object]:
        """What the tool does, such as run a subagent, comes under its span. Its errors may hold content."""
        span = self._tools.get(key) or trace.get_current_span()
        return trace.use_span(span, record_exception=False, set_status_on_exception=False)

    def tool_ended(self, key: str) -> None:
        if (span := self._tools.pop(key, None)) is None:
            return
        result = self._results.pop(key, None)
        if result and self._telemetry.with_content:
            span.set_attribute("gen_ai.tool.call.result", result.text)
        _end(span, "interrupted" if result is None else "tool_error" if result.is_error else "")
        self._end_turn_at_rest()

    def committed(self, name: str, entries: Sequence[Entry], seconds: float, status: str) -> None:
        self._telemetry.commits.record(seconds, {"turnkeep.commit.name": name})
        for message in entries if self._tools else ():
            for part in message.parts if isinstance(message, Message) else ():
                if isinstance(part, ToolResult) and part.call_key in self._tools:
                    self._results[part.call_key] = part
        self._status = status or "unfinished"
        self._end_turn_at_rest()

    def _end_turn_at_rest(self) -> None:
        if self._status != "unfinished" and self._request is None and not self._tools:
            self._end_turn()

    def _end_turn(self) -> None:
        turn, self._turn, self._caller = self._turn, None, None
        if turn is not None:
            turn.set_attribute("turnkeep.turn.status", self._status)
            _end(turn, "lease_lost" if self._is_lost else "failed" if self._status == "failed" else "")

    def lease_lost(self) -> None:
        if not self._is_lost:
            self._is_lost = True
            self._telemetry.lost.add(1)

    def closed(self) -> None:
        for key in list(self._tools):
            self.tool_ended(key)
        self._end_turn()


def _end(span: Span, error: str) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end()


def _given(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value}


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), default=str)


def _said(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [shown for part in message.parts if (shown := _part(part))]}


def _part(part: Part) -> dict[str, Any] | None:
    if isinstance(part, Text | Reasoning):
        return {"type": "text" if isinstance(part, Text) else "reasoning", "content": part.text}
    if isinstance(part, ToolCall):
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    if isinstance(part, ToolResult):
        return {"type": "tool_call_response", "id": part.call_id, "response": part.text}
    return {"type": "attachment", "mime_type": part.media_type} if isinstance(part, File) else None
