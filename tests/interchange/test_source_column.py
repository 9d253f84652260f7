"""Where a session came from is shown, and can be filtered on."""

import turnkeep
from tests.support.transcripts import claude_chain, take, write


def test_lists_forks_usage_and_exports_know_the_source(store, tmp_path):
    take(store, write(tmp_path / "s.jsonl", claude_chain("one", "1")))
    with store.create("own", source="my-app") as session:
        session.add_user("hello")
    with store.fork("cc") as fork:
        assert fork.info().source == "claude-code"
    assert [info.id for info in store.sessions(source="my-app")] == ["own"]
    assert store.usage.totals("source")["claude-code"].input_tokens == 10
    assert store.usage.total(source="my-app").requests == 0
    other = store.namespace("other")
    turnkeep.import_sessions(other, write(tmp_path / "e.json", turnkeep.export_session(store, "cc").encode()))
    assert other.read("cc").info().source == "claude-code"
