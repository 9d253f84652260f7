"""A small ACP agent for the proxy to wrap: `python acp_agent.py FOLDER [load] [resume] [delete] [fork] ...`.

It logs each line that it gets to FOLDER/received. With no `load` or `resume` it remembers nothing, and
numbers its sessions from 1 at every start.
"""

import json
import sys
import uuid
from pathlib import Path

FOLDER, ABILITIES = Path(sys.argv[1]), sys.argv[2:]
opened = 0


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        sys.exit()
    with (FOLDER / "received").open("a") as log:
        log.write(line)
    return json.loads(line)


def update(session, kind, /, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def say(session, text, kind="agent_message_chunk"):
    update(session, kind, content={"type": "text", "text": text})


def ask(method, **params):
    send(id=0, method=method, params=params)
    return receive()["result"]


def prompt(session, text):
    say(session, text, "user_message_chunk")
    if text == "crash":
        sys.exit(3)
    if text == "work":
        say(session, "Hm.", "agent_thought_chunk")
        update(session, "tool_call", toolCallId="t1", title="Test", kind="execute")
        option = {"optionId": "ok", "name": "OK", "kind": "allow_once"}
        ask("session/request_permission", sessionId=session, toolCall={"toolCallId": "t1"}, options=[option])
        terminal = [{"type": "terminal", "terminalId": "term"}]
        update(session, "tool_call_update", toolCallId="t1", title="Run the tests", content=terminal)
        ask("terminal/output", sessionId=session, terminalId="term")
        update(session, "tool_call_update", toolCallId="t1", status="completed")
        update(session, "plan", entries=[{"content": "Ship", "priority": "high", "status": "pending"}])
        update(session, "session_info_update", title="Testing")
    if text == "hang":
        update(session, "tool_call", toolCallId="t1", title="Deploy", status="in_progress")
        say(session, "Half a")
        receive()
        return {"stopReason": "cancelled"}
    say(session, "You said ")
    say(session, text)
    if (memory := FOLDER / session).exists():
        memory.write_text(memory.read_text() + text + "\n")
    return {"stopReason": "end_turn"}


def answer(method, params):
    global opened
    session = params.get("sessionId")
    if method == "initialize":
        verbs = {verb: {} for verb in ("resume", "delete", "fork") if verb in ABILITIES}
        return {
            "protocolVersion": 2 if "v2" in ABILITIES else 1,
            "agentInfo": {"name": "other" if "other" in ABILITIES else "echo", "version": "1"},
            "agentCapabilities": {"loadSession": "load" in ABILITIES, "sessionCapabilities": verbs},
        }
    if "locked" in ABILITIES:
        return -32000
    if method in ("session/new", "session/fork"):
        opened += 1
        remembers = {"load", "resume"} & set(ABILITIES)
        session = uuid.uuid4().hex if remembers else f"s{opened}"
        if remembers:
            (FOLDER / session).touch()
        update(session, "available_commands_update", availableCommands=[])
        return {"sessionId": session}
    if method in ("session/load", "session/resume", "session/delete"):
        if not (FOLDER / session).exists():
            return -32002
        for text in (FOLDER / session).read_text().splitlines() if method == "session/load" else ():
            say(session, text, "user_message_chunk")
            say(session, f"You said {text}")
        return {}
    if method == "session/prompt":
        return prompt(session, params["prompt"][-1]["text"])
    return {"echo": params}


while True:
    request = receive()
    if "id" in request and "method" in request:
        result = answer(request["method"], request.get("params") or {})
        if isinstance(result, int):
            send(id=request["id"], error={"code": result, "message": "no"})
        else:
            send(id=request["id"], result=result)
