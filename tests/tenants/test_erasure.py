import asyncio
import json
import signal
import subprocess
from contextlib import suppress
from datetime import timedelta

import pytest

import turnkeep
from tests.support.children import run_cli, run_python
from tests.support.encryption import KEY, OTHER_KEY, rows_of
from tests.support.markers import fill
from tests.support.stored import decoded, nowhere
from tests.support.turns import texts, turn
from turnkeep import File, InvalidInput, LeaseLost, Message, SessionNotFound, StorageError, Text, Usage
from turnkeep.testing import Fault, Stage, environment, inject

ANN, BOB = "zq7ann9w4k", "xk2bob5v8m"
SHARED = File("text/plain", b"everyone has this " * 999)


def everything(store):
    return sorted(info.id for info in store.sessions(limit=0, subagents=True, archived=None, deleted=None))


def bill(store):
    return store.usage.total(), *(
        store.usage.totals(by) for by in ("day", "model", "provider", "tool", "source")
    )


def test_a_person_is_gone_from_every_row_index_and_byte_and_the_rest_is_whole(open_store, target, tmp_path):
    store, elsewhere = open_store(delta_window=0), open_store(delta_window=0)
    bob, _ = fill(store, tmp_path, BOB)
    bobs = {id: turnkeep.export_session(store, id, "json") for id in everything(store)}
    live, reply = fill(elsewhere, tmp_path, ANN)
    for id, state in {"pinned": {"pinned": True}, "archived": {"archived": True}, "trashed": {}}.items():
        with store.create(f"{id}-{ANN}", metadata={"user": ANN}, source="codex") as session:
            turn(session, [f"{id} {ANN}", SHARED])
            session.update(**state)
    store.delete(f"trashed-{ANN}")
    store.create(f"empty-{ANN}", metadata={"user": ANN}).close()
    with store.create("stays") as session:
        session.add_user(SHARED)
    for text in (f"pinned {ANN}", "somebody else's"):
        store.prompts.add(text)
    store.settings.set("theme", "dark")
    turn(store.namespace("other").create(metadata={"user": "same key"}), "another tenant")
    store.search(ANN)
    before, rows, version = bill(store), rows_of(store, "entries", "records"), store.changes.version()

    preview = store.erase(metadata={"user": ANN}, dry_run=True)
    assert rows_of(store, "entries", "records") == rows and not nowhere(ANN, store, target)
    report = store.erase(metadata={"user": ANN})
    assert report == preview and (len(report.sessions), report.prompts, report.settings) == (11, 2, 1)

    live.preferences.set_draft(f"typed on {ANN}")
    with pytest.raises((LeaseLost, SessionNotFound)):
        reply.write(f"more {ANN}")
    live.close()
    assert nowhere(ANN, store, target) and store.search(ANN) == []
    assert bill(store) == before and store.changes.version() != version
    assert (
        len(store.usage.facts()) - len([one for one in store.usage.facts() if one.session_id])
        == report.usage_facts
    )
    assert everything(store) == sorted([*bobs, "stays"]) and store.doctor().problems == []
    assert {id: turnkeep.export_session(store, id, "json") for id in bobs} == bobs
    assert store.read("stays").transcript()[0].parts[0].data == SHARED.data
    assert [one.text for one in store.prompts.recent()] == ["somebody else's"] and store.settings.get("theme")
    assert store.namespace("other").search("tenant") and bob.status == "running"
    assert store.erase(metadata={"user": ANN}).sessions == []


def test_a_tenant_is_gone_and_its_name_too_once_its_usage_goes(open_store, target, tmp_path):
    store = open_store()
    tenant = store.namespace(f"tenant-{BOB}")
    fill(tenant, tmp_path, ANN)
    tenant.settings.set("theme", ANN)
    turn(store.create("s"), "the default tenant")
    before = bill(tenant)
    assert len(tenant.erase(everything=True).sessions) == 7
    assert nowhere(ANN, store, target) and bill(tenant) == before and f"tenant-{BOB}" in store.namespaces()

    assert (
        tenant.erase(everything=True, keep_usage=False).usage_facts
        == before[0].requests + before[0].tool_calls
    )
    assert nowhere(BOB, store, target) and store.namespaces() == [""] and store.search("default")
    turn(tenant.create("s"), "back again")
    assert (
        texts(open_store(namespace=f"tenant-{BOB}").read("s"))[0] == "back again"
        and store.doctor().problems == []
    )


