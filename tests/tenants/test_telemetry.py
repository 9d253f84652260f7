"""Spans and metrics, as OpenTelemetry's own SDK receives them."""

import asyncio
import json

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import turnkeep
import turnkeep.aio
from tests.support.turns import ask_for_tools, say, turn
from turnkeep import InvalidInput, LeaseLost, SessionBusy, Stopped

SECRET = "zq7private"
USAGE = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 20}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {"at": SECRET}}


def response(block, stop_reason):
    body = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-5-20250929", "usage": USAGE}
    return body | {"content": [block], "stop_reason": stop_reason}


SCRIPT = [response(CALL, "tool_use"), response({"type": "text", "text": f"saw {SECRET}"}, "end_turn")]


class Collector:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider(metric_readers=[self._reader])
        self.tracers.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.tracers.get_tracer("app").start_as_current_span

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def tree(self):
        """Each span's name and its parent's, in the order in which they ended."""
        names = {span.context.span_id: span.name for span in self.spans}
        return [(span.name, span.parent and names[span.parent.span_id]) for span in self.spans]

    def points(self):
        data = self._reader.get_metrics_data()
        scopes = [
            scope for resource in (data.resource_metrics if data else ()) for scope in resource.scope_metrics
        ]
        return {one.name: one.data.data_points for scope in scopes for one in scope.metrics}


@pytest.fixture
def seen(monkeypatch):
    """The global providers can be set only once in a process."""
    collector = Collector()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: collector.tracers)
    monkeypatch.setattr(metrics, "get_meter", collector.meters.get_meter)
    return collector


def run_turn(store, seen):
    def look(at):
        with seen.span("inside"):
            return f"found {at}"

    with seen.span("handler"), store.create("s") as session:
        session.add_user(f"find {SECRET}")
        script = iter(SCRIPT)
        while session.status == "running":
            if call := session.next_call():
                session.run_tool(call, look)
            else:
                with session.reply(session.history("anthropic", model="claude-sonnet-4-5")) as reply:
                    reply.feed(next(script))


TREE = [
    ("chat claude-sonnet-4-5", "invoke_agent"),
    ("inside", "execute_tool look"),
    ("execute_tool look", "invoke_agent"),
    ("chat claude-sonnet-4-5", "invoke_agent"),
    ("invoke_agent", "handler"),
    ("handler", None),
]


def test_a_turn_its_requests_and_its_tools_come_under_the_callers_span_with_no_content(open_store, seen):
    run_turn(open_store(telemetry=True, namespace="acme"), seen)
    assert seen.tree() == TREE
    chat, _, tool, _, whole, _ = seen.spans
    assert chat.kind is SpanKind.CLIENT and dict(chat.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.conversation.id": "s",
        "gen_ai.request.model": "claude-sonnet-4-5",
        "gen_ai.response.model": "claude-sonnet-4-5-20250929",
        "gen_ai.response.finish_reasons": ("tool_use",),
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_write.input_tokens": 0,
        "gen_ai.usage.reasoning.output_tokens": 0,
        "turnkeep.namespace": "acme",
    }
    assert (tool.attributes["gen_ai.tool.name"], tool.attributes["gen_ai.tool.call.id"]) == (
        "look",
        "toolu_1",
    )
    assert whole.attributes["turnkeep.turn.status"] == "idle"
    assert all(span.status.is_ok and SECRET not in span.to_json() for span in seen.spans)


def test_asyncio_keeps_each_task_under_its_own_span(seen):
    async def look(at):
        with seen.span("inside"):
            await asyncio.sleep(0)

    async def handle(store):
        with seen.span("handler"):
            async with store.create() as session:
                await session.add_user("find")
                for body in SCRIPT:
                    async with session.reply(
                        await session.history("anthropic", model="claude-sonnet-4-5")
                    ) as reply:
                        await reply.feed(body)
                    for call in reply.tool_calls:
                        await session.run_tool(call, look)

    async def main():
        async with turnkeep.aio.open(":memory:", telemetry=True) as store:
            await asyncio.gather(*(handle(store) for _ in range(3)))

    asyncio.run(main())
    traces = {}
    for span, edge in zip(seen.spans, seen.tree(), strict=True):
        traces.setdefault(span.context.trace_id, []).append(edge)
    assert list(traces.values()) == [TREE] * 3


