import threading

import pytest

import turnkeep
from tests.support.turns import turn
from turnkeep.testing import Fault, inject


def test_a_projects_setting_hides_the_users(store, tmp_path):
    settings, rules = store.settings, {"allow": ["git status"]}
    settings.set("rules", {"allow": []})
    settings.set("rules", rules, directory=tmp_path)
    assert settings.get("rules", directory=tmp_path, type=dict[str, list[str]]) == rules
    assert settings.get("rules", directory=tmp_path / "other") == settings.get("rules") == {"allow": []}
    assert settings.all(directory=tmp_path) == {"rules": rules}
    assert store.namespace("other").settings.get("rules", "unset") == "unset"
    settings.set("rules", False, directory=tmp_path)
    assert settings.get("rules", directory=tmp_path) is False
    settings.set("rules", None, directory=tmp_path)
    assert settings.get("rules", directory=tmp_path) == {"allow": []}


def test_each_project_keeps_its_newest_hundred_prompts(open_store, tmp_path):
    prompts = open_store(durability="process").prompts
    prompts.add("elsewhere", directory=tmp_path)
    for number in range(103):
        prompts.add(str(number))
    assert [past.text for past in prompts.recent()] == [str(number) for number in range(102, 2, -1)]
    prompts.clear()
    assert (prompts.recent(), len(prompts.recent(directory=tmp_path))) == ([], 1)


def test_prompt_history_keeps_attachments_and_drops_blanks_and_repeats(store):
    image = turnkeep.File("image/png", b"\x89PNG", name="shot.png")
    for text, attachments in (("a", []), ("a", []), (" ", []), ("a", [image])):
        store.prompts.add(text, attachments)
    assert [(past.text, past.attachments) for past in store.prompts.recent(5)] == [("a", [image]), ("a", [])]
    with pytest.raises(turnkeep.InvalidInput):
        store.prompts.add("a", ["shot.png"])


def test_the_version_moves_with_the_list_and_only_with_it(open_store, store, session):
    changes = open_store(read_only=True).changes
    seen = [changes.version()]
    for change in (
        lambda: turn(session, "one"),
        lambda: turn(session, "two"),
        lambda: session.update(title="New"),
        session.fork,
        lambda: store.control("s").update(archived=True),
    ):
        change()
        assert changes.version() not in seen
        seen.append(changes.version())
    session.grants.allow_host("a.com")
    store.namespace("other").create(title="Theirs", pinned=True).add_user("hi")
    assert changes.wait(seen[-1], timeout=0) == seen[-1]


def test_waiting_ends_when_another_connection_writes(open_store, session):
    changes = open_store().changes
    version = changes.version()
    writer = threading.Timer(0.05, session.add_user, ["hi"])
    writer.start()
    assert changes.wait(version, timeout=30) != version
    writer.join()


def test_state_adds_no_read_to_a_clean_resume_and_no_statement_to_an_append(store, monkeypatch):
    for id in ("bare", "full"):
        with store.create(id) as session:
            turn(session, "hi")
    with store.resume("full") as session:
        session.update(summary="s", metadata={"k": 1})
        session.goal.set("ship")
        session.grants.allow_all()
        session.inputs.cancel(session.inputs.admit("x").id)
    reads, query, statements = [], store._db.query, []
    monkeypatch.setattr(store._db, "query", lambda sql, *params: reads.append(sql) or query(sql, *params))
    for id in ("bare", "full"):
        with store.resume(id) as session, inject(counter := Fault("db.append.statement", skip=1000)):
            session.add_user("more")
        statements.append(counter.seen)
    assert statements[0] == statements[1] > 0
    assert not [sql for sql in reads if "records" in sql or "usage" in sql or "marks" in sql]


def test_redaction_reaches_all_state_and_leaves_it_usable(store, session):
    secret = "sk-live-4242424242"
    text = f"use {secret} here"
    session.update(title=text, summary=text, metadata={"note": text})
    session.inputs.admit(text, "i")
    session.inputs.cancel(session.inputs.admit(text).id, text)
    session.preferences.set_draft(text)
    session.preferences.flush()
    session.todos.set([text])
    session.goal.set(text)
    session.entries.put("n", "k", {"value": text})
    session.project.capture(buffers={".env": text})
    session.project.snapshot()
    store.settings.set("k", text)
    store.prompts.add(text)
    with store.workflows.run("r", text) as run:
        run.step("echo", str, text)
        assert session.goal.get().objective == session.todos.get()[0].content == text
        run.step("redact", lambda _: bool(store.redact(secret)), text)
    session.goal.pause()

    with store.workflows.run("r", text) as run:
        replayed = run.step("echo", pytest.fail, text)
    found = [
        *(session.info(), session.inputs.pending(), session.inputs.settled(), session.preferences.get()),
        *(session.todos.get(), session.goal.get(), session.entries.items("n"), session.project.snapshot()),
        *(store.settings.all(), store.prompts.recent(), session.remind(), session.inputs.promote("i")),
        *(replayed, store.workflows.get("r")),
    ]
    assert [each for each in found if secret in repr(each) or "use " not in repr(each)] == []


def test_a_folder_that_moves_up_is_relinked_once(store, tmp_path):
    nested = [tmp_path.joinpath(*["a"] * depth) for depth in range(8)]
    for depth in range(7, 0, -1):
        store.create(str(depth), directory=nested[depth]).close()
    assert store.relink(nested[1], nested[0]) == 7
    assert [store.read(str(depth)).info().directory for depth in range(1, 8)] == list(map(str, nested[:7]))
