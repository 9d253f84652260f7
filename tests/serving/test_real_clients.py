"""The clients from npm, headless, against two worker processes on PostgreSQL."""

import functools
import json
import shutil
import signal
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

import turnkeep
from tests.conftest import skip_or_fail
from tests.support.chat_service import FIRST_HALF, SECOND_HALF, Service
from tests.support.waiting import wait_until

FOLDER = Path(__file__).parent / "clients"
CLIENTS = ["ai-6", "ai-7", "ag-ui"]
WHOLE = FIRST_HALF + SECOND_HALF
AG_UI_EVENT = TypeAdapter(Event)
ENDS = {
    "finished": ("finish stop", "RUN_FINISHED success"),
    "waiting": ("finish tool-calls", "RUN_FINISHED interrupt"),
    "stopped": ("abort", "RUN_FINISHED cancelled"),
    "failed": ("error", "RUN_ERROR"),
}


class World:
    def __init__(self, node, store, folder, one, other):
        self.node, self.store, self.folder, self.one, self.other = node, store, folder, one, other

    def ask(self, *words):
        print(json.dumps(words), file=self.node.stdin, flush=True)
        answer = json.loads(self.node.stdout.readline())
        assert "thrown" not in answer, answer["thrown"]
        return answer["value"]

    @contextmanager
    def only_on_one(self):
        """The turns that begin in this block run on the first worker."""
        self.other.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.other.process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def fleet(postgres_url, tmp_path_factory):
    import psycopg

    if not (shutil.which("node") and (FOLDER / "node_modules").exists()):
        skip_or_fail("the browser clients are not installed; get Node.js and run `make clients`")
    schema, folder = f"test_{uuid.uuid4().hex}", tmp_path_factory.mktemp("gates")
    target = f"{postgres_url}{'&' if '?' in postgres_url else '?'}schema={schema}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        turnkeep.open(target, namespace="acme") as store,
        Service(target, folder) as one,
        Service(target, folder) as other,
        subprocess.Popen(["node", "driver.js"], cwd=FOLDER, **pipes) as node,
    ):
        yield World(node, store, folder, one, other)
        node.kill()
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def world(fleet):
    for service in (fleet.one, fleet.other):
        if service.process.poll() is not None:
            service.start()
        service.wait_until_ready()
    return fleet


class Tab:
    """A browser tab with one chat. What it does not define, the driver does."""

    def __init__(self, world, client, service=None, chat=None, mode="queue"):
        self.world, self.client, self.mode = world, client, mode
        self.name, self.chat = uuid.uuid4().hex, chat or uuid.uuid4().hex
        self.open(client, self.chat, f"{(service or world.one).url}/{mode}")

    def __getattr__(self, action):
        return functools.partial(self.world.ask, self.name, action)

    def beside(self, service):
        tab = Tab(self.world, self.client, service, self.chat, self.mode)
        tab.load()
        return tab

    def wait_for(self, text):
        wait_until(lambda: text in json.dumps(self.look()["messages"]))

    def let_go(self):
        (self.world.folder / f"{self.chat}.go").touch()

    @property
    def tool_runs(self):
        path = self.world.folder / f"{self.chat}.ran"
        return path.read_text().split() if path.exists() else []

    def settled(self, runs):
        return wait_until(lambda: len((seen := self.look())["runs"]) >= runs and not seen["busy"] and seen)

    def ends(self, *ends):
        """Checks how the last requests ended, and that the tab shows the store. Returns what it shows."""
        seen = self.settled(len(ends))
        for end, run in zip(ends, seen["runs"], strict=True):
            if isinstance(end, str):
                last = run["events"][-1]
                detail = last.get("finishReason") or last.get("outcome", {}).get("type", "")
                assert f"{last['type']} {detail}".strip() == ENDS[end][self.client == "ag-ui"]
            elif end is not ...:
                assert run["status"] == end
        assert (seen["warnings"], bool(seen.get("error"))) == ([], ends[-1] == "failed"), seen.get("error")
        if self.client == "ag-ui":
            for event in (event for run in seen["runs"] for event in run["events"]):
                AG_UI_EVENT.validate_python(event)
            shown = list(from_ag_ui(seen["messages"]))
        else:
            assert without_approvals(seen["messages"]) == without_approvals(self.history())
            shown = list(from_ai_sdk(seen["messages"]))
        assert shown == list(from_store(self.world.store.read(self.chat).transcript()))
        return [item[1] for item in shown if item[0] != "reasoning"]


