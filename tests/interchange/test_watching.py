"""`turnkeep import --watch`."""

import subprocess
import sys

import turnkeep
from tests.support.transcripts import claude_chain, write
from turnkeep.interchange import watching


def test_only_what_changed_is_read_and_a_busy_session_is_tried_again(store, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_RETRY", 0)
    folder = tmp_path / "watched"
    path = write(folder / "a/s.jsonl", claude_chain("one"))
    watcher = watching.Watcher(store, [str(folder)])
    assert watcher.take(watcher.changed()).imported == ["cc"]
    assert watcher.changed() == []
    other = write(folder / "b/new/chat.json", [{"role": "user", "content": "Hi"}])
    assert [file.path for file in watcher.changed()] == [str(other)]
    with store.resume("cc"):
        write(path, claude_chain("one", "1"))
        assert watcher.take(watcher.changed()).imported == []
    assert watcher.take(watcher.changed()).imported == ["cc"]
    assert watcher.changed() == []


def test_the_command_finds_a_tool_that_was_installed_later_and_stops_cleanly(tmp_path):
    command = [sys.executable, "-m", "turnkeep", "--db", tmp_path / "s.db", "import", "--watch"]
    with subprocess.Popen(command, env={"HOME": str(tmp_path)}, stdout=-1, stderr=-1, text=True) as process:
        try:
            assert "Watching" in process.stderr.readline()
            for texts in (["one"], ["one", "kumquat"]):
                write(tmp_path / "s.jsonl", claude_chain(*texts))
                (folder := tmp_path / ".claude/projects/-p").mkdir(parents=True, exist_ok=True)
                (tmp_path / "s.jsonl").rename(folder / "s.jsonl")
                assert "1 imported" in process.stdout.readline()
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    with turnkeep.open(tmp_path / "s.db", read_only=True) as store:
        assert store.search("kumquat")