@pytest.mark.parametrize("asked_by", ["argument", "environment"])
def test_content_is_there_when_asked_for_and_has_passed_the_write_filter(seen, monkeypatch, asked_by):
    if asked_by == "environment":
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    with turnkeep.open(
        ":memory:", telemetry=asked_by == "environment" or "content", redact=["found"]
    ) as store:
        run_turn(store, seen)
    _, _, tool, chat, _, _ = (span.attributes for span in seen.spans)
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"at": SECRET}
    assert SECRET in tool["gen_ai.tool.call.result"] and "found" not in tool["gen_ai.tool.call.result"]
    kinds = [message["parts"][0]["type"] for message in json.loads(chat["gen_ai.input.messages"])]
    assert kinds == ["text", "tool_call", "tool_call_response"]
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "text", "content": f"saw {SECRET}"}
    ]


def test_failures_are_named_by_their_class_and_every_span_ends(seen):
    def fail(**_):
        raise ValueError(SECRET)

    with turnkeep.open(":memory:", telemetry=True) as store, store.create("s") as session:
        session.add_user("go")
        with pytest.raises(ConnectionError), session.reply(session.history("anthropic")):
            raise ConnectionError(SECRET)
        failing, left = ask_for_tools(session, "failing", "left")
        session.run_tool(failing, fail)
        session.start_tool(left)
    errors = [(span.name, span.attributes.get("error.type")) for span in seen.spans]
    assert errors == [
        ("chat", "ConnectionError"),
        ("chat", None),
        ("execute_tool failing", "tool_error"),
        ("execute_tool left", "interrupted"),
        ("invoke_agent", None),
    ]
    assert seen.spans[0].status.status_code is StatusCode.ERROR
    assert not any(SECRET in span.to_json() for span in seen.spans)


def test_each_turn_has_a_span_that_says_how_it_ended(seen):
    with turnkeep.open(":memory:", telemetry=True) as store, store.create("s") as session:
        turn(session, "one")
        session.add_user("two")
        with pytest.raises(Stopped), session.reply(session.history("anthropic")) as reply:
            store.control("s").stop()
            reply.write("half")
        session.add_user("three")
        session.hold_tool(*ask_for_tools(session, "pay"))
    ends = [span.attributes["turnkeep.turn.status"] for span in seen.spans if span.name == "invoke_agent"]
    assert ends == ["idle", "stopped", "waiting"] and all(span.status.is_ok for span in seen.spans)


def test_metrics_count_commits_leases_recoveries_and_repairs(open_store, seen):
    store = open_store(telemetry=True)
    first = store.create("s")
    first.add_user("go")
    first.start_tool(*ask_for_tools(first, "slow"))
    with pytest.raises(SessionBusy):
        store.resume("s")
    second = open_store(telemetry=True).resume("s", takeover=True)
    for _ in range(2):
        with pytest.raises(LeaseLost):
            first.add_user("too late")
    say(second, "carried on")
    points = seen.points()
    for name in ("lease.busy", "lease.lost", "recoveries"):
        assert [point.value for point in points[f"turnkeep.{name}"]] == [1], name
    assert all(point.attributes["turnkeep.repair.rule"] for point in points["turnkeep.repairs"])
    commits = {
        point.attributes["turnkeep.commit.name"]: point for point in points["turnkeep.commit.duration"]
    }
    assert commits["reply"].count == 2 and 0 < commits["reply"].sum < 60


def test_it_is_off_unless_asked_for(seen):
    with turnkeep.open(":memory:") as store:
        run_turn(store, seen)
    assert [span.name for span in seen.spans] == ["inside", "handler"] and seen.points() == {}
    with pytest.raises(InvalidInput, match="telemetry"):
        turnkeep.open(":memory:", telemetry="yes")
