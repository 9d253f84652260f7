import json

import pytest

from tests.support.chatting import ENDLESS, forget_providers, terminal_on
from tests.support.model_server import Call, Failure, Reply
from tests.support.transcripts import claude_line, take, write
from tests.support.turns import texts
from tests.support.waiting import wait_until

UP, CTRL_C, CTRL_U = "\x1b[A", "\x03", "\x15"


def edit(old, new):
    return Call("edit", {"path": "a.txt", "old_string": old, "new_string": new})


def last_body(server):
    return json.dumps(server.requests[-1].body)


def store_session(store, id, directory, prompt):
    with store.create(id, directory=directory) as session:
        session.add_user(prompt)
        with session.reply() as reply:
            reply.write(f"About {prompt}.")


def test_edit_get_killed_mid_tool_continue_switch_provider_and_rewind(target, store, server, project):
    file, read = project / "a.txt", Call("read", {"path": "a.txt"})
    server.script += [
        Reply("Looking.", [read], thinking="Hm."),
        Reply(calls=[edit("one", "1")]),
        Reply("Edited the first."),
        Reply(calls=[edit("two", "2"), Call("shell", {"command": ENDLESS})], thinking="So."),
    ]
    with terminal_on(target, project, "--provider", "anthropic", "--model", "first") as chat:
        chat.see("New session").enter("change one", "-one", "+1", "Allow this? Edit a.txt")
        chat.enter("a", "Edited the first.")
        chat.enter("change two", "Changed a.txt.", "Allow this? Run echo").enter("y")
        wait_until((project / "runs").exists)
        chat.enter("typed meanwhile", "queued: typed meanwhile")
        chat.child.kill(9)
    assert file.read_text() == "1\n2\n"

    server.script += [Reply("It may have run."), Reply("Got the queued one."), Reply("Gemini here.")]
    with terminal_on(target, project, "-c") as chat:
        chat.see("anthropic first", "unknown outcome: Run echo", "1 queued input", "Run it again?")
        chat.enter("n", "Queued and not sent: typed meanwhile").enter("s", "Carry on?")
        chat.enter("y", "It may have run.", "Got the queued one.")
        assert (server.requests[-1].format, server.requests[-1].body["model"]) == ("anthropic", "first")
        assert "may have taken effect" in last_body(server)

        chat.enter("/model gemini second", "Model: gemini second").enter("who are you", "Gemini here.")
        assert "change one" in last_body(server)

        chat.enter("/rewind", "before which prompt?").enter("change two", "Put these files back too?")
        chat.enter("y", "Rewound the conversation and the files")
        assert file.read_text() == "1\ntwo\n"

        server.script += [Reply(calls=[read]), Reply(calls=[edit("two", "II")]), Reply("Carried on.")]
        chat.enter("try again", "Carried on.").leave()
    assert (server.requests[-1].format, server.requests[-1].body["model"]) == ("gemini", "second")
    assert "change two" not in last_body(server)
    assert (file.read_text(), (project / "runs").read_text()) == ("1\nII\n", "ran\n")
    [info] = store.sessions()
    prompts = [message.text for message in store.read(info.id).transcript() if message.is_prompt]
    assert prompts == ["change one", "try again"]


def test_an_imported_claude_code_session_continues_on_the_openai_format(db, local_store, server, project):
    def bash(id):
        return {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": "make"}}

    thinking = {"type": "thinking", "thinking": "Privately.", "signature": "c2ln"}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "3 errors"}
    lines = [
        claude_line("1", None, "user", "Fix the build"),
        claude_line("2", "1", "assistant", [thinking, bash("toolu_1")]),
        claude_line("3", "2", "user", [result]),
        claude_line("4", "3", "assistant", [bash("toolu_2")]),
    ]
    id = take(local_store, write(project.parent / "cc.jsonl", lines)).id
    server.script += [Reply(calls=[Call("read", {"path": "a.txt"})]), Reply("Taken over.")]
    with terminal_on(db, project, "--resume", id, "--base-url", server.base_url("openai-chat")) as chat:
        chat.see("Fix the build", "unknown outcome: Bash", "Carry on?")
        chat.enter("n").enter("go on", "2 lines", "Taken over.").leave()
    assert {request.format for request in server.requests} == {"openai-chat"}
    assert all(text in last_body(server) for text in ("Fix the build", "3 errors", "may have taken effect"))


@pytest.mark.usefixtures("openai_first")
def test_an_unknown_call_runs_again_only_when_the_user_says_so(db, local_store, server, project):
    command = "echo ran >> runs; test -e once || { touch once; kill -9 $PPID; }"
    server.script += [Reply(calls=[Call("shell", {"command": command})]), Reply("Twice, then.")]
    with terminal_on(db, project, "--allow", "shell") as chat:
        chat.see("New session").enter("run it").end()
    with terminal_on(db, project, "-c") as chat:
        chat.see("Run it again?").enter("y", "Twice, then.").leave()
    assert (project / "runs").read_text() == "ran\nran\n"


