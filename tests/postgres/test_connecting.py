import logging
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import turnkeep
from tests.support.children import run_cli, run_python
from tests.support.postgres import free_port
from tests.support.turns import texts, turn
from tests.support.waiting import wait_until
from turnkeep import InvalidInput, LimitExceeded, StorageError

SECRET = "hunter2"
PASSWORD = f"{SECRET}@/:?%{SECRET}"


@pytest.fixture
def refusal(caplog):
    """Runs a step that must fail, and checks all that could be shown for the password."""
    caplog.set_level(logging.DEBUG)

    def refusal(step, *arguments, **options):
        with pytest.raises(turnkeep.TurnkeepError) as caught:
            step(*arguments, **options)
        shown, error = [caplog.text, *traceback.format_exception(caught.value)], caught.value
        while error:
            shown += [repr(error), repr(vars(error))]
            error = error.__cause__ or error.__context__
        assert SECRET not in "".join(shown) and "\n" not in str(caught.value)
        assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
        return caught.value

    return refusal


@pytest.fixture
def user(admin, cluster, schema):
    """The URL of a role that has a password and no privileges. Its name is the schema's."""
    admin.execute(f"CREATE ROLE {schema} LOGIN PASSWORD '{PASSWORD}'")
    return f"postgresql://{schema}:{quote(PASSWORD, '')}@127.0.0.1:{cluster.port}/postgres?schema={schema}"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:{s}@{s}@127.0.0.1:{port}/db",
        "postgresql://u:1/{s}@127.0.0.1:{port}/db",
        "postgresql://u:{s}/@127.0.0.1:{port}/db",
        "postgresql://u:a/b?{s}@127.0.0.1:{port}/db",
        "postgresql://u:{s}%zz@127.0.0.1:{port}/db",
        "postgresql://u:{s}%00@127.0.0.1:{port}/db",
        "postgresql://u:{s}%ff@127.0.0.1:{port}/db",
        "postgresql://u:{s}\ud800@127.0.0.1:{port}/db",
        "postgresql://u:{s}",
        "postgresql://u:{s}@[::1/db",
        "postgresql://u:{s}@127.0.0.1:{port}/db?colour=red",
        "postgresql://u:{s}@127.0.0.1:{port}/db?schema=a;b",
        "postgresql://u:{s}@127.0.0.1:{port}/db?schema=pg_catalog",
        "postgresql://u:{s}@127.0.0.1:{port}/db?pool_size=0",
        "postgresql+psycopg://u:{s}@127.0.0.1:{port}/db",
        "host=127.0.0.1 password={s}",
    ],
    ids=ascii,
)
def test_a_malformed_url_is_refused_without_being_shown(refusal, cluster, url):
    assert isinstance(refusal(turnkeep.open, url.format(s=SECRET, port=cluster.port)), InvalidInput)


def test_each_way_of_not_getting_in_has_its_own_error(refusal, user, cluster, schema):
    def code(url):
        return refusal(turnkeep.open, url).code

    assert code(user.replace("%40", "")) == "authentication_failed"
    assert code(user.replace("//test_", "//nobody_")) == "authentication_failed"
    assert code(f"postgresql://{schema}@127.0.0.1:{cluster.port}/postgres") == "authentication_failed"
    assert code(f"{user}&password={SECRET}") == "authentication_failed"
    assert code(user.replace(str(cluster.port), str(free_port()))) == "connection_failed"
    assert code(f"{user}&sslmode=sideways") == "connection_failed"
    assert code(f"{user}&connect_timeout=soon") == "connection_failed"
    assert 'database "other" does not exist' in str(
        refusal(turnkeep.open, user.replace("/postgres?", "/other?"))
    )
    assert code(user) == "permission_denied"  # it may not create the schema


def test_a_port_that_never_answers_is_given_up_on(refusal):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"postgresql://u:{SECRET}@127.0.0.1:{mute.getsockname()[1]}/db"
        assert "timeout" in str(refusal(turnkeep.open, url, timeout=1))


def test_the_command_line_says_it_in_one_line(user):
    done = run_cli("--db", user.replace("%40", ""), "list")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "authentication_failed" in done.stderr and SECRET not in done.stderr


def test_the_owner_of_a_schema_needs_no_other_right_and_no_repr_shows_its_password(admin, user, schema):
    admin.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {schema}")
    with turnkeep.open(user) as store, store.create("s") as session:
        turn(session, "hello")
        assert SECRET not in repr([store, session, vars(store), vars(store._db), vars(store._db._pool)])
    assert admin.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone() == (0,)


def test_a_user_can_do_what_it_was_granted_and_no_more(refusal, session, admin, user, schema):
    session.add_user("hello")
    session.close()
    assert refusal(turnkeep.open, user).code == "permission_denied"
    admin.execute(f"GRANT USAGE ON SCHEMA {schema} TO {schema}")
    assert refusal(turnkeep.open, user).code == "permission_denied"
    admin.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {schema}")
    admin.execute(f"ALTER ROLE {schema} SET default_transaction_read_only = on")
    with turnkeep.open(user, read_only=True) as store:
        assert texts(store.read("s")) == ["hello"]
    with turnkeep.open(user) as store:
        assert refusal(store.resume, "s").code == "permission_denied"
        admin.execute(f"ALTER ROLE {schema} RESET default_transaction_read_only")
        assert refusal(store.create).code == "permission_denied"
        admin.execute(f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema}")
        turn(store.resume("s"), "again")
        store.create().add_user("new")


