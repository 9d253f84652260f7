"""Missing, wrong and changing keys, and tenants that have their own."""

import logging
import os
import traceback

import pytest

import turnkeep
from tests.support.children import run_cli, run_python
from tests.support.encryption import KEY, OTHER_KEY, in_base64, rows_of
from tests.support.turns import texts, turn
from turnkeep import InvalidInput, InvalidState, StorageError, TurnkeepError
from turnkeep.storage import migrate
from turnkeep.testing import Fault, environment, inject

pytestmark = pytest.mark.own_keys
KEYS = {"acme": KEY, "globex": OTHER_KEY}


def fill(store):
    with store.create("s", metadata={"user": "ann"}) as session:
        turn(session, "hello", "hi")
    store.settings.set("theme", "dark")


def assert_whole(store):
    assert texts(store.read("s")) == ["hello", "hi"] and store.settings.get("theme") == "dark"


def refusal(attempt, kind=StorageError):
    with pytest.raises(kind) as caught:
        attempt()
    shown = "".join(traceback.format_exception(caught.value)) + repr(caught.value)
    assert caught.value.code == "wrong_key" and not holds_a_key(shown)
    return str(caught.value)


def holds_a_key(text):
    return any(form in text for key in KEYS.values() for form in (repr(key)[2:20], key.hex(), in_base64(key)))


def with_key(key):
    return {"TURNKEEP_KEY": in_base64(key)}


@pytest.mark.parametrize("namespace", ["", "acme"])
def test_a_missing_or_wrong_key_is_refused_at_once_and_changes_nothing(open_store, namespace):
    fill(store := open_store(key=KEY, namespace=namespace))
    before = rows_of(store)
    for opened_as in {"", namespace}:
        assert "no key was given" in refusal(lambda name=opened_as: open_store(namespace=name))
        assert "not the key" in refusal(lambda name=opened_as: open_store(key=OTHER_KEY, namespace=name))
    assert rows_of(store) == before
    assert_whole(open_store(key=KEY).namespace(namespace))


def test_an_empty_store_keeps_its_first_key(open_store):
    open_store(key=KEY).close()
    refusal(open_store)
    refusal(lambda: open_store(key=OTHER_KEY))


@pytest.mark.parametrize("key", [KEY[:16], b"", KEY + b"\n", in_base64(KEY), 7])
def test_what_is_no_key_is_refused_before_a_file_is_made(tmp_path, key):
    assert "32 bytes" in refusal(lambda: turnkeep.open(tmp_path / "db", key=key), InvalidInput)
    assert not (tmp_path / "db").exists()
    with turnkeep.open(":memory:", key=lambda _: key) as store:
        refusal(store.create, InvalidInput)


def test_a_key_never_passes_for_protection_of_a_plain_store(store, open_store):
    fill(store)
    assert "turnkeep copy" in refusal(lambda: open_store(key=KEY))
    assert_whole(open_store())
    with pytest.raises(InvalidState, match="not encrypted"):
        store.rekey(KEY)


def test_a_handle_with_no_key_cannot_write_to_a_store_that_was_encrypted_since(store, open_store):
    fill(encrypted := open_store(key=KEY))
    before = rows_of(encrypted)
    for attempt in (store.create, store.sessions, lambda: store.resume("s"), lambda: store.prompts.add("x")):
        refusal(attempt)
    assert rows_of(encrypted) == before