def without_approvals(messages):
    """Version 6 has no event that tells a decision, so a replay cannot restore that field."""
    strip = lambda part: {name: value for name, value in part.items() if name != "approval"}  # noqa: E731
    return [{**message, "parts": [*map(strip, message["parts"])]} for message in messages]


def from_store(transcript):
    results = {part.call_key: part for one in transcript if one.role == "tool" for part in one.parts}
    for message in transcript:
        for part in message.parts:
            if isinstance(part, turnkeep.Text | turnkeep.Reasoning) and part.text:
                yield "reasoning" if isinstance(part, turnkeep.Reasoning) else message.role, part.text
            elif isinstance(part, turnkeep.ToolCall):
                result = results.get(part.key)
                output = result.output if result and not result.is_error else None
                yield "call", part.name, part.key, part.arguments, output


def from_ai_sdk(messages):
    for message in messages:
        for part in message["parts"]:
            if "text" in part:
                yield "reasoning" if part["type"] == "reasoning" else message["role"], part["text"]
            elif "toolCallId" in part:
                yield "call", part["type"][5:], part["toolCallId"], part["input"], part.get("output")


def from_ag_ui(messages):
    results = {one["toolCallId"]: one["content"] for one in messages if one["role"] == "tool"}
    for message in messages:
        if message["role"] != "tool" and message.get("content"):
            yield message["role"], message["content"]
        for call in message.get("toolCalls", ()):
            function, result = call["function"], results.get(call["id"], "")
            output = json.loads(result) if result.startswith("{") else None
            yield "call", function["name"], call["id"], json.loads(function["arguments"]), output


def talking(world, client, **options):
    tab = Tab(world, client, **options)
    tab.send("talk")
    tab.wait_for(FIRST_HALF)
    return tab


each_client = pytest.mark.parametrize("client", CLIENTS)


@each_client
def test_a_reload_in_mid_stream_onto_the_other_worker(world, client):
    tab = talking(world, client)
    tab.disconnect()
    reloaded = tab.beside(world.other)
    wait_until(lambda: FIRST_HALF in json.dumps(reloaded.look()["runs"]))
    tab.settled(1)
    tab.resume()  # with its half of the text
    wait_until(lambda: FIRST_HALF in json.dumps(tab.look()["runs"][1:]))
    tab.let_go()
    assert reloaded.ends("finished") == tab.ends(..., "finished") == ["talk", WHOLE]
    assert tab.beside(world.one).ends("finished" if client == "ag-ui" else 204) == ["talk", WHOLE]


@each_client
def test_stop_on_the_other_worker(world, client):
    tab = talking(world, client)
    assert httpx.post(f"{world.other.url}/queue/chat/{tab.chat}/stop").json() == {"stopped": True}
    assert tab.ends("stopped") == ["talk", FIRST_HALF]
    tab.send("hello")
    assert tab.ends("stopped", "finished") == ["talk", FIRST_HALF, "hello", "You said: hello"]


@each_client
def test_stop_in_mid_tool(world, client):
    tab = Tab(world, client)
    tab.send("work")
    wait_until(lambda: tab.tool_runs == ["look", "work"])
    httpx.post(f"{world.other.url}/queue/chat/{tab.chat}/stop")
    assert tab.ends("stopped") == ["work", "On it.", "look", "work"]
    assert "may have taken effect" in json.dumps(tab.look()["messages"])


@each_client
def test_edit_and_regenerate(world, client):
    tab = Tab(world, client)
    for count, text in enumerate(["one", "two", "three"], 1):
        tab.send(text)
        tab.settled(count)
    tab.moveTo(f"{world.other.url}/queue")
    for count, text in enumerate(["2", "two"], 4):  # and back again, under the same id
        tab.edit(2, text)
        assert tab.ends(*["finished"] * count) == ["one", "You said: one", text, f"You said: {text}"]
    before = world.store.read(tab.chat).transcript()
    tab.regenerate()
    assert tab.ends(*["finished"] * 6) == [message.text for message in before]
    after = world.store.read(tab.chat).transcript()
    assert [one.id == other.id for one, other in zip(before, after, strict=True)] == [True, True, True, False]


@each_client
def test_an_edit_ends_the_answer_under_way(world, client):
    tab = talking(world, client)
    tab.disconnect()
    tab.settled(1)
    tab.moveTo(f"{world.other.url}/queue")
    tab.edit(0, "hello")
    assert tab.ends(..., "finished") == ["hello", "You said: hello"]