def test_a_password_that_was_changed_meanwhile_is_named_as_the_cause(refusal, admin, user, schema):
    admin.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {schema}")
    with turnkeep.open(user) as store:
        admin.execute(f"ALTER ROLE {schema} PASSWORD 'another'")
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = %s", [schema]
        )
        assert refusal(store.sessions).code == "authentication_failed"
        admin.execute(f"ALTER ROLE {schema} PASSWORD '{PASSWORD}'")
        assert store.sessions() == []


def test_another_programs_schema_is_refused(refusal, admin, target, schema):
    admin.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.orders ()")
    assert refusal(turnkeep.open, target).code == "foreign_database"


def test_a_database_that_cannot_hold_all_text_is_refused(refusal, admin, cluster):
    admin.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    assert "UTF8" in str(refusal(turnkeep.open, cluster.url.removesuffix("postgres") + "latin"))


def test_unusual_server_settings_change_nothing(target):
    settings = {
        "standard_conforming_strings": "off",
        "bytea_output": "escape",
        "default_transaction_isolation": "serializable",
        "synchronous_commit": "off",
    }
    options = quote(" ".join(f"-c {name}={value}" for name, value in settings.items()))
    odd = "it's \\' \\x00 ? %s $1 -- \0 \ud800"
    with turnkeep.open(f"{target}&options={options}") as store:
        store.create(odd, title=odd[:-4]).add_user(odd)
        assert (texts(store.read(odd)), store.sessions()[0].title) == ([odd], odd[:-4])
        assert store._db.write("test", lambda tx: tx.query("SHOW synchronous_commit")) == [("on",)]


def _longest_name(first):
    """One that the server cannot compress."""
    return "".join(chr(first + n * 7919 % 20_000) for n in range(512))


@pytest.mark.parametrize("first", [0x4E00, 0x20000])
def test_the_longest_namespace_takes_the_longest_id(store, first):
    name = _longest_name(first)
    id, tenant = name[::-1], store.namespace(name)
    with tenant.create(id, directory="/work") as session:
        turn(session, "hello")
        fork, child = session.fork(), tenant.create(parent=id)
        child.add_user("child")
    with pytest.raises(turnkeep.InvalidState, match="exists"):
        tenant.create(id)
    store.namespace(name[:-1]).create(id, directory="/work")
    assert texts(tenant.resume(id)) == ["hello", "answer to hello"]
    assert [info.id for info in tenant.sessions(forked_from=id)] == [fork.id]
    assert [info.id for info in tenant.sessions(parent=id)] == [child.id]
    assert {hit.session_id for hit in tenant.search("hello")} <= {id, fork.id} and not store.doctor().problems


def test_a_key_too_long_for_an_index_is_refused_as_such(store):
    name = _longest_name(0x20000)
    session = store.namespace(name).create(directory="/work")
    with pytest.raises(LimitExceeded, match="shorter"):
        session.entries.put("notes", name[::-1], 1)
    assert session.entries.names() == []


def test_many_threads_share_a_small_pool(target, admin):
    with turnkeep.open(f"{target}&pool_size=2&application_name=small", timeout=20) as store:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda number: turn(store.create(), f"prompt {number}"), range(16)))
        assert len(store.sessions()) == 16
        count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'small'"
        assert admin.execute(count).fetchone()[0] <= 2
    wait_until(lambda: admin.execute(count).fetchone() == (0,))
    assert admin.execute("SELECT count(*) FROM receipts").fetchone() == (0,)


def test_a_store_left_open_exits_quietly_and_still_serves_exit_handlers(store, target):
    done = run_python(
        """
        import atexit, sys
        atexit.register(lambda: session.add_user("last words"))  # the first registered runs last
        import turnkeep
        session = turnkeep.open(sys.argv[1]).create("s")
        """,
        target,
    )
    assert (done.returncode, done.stderr, texts(store.read("s"))) == (0, "", ["last words"])


def test_a_second_migrator_waits_says_so_and_applies_nothing_twice(target):
    first, second, waiting = [], [], threading.Event()

    def follow(step):
        second.append(step.phase)
        if step.phase == "waiting_for_lock":
            waiting.set()

    other = threading.Thread(target=lambda: turnkeep.open(target, timeout=20, progress=follow).close())

    def lead(step):
        first.append(step.phase)
        if step.phase == "committing":
            with pytest.raises(StorageError) as caught:
                turnkeep.open(target, timeout=0.05)
            assert caught.value.code == "lock_timeout"
            other.start()
            assert waiting.wait(20)

    turnkeep.open(target, progress=lead).close()
    other.join()
    assert list(dict.fromkeys(first)) == ["checking", "migrating", "committing", "ready"]
    assert second == ["checking", "waiting_for_lock", "ready"]


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_migration_whose_commit_is_cut_off_is_applied_once(proxy, proxied, cut):
    proxy.cuts = [cut]
    with turnkeep.open(proxied) as store:
        assert proxy.cuts == [] and store.sessions() == []