def test_forks_go_through_a_pruned_fork_but_not_up_nor_by_a_reused_id(store):
    def make(id, **options):
        with store.create(id, **options) as session:
            turn(session, id)

    def fork(id, **metadata):
        with store.fork(id) as session:
            turn(session, f"in a fork of {id}")
            session.update(metadata=metadata)
        return session.id

    make("template"), make("reused")
    stale = fork("reused")
    store.delete("reused", permanently=True)
    make("reused", metadata={"user": ANN})
    own = fork("template", user=ANN)
    middle = fork(own, user=None)
    last = fork(middle)
    store.delete(middle, permanently=True)
    assert store.erase(metadata={"user": ANN}).sessions == sorted(["reused", own, last])
    assert everything(store) == sorted(["template", stale]) and b"fork of template" not in decoded(store)
    assert texts(store.read(stale))[0] == "reused" and store.doctor().problems == []


def test_nothing_comes_back_from_memory_or_through_a_handle_with_no_lease(store, open_store, target):
    with store.create("s", metadata={"user": ANN}) as session:
        turn(session, ANN)
    control, reader, log = store.control("s"), store.read("s"), store.log("s", "adapter")
    assert len(log.context()) == len(reader.transcript()) == 2
    open_store().erase(metadata={"user": ANN})
    for attempt in (
        reader.transcript,
        lambda: control.inputs.admit(ANN),
        lambda: control.update(title=ANN),
        lambda: log.write([Message("assistant", [Text(ANN)])]),
    ):
        with pytest.raises(SessionNotFound):
            attempt()
    with store.resume("s", create=True) as session:
        assert session.history("anthropic").messages == []
    log.write([Message("user", [Text("a new conversation")])])
    assert nowhere(ANN, store, target)


def test_kept_usage_is_copied_salvaged_and_pruned(store, new_target, target, tmp_path):
    with store.create("s", metadata={"user": ANN}) as session:
        session.usage.record(Usage(1000, 10), model="gpt-4o")
    before = bill(store)
    store.erase(metadata={"user": ANN})
    store.backup(tmp_path / "backup"), store.salvage(tmp_path / "salvaged")
    for path in ("backup", "salvaged"):
        with turnkeep.open(tmp_path / path) as copy:
            assert bill(copy) == before
    assert store.prune(usage=timedelta(days=1)).usage_facts == 0
    assert store.prune(usage=timedelta(0)).usage_facts == 1 and store.usage.facts() == []


def test_an_imported_file_leaves_no_note_of_itself(store, target, tmp_path):
    (file := tmp_path / f"{ANN}.json").write_text(json.dumps([{"role": "user", "content": ANN}]))
    turnkeep.import_sessions(store, file)
    store.control(store.sessions()[0].id).update(metadata={"user": ANN})
    store.erase(metadata={"user": ANN})
    assert nowhere(ANN, store, target)


@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"metadata": {}},
        {"metadata": {"user": None}},
        {"metadata": "ann"},
        {"everything": "no"},
        {"everything": True, "metadata": {"a": 1}},
    ],
)
def test_what_could_erase_too_much_is_refused(asked):
    with turnkeep.open(":memory:") as store:
        turn(store.create("s"), "stays")
        with pytest.raises(InvalidInput):
            store.erase(**asked)
        assert everything(store) == ["s"]


def small_family(store):
    with store.create("s", metadata={"user": ANN}, directory=f"/home/{ANN}") as session:
        turn(session, [ANN, File("text/plain", f"{ANN} ".encode() * 200)])
        session.fork().close()
    with store.create("sub", parent="s") as subagent:
        turn(subagent, ANN)
    store.prompts.add(ANN, directory=f"/home/{ANN}")
    store.search(ANN)


@pytest.mark.parametrize(
    "asked", [{"metadata": {"user": ANN}}, {"everything": True}], ids=["person", "tenant"]
)
def test_an_erasure_that_is_cut_short_at_any_step_is_finished_by_the_next(open_store, target, asked):
    """A failed statement is rolled back as a killed one is. The test below kills for real."""
    store = open_store(namespace="acme", durability="process")
    for step in range(200):
        small_family(store)
        before = store.usage.total()
        with inject(fault := Fault("db.*", skip=step * 3)), suppress(StorageError):
            store.erase(**asked)
        assert store.usage.total() == before and store.doctor().ok
        store.erase(**asked)
        assert ANN.encode() not in decoded(store) and store.usage.total() == before
        if not fault.fired:
            break
    assert step > 8 and nowhere(ANN, store, target)


