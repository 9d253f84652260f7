import json
import random
import shutil
from datetime import timedelta
from types import SimpleNamespace

import apsw
import pytest

import turnkeep
from tests.support.turns import ask_for_tools, texts, turn
from tests.torture.audit import broken_promises
from tests.torture.disks import Disk, power_losses
from tests.torture.scale import SEED, figure, scaled
from tests.torture.workload import Agent
from turnkeep import File, Message, Text


@pytest.fixture
def disk():
    with Disk().installed() as installed:
        yield installed


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    (folder / "chat.json").write_text(json.dumps([{"role": "user", "content": "imported"}]))
    with turnkeep.open(folder / "agent.db") as store:
        with store.create("trash") as doomed:
            doomed.add_user(["doomed", File("application/zip", bytes(3000))])
        store.delete("trash")
        with store.create("s") as session:
            turn(session, "the secret is swordfish")
            session.inputs.admit("queued", id="input")
            session.add_user("go")
            ask_for_tools(session, "tool")
    return folder


def in_mid_reply(at):
    at.reply = at.session.reply(at.session.history("anthropic")).__enter__()
    at.reply.write("so far")


def with_loose_rows(at):
    at.session.add_user("loose " * 300)


WRITES = {
    "create": lambda at: at.store.create("new", title="new").close(),
    "prompt": lambda at: at.session.add_user("more", key="k"),
    "blob": lambda at: at.session.add_user(
        ["file", File("image/png", random.Random(0).randbytes(9000))], key="k"
    ),
    "seal": lambda at: at.session.append([Message("user", [Text(str(n))], key=str(n)) for n in range(300)]),
    "tool start": lambda at: at.session.start_tool(at.session.open_calls[0]),
    "tool result": lambda at: at.session.finish_tool(at.session.open_calls[0], "result"),
    "delta": lambda at: at.reply.write(" and more"),
    "reply end": lambda at: at.reply.__exit__(None, None, None),
    "close": lambda at: at.session.close(),
    "compact": lambda at: at.session.compact("summary", keep_turns=1),
    "rewind": lambda at: at.session.rewind(at.session.transcript()[2].id),
    "fork": lambda at: at.session.fork(key="k", input="forked").close(),
    "promote": lambda at: at.session.inputs.promote("input"),
    "stop": lambda at: at.store.control("s").stop("someone"),
    "approve": lambda at: at.store.control("s").approve(at.session.open_calls[0]),
    "deny": lambda at: at.store.control("s").deny(at.session.open_calls[0], "no"),
    "fail": lambda at: at.session.fail("why"),
    "regenerate": lambda at: at.session.regenerate(at.session.transcript()[-1].id),
    "grant": lambda at: at.session.grants.allow_all(),
    "todos": lambda at: at.session.todos.set(["one", "two"]),
    "import": lambda at: turnkeep.import_sessions(at.store, at.template / "chat.json"),
    "index": lambda at: at.store.search("swordfish"),
    "redact": lambda at: at.store.redact("swordfish"),
    "prune": lambda at: at.store.prune(trash=timedelta(0)),
}
ERRORS = {"io_error": apsw.SQLITE_IOERR, "storage_full": apsw.SQLITE_FULL}
BEFORE = {"delta": in_mid_reply, "reply end": in_mid_reply, "close": with_loose_rows}
BEFORE |= dict.fromkeys(["approve", "deny"], lambda at: at.session.hold_tool(at.session.open_calls[0]))


def observed(path):
    """All that a second connection sees, session by session."""
    with turnkeep.open(path, read_only=True) as store:
        assert store._db.query("PRAGMA integrity_check") == [("ok",)]
        readers = {info.id: store.read(info.id) for info in store.sessions(deleted=None)}
        return {
            id if id in ("s", "trash") else "another": (
                [(message.text, message.interrupted) for message in reader.transcript()],
                len(reader.items("anthropic")),
                [call.status for call in reader.open_calls],
                [input.id for input in reader.inputs.pending()],
                len(reader.grants.all()),
                reader.todos.get(),
                reader.status,
                reader._view.damage,
            )
            for id, reader in readers.items()
        }