@pytest.mark.parametrize("keys", [{"acme": KEY}, {"acme": KEY, "globex": KEY}], ids=["missing", "wrong"])
def test_every_way_into_a_tenant_needs_its_key(open_store, tmp_path, keys):
    owner = open_store(key=KEYS.__getitem__)
    for name in KEYS:
        fill(owner.namespace(name))
    before, store = rows_of(owner), open_store(key=keys.__getitem__)
    locked = store.namespace("globex")
    for attempt in (
        locked.sessions,
        locked.create,
        locked.usage.total,
        locked.settings.all,
        locked.prompts.recent,
        lambda: locked.resume("s"),
        lambda: locked.resume("new", create=True),
        lambda: locked.read("s"),
        lambda: locked.control("s"),
        lambda: locked.fork("s"),
        lambda: locked.log("s", "adapter").get("x"),
        lambda: locked.log("s", "adapter").write(entries={"x": 1}),
        lambda: locked.find_entries("adapter"),
        lambda: locked.search("hello"),
        lambda: locked.settings.set("theme", None),
        lambda: locked.relink("/a", "/b"),
        lambda: locked.redact("hello"),
        lambda: locked.delete("s", permanently=True),
        lambda: locked.prune(max_bytes=0),
        lambda: locked.doctor(repair=True),
        lambda: locked.rekey(os.urandom(32)),
        lambda: store.rekey(os.urandom(32)),
        lambda: store.salvage(tmp_path / "salvaged"),
    ):
        refusal(attempt)
    assert rows_of(owner) == before and not (tmp_path / "salvaged").exists()

    assert_whole(store.namespace("acme"))
    [problem] = store.doctor(repair=True).problems
    assert "'globex' needs its key" in problem.message and not problem.is_error and not problem.remedy


def test_a_key_service_that_fails_is_named_and_asked_again(open_store):
    answers = [ConnectionError("down"), KEY, KEY]

    def service(namespace):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    store = open_store(key=service)
    assert "ConnectionError" in refusal(store.create)
    fill(store)
    assert_whole(store)


def test_handles_agree_on_a_data_key_though_a_first_write_fails(open_store):
    one, other = open_store(key=KEYS.get, namespace="acme"), open_store(key=KEYS.get, namespace="acme")
    settings = one.settings
    assert settings.all() == {}
    with inject(Fault("db.key.commit")), pytest.raises(StorageError):
        one.create("s")
    fill(other)
    assert settings.all() == {"theme": "dark"}
    assert_whole(one)


def test_no_key_is_in_a_log_or_a_repr(open_store, caplog):
    with caplog.at_level(logging.DEBUG):
        fill(store := open_store(key=KEY))
        store.rekey(OTHER_KEY)
    things = (store, store._scope, store._db.settings, vars(store._scope.codec), store.read("s"))
    assert not holds_a_key(caplog.text + repr(things))


def test_a_lost_or_damaged_data_key_is_damage_and_is_never_replaced(open_store):
    fill(store := open_store(key=KEY))
    for sql in ("UPDATE data_keys SET wrapped = substr(wrapped, 1, 40)", "DELETE FROM data_keys"):
        store._db.write("test", lambda tx, sql=sql: tx.run(sql))
        with pytest.raises(StorageError) as caught:
            open_store(key=KEY)
        assert caught.value.code == "corrupt"
    assert store._db.query("SELECT * FROM data_keys") == []


def test_the_release_of_format_1_is_shut_out(open_store, monkeypatch):
    open_store(key=KEY)
    first = {dialect: migrate.known_migrations(dialect)[:1] for dialect in ("sqlite", "postgresql")}
    monkeypatch.setattr(migrate, "known_migrations", first.get)
    with pytest.raises(StorageError) as caught:
        open_store(read_only=True)
    assert caught.value.code == "schema_too_new"


def test_a_change_of_key_rewrites_only_the_data_keys(open_store):
    store, elsewhere = open_store(key=KEY), open_store(key=KEY)
    for name in ("", "acme"):
        fill(store.namespace(name))
    live, before = elsewhere.resume("s"), rows_of(store, "entries", "records")
    assert store.rekey(OTHER_KEY) == 2 and store.rekey(OTHER_KEY) == 0
    assert rows_of(store, "entries", "records") == before
    refusal(lambda: open_store(key=KEY))
    fill(store.namespace("new"))
    for name in ("", "acme", "new"):
        assert_whole(open_store(key=OTHER_KEY, namespace=name))

    turn(live, "a writer carries on")
    refusal(elsewhere.namespace("newer").create)  # it would be wrapped by the old key