@pytest.mark.own_keys
@pytest.mark.parametrize(
    "asked", [{"metadata": {"user": ANN}}, {"everything": True}], ids=["person", "tenant"]
)
def test_a_kill_at_each_transaction_leaves_a_store_that_opens(target, asked):
    code = f"import sys, turnkeep; turnkeep.open(sys.argv[1], namespace='acme', key={KEY!r}).erase(**{asked})"
    for step in range(20):
        with turnkeep.open(target, namespace="acme", key=KEY) as store:
            small_family(store)
            before = store.usage.total()
        run = run_python(code, target, env=environment(Fault("db.*.commit", skip=step, action="kill")))
        with turnkeep.open(target, namespace="acme", key=KEY) as store:
            assert store.doctor().ok
            store.erase(**asked)
            assert nowhere(ANN, store, target) and store.usage.total() == before
        if run.returncode != -signal.SIGKILL:
            break
    assert step >= 3 and run.returncode == 0, run.stderr


@pytest.mark.own_keys
def test_a_tenant_whose_key_is_destroyed_can_be_erased_and_can_come_back(open_store):
    keys = {"acme": KEY}
    old = open_store(key=keys.get, namespace="acme")
    small_family(old)
    with pytest.raises(StorageError, match="not the key"):
        open_store(key=lambda _: OTHER_KEY).namespace("acme").erase(everything=True)
    del keys["acme"]
    locked = open_store(key=keys.get).namespace("acme")
    with pytest.raises(StorageError, match="no key"):
        locked.erase(metadata={"user": ANN})
    assert len(locked.erase(everything=True).sessions) == 3
    assert not any(rows_of(locked, "logs", "entries", "blobs", "records", "data_keys").values())

    keys["acme"] = OTHER_KEY
    with locked.create("s") as session:
        turn(session, "new")
    with old.resume("s") as session:  # it still holds the data key that has ended
        turn(session, "newer")
    assert texts(open_store(key=OTHER_KEY, namespace="acme").read("s"))[::2] == ["new", "newer"]


def test_the_command_previews_asks_and_reports(tmp_path):
    with turnkeep.open(path := tmp_path / "db") as store:
        small_family(store)
        turn(store.create("numbered", metadata={"user": 42}), "hi")

    def erase(*arguments):
        return run_cli("--db", path, "erase", *arguments, stdin=subprocess.DEVNULL)

    assert (
        "Would erase 3 sessions, 1 past prompt, 0 settings"
        in erase("--metadata", f"user={ANN}", "--dry-run").stdout
    )
    assert "needs_confirmation" in erase("--everything").stderr
    assert erase("--metadata", "user").returncode == erase().returncode == 2
    assert "KEY:=VALUE" in erase("--metadata", "user=42", "--yes").stderr
    assert json.loads(erase("--metadata", "user:=42", "--yes", "--json").stdout)["sessions"] == ["numbered"]
    assert "Erased 3 sessions" in erase("--everything", "--yes", "--drop-usage").stdout


def test_settings_go_with_their_owner(store):
    def owners():
        return [user for user in "abc" if store.settings.all(directory=f"/of/{user}")]

    for user in "abc":
        store.settings.set("turnkeep.owner", {"app": "shop", "user": user}, directory=f"/of/{user}")
    for ticket in (1, 2):
        store.create(metadata={"app": "shop", "user": "a", "ticket": ticket}).close()
    assert store.erase(metadata={"ticket": 1}).settings == 0 and owners() == ["a", "b", "c"]
    assert store.erase(metadata={"ticket": 2}).settings == 1 and owners() == ["b", "c"]
    assert store.erase(metadata={"user": "b"}).settings == 1 and owners() == ["c"]


def test_adks_user_state_goes_and_a_run_cannot_write_it_back(store, target, tmp_path):
    from google.adk.events import Event, EventActions

    from tests.integrations.drivers.google_adk import runner_for
    from turnkeep.integrations.google_adk import TurnkeepSessionService

    service = TurnkeepSessionService(store)
    runner = runner_for(Stage(tmp_path, "s", None, []), service, [])

    async def main():
        await service.create_session(app_name="shop", user_id=BOB, state={"user:name": BOB, "app:open": 1})
        session = await service.create_session(app_name="shop", user_id=ANN, state={"user:name": ANN})
        with pytest.raises((LeaseLost, SessionNotFound)):
            async with service.run(runner, user_id=ANN, session_id=session.id, new_message="Hello"):
                store.erase(metadata={"user_id": ANN})
                change = EventActions(state_delta={"user:name": ANN})
                await service.append_event(session, Event(author="user", actions=change))
        return [one.state for one in (await service.list_sessions(app_name="shop")).sessions]

    assert asyncio.run(main()) == [{"user:name": BOB, "app:open": 1}] and nowhere(ANN, store, target)