@pytest.mark.usefixtures("openai_first")
def test_ctrl_c_and_a_kill_keep_the_partial_reply_the_draft_and_the_history(db, local_store, server, project):
    server.script += [Reply("Partial reply, " * 9, hang_after=6), Reply("Second piece, " * 9, hang_after=6)]
    with terminal_on(db, project) as chat:
        chat.see("New session").enter("first prompt", "Partial").press(CTRL_C, "/retry carries on")
        [info] = local_store.sessions()
        stored = local_store.read(info.id)
        assert [message.interrupted for message in stored.transcript()] == [False, True]
        chat.enter("/retry", "Second").press("half a thought")
        wait_until(lambda: stored.preferences.get().draft == "half a thought")
        assert "Partial" in last_body(server)

    server.script += [Reply("Whole."), Reply("Again.")]
    with terminal_on(db, project, "-c") as chat:
        chat.see("Recovered an interrupted reply", "Carry on?").press("nn", "nn")
    with terminal_on(db, project, "-c") as chat:
        chat.see("Carry on?").enter("n", "half a thought")
        chat.enter("", "Whole.").press(UP * 3, "first").enter("", "Again.").leave()
    assert texts(stored)[-4:] == ["half a thought", "Whole.", "first prompt", "Again."]


def test_the_draft_of_a_session_with_no_message_passes_to_the_next(db, local_store, server, project):
    with terminal_on(db, project) as chat:
        chat.see("New session", ">").press("never sent")
        last = wait_until(lambda: local_store.settings.get("chat.last_new_session", directory=project))
        wait_until(lambda: local_store.read(last).preferences.get().draft == "never sent")
    with terminal_on(db, project) as chat:
        chat.see("New session", "never sent").press(CTRL_U).leave()
    assert local_store.sessions() == []


@pytest.mark.usefixtures("openai_first")
def test_the_commands_move_between_sessions_and_change_their_state(db, local_store, server, project):
    for number in range(51):
        store_session(local_store, f"s{number:02}", project, f"topic {number}")
    store_session(local_store, "far", project.parent, "another folder")
    with local_store.resume("s49"), terminal_on(db, project) as chat:
        chat.see("New session").enter("/help", "/resume", "/rewind", "Ctrl-D leaves")
        chat.enter("/nothing", "no command /nothing").enter("/rewind", "no prompt to rewind")
        chat.press("/resume\rtyped ahead", "50 of 50").enter("topic 7", "Resumed s07", "About topic 7.")
        wait_until(lambda: local_store.read("s07").preferences.get().draft == "typed ahead")
        chat.press(CTRL_U)
        chat.enter("/resume s49", "Error:", "s49").enter("/resume none", "Error:")
        chat.enter("/resume far", "Resumed far").enter("/continue", "Resumed s50")

        chat.enter("/goal Ship it", "Goal (active): Ship it").enter("/goal budget 9,000", "of 9,000 tokens")
        server.script += [Reply("The gist."), Reply("From the summary."), Reply("In the fork.")]
        chat.enter("/compact", "Compacted.").enter("next", "From the summary.")
        assert ("The gist." in last_body(server), "About topic" in last_body(server)) == (True, False)
        assert "Ship it" in last_body(server)

        chat.enter("/rewind 9", "from 1 to 2").enter("/rewind 1", "Rewound").enter("/redo", "Brought back")
        chat.enter("/fork", "The original stays as s50", "Resumed").enter("/clear", "Cleared")
        chat.enter("aside", "In the fork.").enter("/new", "New session").leave()
        assert "gist" not in last_body(server)
    fork = local_store.read(local_store.sessions(project, 1)[0].id)
    assert texts(fork) == [*texts(local_store.read("s50")), "aside", "In the fork."]


def test_a_failure_is_explained_and_the_prompt_kept(db, local_store, server, project, monkeypatch):
    forget_providers(monkeypatch)
    server.script += [*[Failure(429, "slow down", {"retry-after-ms": "1"})] * 3, Reply("At last.")]
    with terminal_on(db, project) as chat:
        chat.see("New session").enter("hello", "Error: there is no key", "The prompt is kept")
        chat.enter(f"/model tiny {server.base_url('openai-chat')}", "Model: openai-chat tiny")
        chat.enter("/retry", "answered 429 (slow down)").enter("/retry", "At last.").leave()
    assert texts(local_store.read(local_store.sessions()[0].id)) == ["hello", "At last."]


@pytest.mark.usefixtures("openai_first")
def test_an_approval_that_a_kill_left_open_is_asked_again(db, server, project):
    server.script += [Reply(calls=[Call("write", {"path": "b.txt", "content": "b"})]), Reply("Noted.")]
    with terminal_on(db, project) as chat:
        chat.see("New session").enter("write", "Allow this?")
    with terminal_on(db, project, "-c") as chat:
        chat.see("Carry on?").enter("y", "Allow this? Write b.txt").enter("n", "Noted.").leave()
    assert not (project / "b.txt").exists()
    assert "did not allow" in last_body(server)
