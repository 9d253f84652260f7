"""Sets every kind of state, dies with no chance to tidy up, and finds it all again."""

import turnkeep
from tests.support.children import run_python
from tests.support.repositories import make_repository

AGENT = """
import os, sys, time, turnkeep
from tests.support.spending import opening_event, spend
from tests.support.turns import ask_for_tools

store, shop = turnkeep.open(sys.argv[1], delta_window=0), sys.argv[2]
session = store.create(
    "s", directory=shop, kind="support", channel="web", workspace="w", trace="t",
    folders=[shop + "/src", shop], pinned=True, metadata={"user": 7},
)
session.project.capture(buffers={"new.py": "unsaved"})
session.update(title="Generated", title_source="generated", summary="So far")
session.preferences.set(
    provider="gone", model="m", profile="write", speed="fast", thinking=True, effort="high", mode="plan"
)
session.preferences.set_draft("half a thou")
session.preferences.set_scroll([3, 0.5])
session.grants.allow_write("src")
session.grants.allow_host("*.example.com")
session.grants.allow_host("revoked.org")
session.grants.allow_unsandboxed()
session.grants.set_temp_directory("tmp")
session.todos.set(["write", turnkeep.Todo("plan", "completed")])
session.goal.set("ship", token_budget=100)
session.entries.put("shell", "choice", {"name": "zsh", "raw": b"\\xff"})
for id in ("promoted", "cancelled", "discarded", "failed", "second"):
    session.inputs.admit(id, id)
session.inputs.promote("promoted")
session.inputs.cancel("cancelled")
session.inputs.discard("discarded")
session.inputs.fail("failed", "no model")
session.run_tool(ask_for_tools(session, "ls")[0], lambda: "app.py")
spend(session, 40)

store.settings.set("rules", {"allow": ["ls"]}, directory=shop)
store.prompts.add("look", [turnkeep.File("image/png", b"png")], directory=shop)
with store.create("old") as old:
    old.add_user("hi")
    old.update(archived=True)
store.workflows.run("run").step("build", lambda: "built")

session.project.snapshot()
while store.read("s").preferences.get().scroll is None:  # nothing flushes it but the coalescing window
    time.sleep(0.01)
session.add_user("more")
with session.reply(session.history("anthropic", model="m")) as reply:
    reply.feed(opening_event(70))
    reply.write("par")
    control = store.control("s")
    control.inputs.admit("first", "first", "steer")
    control.inputs.edit("second", "second, edited")
    control.inputs.reorder(["first"])
    control.grants.revoke_host("revoked.org")
    control.update(title="Mine")
    os.kill(os.getpid(), 9)
"""


def test_everything_is_found_again_after_a_kill(target, store, tmp_path):
    shop = make_repository(tmp_path / "shop")
    version = store.changes.version()
    child = run_python(AGENT, target, shop)
    assert child.returncode == -9, child.stderr
    store.on_resume(turnkeep.Session.remind)
    session = store.resume_latest(shop)

    [info] = store.sessions(pinned=True, channel="web", workspace="w", trace="t", metadata={"user": 7})
    assert (info.title, info.title_source, info.summary, info.kind) == ("Mine", "user", "So far", "support")
    assert info.folders == [str(shop / "src"), str(shop)]
    assert [found.id for found in store.sessions(archived=True)] == ["old"]
    assert session.preferences.get() == turnkeep.Preferences(
        provider="gone",
        model="m",
        profile="write",
        speed="fast",
        thinking=True,
        effort="high",
        mode="plan",
        draft="half a thou",
        scroll=[3, 0.5],
    )
    snapshot = session.project.snapshot()
    assert (snapshot.folders[0].branch, snapshot.buffers) == ("main", {"new.py": "unsaved"})
    assert session.project.drift() == []

    grants = session.grants
    assert grants.can_write("src/x") and grants.can_reach("a.example.com") and grants.can_run_unsandboxed()
    assert not grants.can_write("app.py") and not grants.can_reach("revoked.org")
    assert grants.temp_directory() == str(shop / "tmp")

    pending = [(item.text, item.delivery) for item in session.recovery.pending_inputs]
    assert pending == [("first", "steer"), ("second, edited", "queue")]
    assert {item.id: item.status for item in session.inputs.settled()} == {
        status: status for status in ("promoted", "cancelled", "discarded", "failed")
    }
    assert [message.text for message in session.transcript() if message.is_prompt] == ["promoted", "more"]

    assert session.todos.get() == [turnkeep.Todo("write"), turnkeep.Todo("plan", "completed")]
    assert (session.goal.get().status, session.goal.get().tokens_used) == ("budget_limited", 110)
    assert "Your goal (budget limited): ship" in str(session.history("anthropic").request)
    assert session.entries.get("shell", "choice") == {"name": "zsh", "raw": b"\xff"}

    total = store.usage.total(workspace="w", trace="t")
    assert (total.requests, total.failed_requests, total.tool_calls, total.total_tokens) == (3, 1, 1, 110)
    assert store.settings.get("rules", directory=shop) == {"allow": ["ls"]}
    assert store.prompts.recent(directory=shop)[0].attachments[0].data == b"png"
    assert store.changes.version() != version
    assert store.related_directories(shop / "src") == {str(shop): 1}
    with store.workflows.run("run") as run:
        assert run.step("build", lambda: "built again") == "built"
