import json

import turnkeep
from tests.support.repositories import make_repository
from tests.support.spending import spend


def test_usage_prints_totals_as_a_table_and_as_json(call_cli, target, store, session):
    session.add_user("go")
    spend(session, 1200, "big\x1b[31m")
    spend(session.fork(input="more"), 5, "small")
    rows = [line.split() for line in call_cli("--db", target, "usage", "--by", "model").stdout.splitlines()]
    assert [row[:4] for row in rows] == [
        ["MODEL", "REQUESTS", "FAILED", "INPUT"],
        ["big", "1", "0", "1,200"],
        ["small", "1", "0", "5"],
        ["total", "2", "0", "1,205"],
    ]
    [total] = json.loads(call_cli("--db", target, "usage", "s", "--by", "session", "--json").stdout)
    assert (total["session"], total["total_tokens"]) == ("s", 1200)
    assert json.loads(call_cli("--db", target, "usage", "--until", "2001-01-01", "--json").stdout) == []


def test_list_hints_at_a_moved_folder_and_relink_follows_it(call_cli, tmp_path):
    db, old, new = tmp_path / "agent.db", make_repository(tmp_path / "shop"), tmp_path / "moved"
    with turnkeep.open(db) as store:
        store.create("s", directory=old).add_user("hello")
    old.rename(new)
    assert f"turnkeep relink {old} {new}" in call_cli("--db", db, "list", cwd=new).stderr
    assert call_cli("--db", db, "relink", old, cwd=new).stdout == f"Relinked 1 session to {new}.\n"
    assert "hello" in call_cli("--db", db, "list", cwd=new).stdout
    again = call_cli("--db", db, "relink", old, cwd=new)
    assert (again.returncode, again.stderr.count("\n")) == (1, 1)