@pytest.mark.parametrize("code", ERRORS)
@pytest.mark.parametrize("kind", WRITES)
def test_a_failing_disk_leaves_all_of_a_write_or_nothing(disk, template, tmp_path, kind, code):
    def attempt(after):
        path = tmp_path / f"{after}.db"
        shutil.copy(template / "agent.db", path)
        with turnkeep.open(path) as store:
            at = SimpleNamespace(store=store, session=store.resume("s"), template=template)
            BEFORE.get(kind, lambda at: None)(at)
            before, raised = observed(path), None
            try:
                with disk.failing(ERRORS[code], after):
                    WRITES[kind](at)
            except turnkeep.StorageError as failure:
                raised = failure.code
            seen = observed(path)
            with store.create("afterwards") as session:
                turn(session, "writing works again")
        return before, seen, raised

    before, whole, _ = attempt(10**6)
    for after in range(0, 10**6, scaled(4, 1)):
        _, seen, raised = attempt(after)
        if raised is None:
            assert seen == whole  # nothing is swallowed
        else:
            assert raised == code and seen in (before, whole)
        if not disk.failed:
            break
    assert after > 0
    figure(f"{kind}, {code}: {after} operations")


@pytest.mark.parametrize("code", ERRORS)
def test_a_failing_disk_during_migration_can_be_tried_again(disk, tmp_path, code):
    for after in range(0, 10**6, scaled(7, 1)):
        try:
            with disk.failing(ERRORS[code], after):
                turnkeep.open(tmp_path / f"{after}.db").close()
        except turnkeep.StorageError as failure:
            assert failure.code == code
        with turnkeep.open(tmp_path / f"{after}.db") as store, store.create() as session:
            turn(session, "a", "b")
            assert texts(session) == ["a", "b"]
        if not disk.failed:
            break
    figure(f"migrate, {code}: {after} operations")


def losses_of(durability, disk, folder, seed, count):
    """Run the agent, then cut the power at `count` instants of its run, and audit each."""
    rng, told = random.Random(seed), []
    disk.past.clear()
    folder.mkdir()
    for _ in range(3):  # each opening starts a new WAL
        with turnkeep.open(folder / "agent.db", durability=durability) as store:
            agent = Agent(store, folder, rng, lambda *fact: told.append((len(disk.past), fact)))
            for _ in range(10):
                agent.step()
    past = disk.past.copy()
    # The instant just after an acknowledgement is the hardest.
    instants = {*rng.sample(range(len(past)), count // 2), *(at for at, _ in rng.sample(told, count // 2))}
    for instant, files in power_losses(past, instants, rng):
        (found := folder / str(instant)).mkdir()
        for name, data in files.items():
            (found / name).write_bytes(data)
        with turnkeep.open(found / "agent.db") as store:
            assert store._db.query("PRAGMA integrity_check") == [("ok",)]
            acknowledged = [fact for at, fact in told if at <= instant]
            try:
                yield broken_promises(store, acknowledged, survives_power_loss_only=True)
            except turnkeep.NotFound as error:
                yield [f"lost: {error}"]
        shutil.rmtree(found)


def test_full_durability_keeps_what_it_acknowledged_through_a_power_loss(disk, tmp_path):
    runs = [
        losses_of("full", disk, tmp_path / str(run), SEED + run, scaled(20, 50))
        for run in range(scaled(1, 20))
    ]
    audits = [faults for run in runs for faults in run]
    assert len(audits) > 10 and [faults for faults in audits if faults] == []
    figure(f"{len(audits)} power losses")


def test_process_durability_can_lose_the_last_writes_but_never_the_store(disk, tmp_path):
    faults = [
        fault
        for faults in losses_of("process", disk, tmp_path / "run", SEED, scaled(10, 50))
        for fault in faults
    ]
    assert {fault.partition(":")[0] for fault in faults} == {"lost"}
