import json
import signal
import subprocess
import sys

from tests.support.children import child_environment
from tests.support.turns import ask_for_tools, turn


def test_held_calls_are_listed_and_decided(call_cli, target, session):
    session.add_user("go")
    first, second = ask_for_tools(session, "refund", "email")
    for call in (first, second):
        session.hold_tool(call)
    assert [
        one["call"]["key"] for one in json.loads(call_cli("--db", target, "waiting", "--json").stdout)
    ] == [
        first.key,
        second.key,
    ]
    assert "waiting" in call_cli("--db", target, "list", "--status", "waiting").stdout.splitlines()[1]
    assert second.key in call_cli("--db", target, "approve", "s").stderr
    assert call_cli("--db", target, "deny", "s", second.key, "--reason", "No email.").returncode == 0
    assert call_cli("--db", target, "approve", "s", "--by", "desk").returncode == 0
    assert session.next_call().decision.by == "desk" and session.transcript()[-1].text == "No email."
    assert [call_cli("--db", target, "stop", "s").returncode for _ in range(2)] == [0, 1]
    assert session.status == "stopped"


def test_show_follows_a_reply_and_prints_its_text_once(target, session):
    turn(session, "old")
    session.add_user("go")
    command = [sys.executable, "-m", "turnkeep", "--db", target, "show", "s", "--follow", "--last", "1"]
    with subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE, text=True) as child:

        def read_until(text):
            seen = ""
            while text not in seen:
                seen += (letter := child.stdout.read(1))
                assert letter
            return seen

        try:
            shown = read_until("--- running ---")
            with session.reply(session.history("anthropic")) as reply:
                reply.write("Hel\x1b[2Jlo")
                shown += read_until("lo")
            shown += read_until("--- idle ---")
        finally:
            child.send_signal(signal.SIGINT)
    assert child.returncode == 0 and shown.count("Hel") == 1 and "\x1b" not in shown and "old" not in shown