def test_one_tenant_changes_its_key(open_store):
    store = open_store(key=KEY)
    for name in KEYS:
        fill(store.namespace(name))
    assert store.namespace("globex").rekey(OTHER_KEY) == 1
    for name in KEYS:
        assert_whole(store.namespace(name))
        assert_whole(open_store(key=KEYS.get, namespace=name))
    refusal(lambda: open_store(key=KEY, namespace="globex"))


def test_a_kill_at_each_step_of_a_change_of_key_leaves_one_key_and_it_can_be_run_again(target):
    with turnkeep.open(target, key=KEY) as store:
        for name in KEYS:
            fill(store.namespace(name))
    old, new = KEY, OTHER_KEY
    for step in range(20):
        keys = with_key(old) | {"TURNKEEP_NEW_KEY": in_base64(new)}
        run = run_cli(
            "--db", target, "rekey", env=keys | environment(Fault("db.*", skip=step, action="kill"))
        )
        try:
            survivor = turnkeep.open(target, key=old)
        except TurnkeepError:
            survivor = turnkeep.open(target, key=new)
        with survivor:
            for name in KEYS:
                assert_whole(survivor.namespace(name))
            survivor.rekey(new)
        if run.returncode == 0:
            break
        old, new = new, old
    assert step >= 3 and "3 namespaces" in run.stdout
    assert "0 namespaces" in run_cli("--db", target, "rekey", env=keys).stdout


def test_a_backup_needs_no_key_and_is_unreadable_for_a_tenant_whose_key_is_destroyed(
    open_store, target, tmp_path
):
    store = open_store(key=KEYS.get)
    store.namespace("acme").create("gone").close()
    store.namespace("acme").delete("gone", permanently=True)  # the logs' numbers now have a gap
    for name in KEYS:
        fill(store.namespace(name))
    assert "2 sessions" in run_cli("--db", target, "backup", tmp_path / "all").stdout
    store.namespace("globex").backup(tmp_path / "globex")

    refusal(lambda: turnkeep.open(tmp_path / "all"))
    with turnkeep.open(tmp_path / "all", key={"acme": KEY}.get) as restored:
        assert_whole(restored.namespace("acme"))
        refusal(restored.namespace("globex").sessions)
    with turnkeep.open(tmp_path / "globex", key=OTHER_KEY, namespace="globex") as restored:
        assert_whole(restored)
        assert restored.doctor().problems == [] and len(rows_of(restored)["data_keys"]) == 1


def test_the_command_line_takes_the_key_from_the_environment(tmp_path):
    with turnkeep.open(path := tmp_path / "db", key=KEY) as store:
        fill(store)
    as_saved = {"TURNKEEP_KEY": f" {in_base64(KEY)}\r\n"}
    assert "hello" in run_cli("--db", path, "list", "--all", env=as_saved).stdout
    assert "0 errors, 0 warnings" in run_cli("--db", path, "doctor", env=with_key(KEY)).stdout
    before = path.read_bytes()
    for env in ({}, with_key(OTHER_KEY), {"TURNKEEP_KEY": ""}, {"TURNKEEP_KEY": in_base64(KEY)[:-8]}):
        run = run_cli("--db", path, "doctor", "--repair", env=env)
        assert run.returncode == 1 and "[wrong_key]" in run.stderr and in_base64(KEY)[:20] not in run.stderr
    assert path.read_bytes() == before and not (tmp_path / "db.salvaged").exists()


def test_a_plain_store_never_loads_the_cipher():
    code = "import sys, turnkeep; turnkeep.open(':memory:').create().add_user('x'); print(*sys.modules)"
    loaded = run_python(code).stdout.split()
    assert "turnkeep" in loaded and not {"cryptography", "genai_prices", "opentelemetry"} & set(loaded)
