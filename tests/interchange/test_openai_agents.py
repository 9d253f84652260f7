import asyncio

import pytest

from tests.support.transcripts import ON_ONE_DATABASE, take
from tests.support.turns import texts

pytestmark = ON_ONE_DATABASE

agents = pytest.importorskip("agents")

ITEMS = [
    {"role": "user", "content": "one"},
    {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "a.py"},
    {"role": "assistant", "content": "1"},
    {"role": "user", "content": "two"},
]


def test_the_sdks_own_file_gives_its_items_back(store, tmp_path):
    theirs = agents.SQLiteSession("chat", tmp_path / "agents.db")
    asyncio.run(theirs.add_items(ITEMS))
    theirs.close()
    session = take(store, tmp_path / "agents.db")
    assert (session.id, session.items("openai-responses")) == ("chat", ITEMS)


def test_the_branches_of_an_advanced_session_stay_apart(store, tmp_path):
    from agents.extensions.memory import AdvancedSQLiteSession

    async def record():
        theirs = AdvancedSQLiteSession(session_id="chat", db_path=tmp_path / "agents.db", create_tables=True)
        await theirs.add_items(ITEMS)
        await theirs.create_branch_from_turn(2)
        await theirs.add_items([{"role": "user", "content": "other"}])
        theirs.close()

    asyncio.run(record())
    session = take(store, tmp_path / "agents.db")
    assert texts(session) == ["one", "", "a.py", "1", "two"]
    assert [branch.prompt for branch in session.branches()] == ["two", "other"]