@each_client
@pytest.mark.parametrize("mode", ["queue", "steer", "interrupt", "reject"])
def test_a_second_message(world, client, mode):
    tab = Tab(world, client, mode=mode)
    tab.send("work")
    wait_until(lambda: tab.tool_runs == ["look", "work"])
    tab.wait_for("done")
    if client == "ag-ui":  # an agent has one run at a time
        tab.disconnect()
        tab.settled(1)
    tab.moveTo(f"{world.other.url}/{mode}")
    tab.send("hello")
    wait_until(lambda: [run for run in tab.look()["runs"][1:] if "status" in run])
    if mode != "interrupt":
        tab.let_go()
    begun, first = ["work", "On it.", "look", "work"], ... if client == "ag-ui" else "finished"
    if mode == "reject":
        assert tab.settled(2)["runs"][1]["status"] == 409
        wait_until(lambda: world.store.read(tab.chat).status == "idle")
        assert tab.beside(world.one).ends(...) == [*begun, "That was all."]
    elif mode == "queue":
        assert tab.ends(first, "finished") == [*begun, "That was all.", "hello", "You said: hello"]
    else:
        assert tab.ends(first if mode == "steer" else ..., "finished") == [*begun, "hello", "You said: hello"]
        work = world.store.read(tab.chat).transcript()[1].tool_calls[1]
        assert work.status == ("finished" if mode == "steer" else "unknown")


@each_client
def test_a_denial(world, client):
    tab = Tab(world, client)
    tab.send("refund")
    tab.ends("waiting")
    tab.decide(False)
    assert tab.ends("waiting", "finished") == ["refund", "On it.", "look", "refund", "That was all."]
    assert tab.tool_runs == ["look"]
    assert client == "ag-ui" or tab.look()["messages"] == tab.history()


@each_client
def test_a_failed_turn_can_be_tried_again(world, client):
    tab = Tab(world, client)
    tab.send("crash")
    assert tab.ends("failed") == ["crash"]
    tab.regenerate()
    assert tab.ends("failed", "failed") == ["crash"]
    assert "hunter2" not in json.dumps(tab.look())


def test_an_approval_after_a_restart(world):
    tabs = [Tab(world, client) for client in CLIENTS]
    for tab in tabs:
        tab.send("refund")
        assert tab.ends("waiting") == ["refund", "On it.", "look", "refund"]
    for service in (world.one, world.other):
        service.process.terminate()
        service.process.wait(20)
        service.start()
    world.one.wait_until_ready()
    world.other.wait_until_ready()
    for tab in tabs:
        reloaded = tab.beside(world.other)
        reloaded.ends("waiting" if tab.client == "ag-ui" else 204)
        assert tab.tool_runs == ["look"]
        tab.decide(True)
        shown = tab.ends("waiting", "finished")
        assert shown == ["refund", "On it.", "look", "refund", "That was all."]
        reloaded.decide(False)  # too late: it learns what came of the first decision
        assert reloaded.ends(..., "finished") == shown
        assert tab.tool_runs == ["look", "refund"]


@pytest.mark.parametrize("prompt", ["talk", "work"])
def test_kill_9_in_mid_stream_and_mid_tool(world, prompt):
    tabs = [Tab(world, client) for client in CLIENTS]
    with world.only_on_one():
        for tab in tabs:
            tab.send(prompt)
            tab.wait_for(FIRST_HALF if prompt == "talk" else "done")
            wait_until(lambda tab=tab: prompt == "talk" or tab.tool_runs == ["look", "work"])
    watchers = [tab.beside(world.other) for tab in tabs]
    for watcher in watchers:
        wait_until(lambda watcher=watcher: [run for run in watcher.look()["runs"] if len(run["events"]) > 2])
    world.one.kill()
    for tab, watcher in zip(tabs, watchers, strict=True):
        assert tab.settled(1)["error"]
        tab.moveTo(f"{world.other.url}/queue")
        if prompt == "talk":
            tab.resume()
            wait_until(lambda tab=tab: FIRST_HALF in json.dumps(tab.look()["runs"][1:]))
            tab.let_go()
            assert watcher.ends("finished") == tab.ends(..., "finished") == ["talk", FIRST_HALF, SECOND_HALF]
        else:
            shown = watcher.ends("finished")
            tab.load()
            assert shown == tab.ends(..., ...) == ["work", "On it.", "look", "work", "That was all."]
            assert tab.tool_runs == ["look", "work"]
