"""Drives the real CLI, which the SDK bundles, against a loopback model in a network of its own."""

import ctypes
import fcntl
import json
import os
import re
import socket
import struct
from dataclasses import replace
from pathlib import Path

import claude_agent_sdk as sdk
from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions, HookMatcher, ResultMessage

from tests.support.model_server import Call, Failure, ModelServer, Reply
from turnkeep.integrations.claude_agent_sdk import TurnkeepSessionStore
from turnkeep.testing import Outcome

NEW_USER, NEW_NETWORK = 0x10000000, 0x40000000
SET_FLAGS, UP_AND_RUNNING = 0x8914, 0x41
QUIET = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
)
SCHEMA = {"type": "object", "properties": {"answer": {"type": "integer"}}, "required": ["answer"]}


def isolate():
    """Leave this process, which has one thread, with no environment and no network but loopback."""
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(NEW_USER | NEW_NETWORK):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
        Path("/proc/self", name).write_text(text)
    with socket.socket() as probe:
        fcntl.ioctl(probe, SET_FLAGS, struct.pack("16sH14x", b"lo", UP_AND_RUNNING))
    os.environ.clear()


def said(body, folder):
    """Without the folder's name, the time that a subagent took, and its random id."""
    text = json.dumps(body["messages"]).replace(str(folder), "FOLDER")
    return json.loads(re.sub(r"\ba[0-9a-f]{16}\b|duration_ms: \d+", "X", text))


def script_for(stage):
    def script(request):
        try:
            step = stage.ask(said(request.body, stage.folder))
        except (ConnectionError, AssertionError) as error:
            return Failure(400, str(error))
        delegation = {
            "description": "Look",
            "prompt": "Look into it.",
            "subagent_type": "helper",
            "run_in_background": False,
        }
        calls = [
            Call("Agent", delegation, id) if name == "delegate" else Call(f"mcp__shop__{name}", {}, id)
            for id, name in step.calls.items()
        ]
        calls += [
            Call("StructuredOutput", step.output, f"call_{len(request.body['messages'])}_output")
        ] * bool(step.output)
        reply = Reply(step.text, calls, input_tokens=step.input_tokens, output_tokens=step.output_tokens)
        return replace(reply, text=step.text + " and" * 5000, delay=0.02) if step.endless else reply

    return script


def options_for(stage, url, decision):
    def tool(name):
        async def run(arguments):
            return {"content": [{"type": "text", "text": await stage.tool(name)}]}

        return sdk.tool(name, name, {})(run)

    async def ask_first(input, id, context):
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}}

    home = stage.folder / "home"
    home.mkdir(exist_ok=True)
    os.environ.update(HOME=str(home), TMPDIR=str(home), PATH="/usr/bin:/bin")
    names = ("look", "slow", "refund")
    return ClaudeAgentOptions(
        cwd=home,
        env={"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": url, **dict.fromkeys(QUIET, "1")},
        model="claude-sonnet-4-5",
        system_prompt="Be brief.",
        setting_sources=[],
        tools=["Agent"],
        agents={"helper": AgentDefinition("Helps.", "Help.", tools=[])},
        mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=[*map(tool, names)])},
        allowed_tools=["Agent", *(f"mcp__shop__{name}" for name in names)],
        hooks={"PreToolUse": [HookMatcher("mcp__shop__refund", [ask_first])]},
        output_format={"type": "json_schema", "schema": SCHEMA} if stage.is_structured else None,
    )


async def nothing():
    return
    yield


async def drive(store, stage):
    with ModelServer(script_for(stage)) as server:
        asked = stage.folder / "requests"
        is_new = not asked.exists()
        server._replies = 0 if is_new else asked.read_text().count("\n")  # which numbers the replies' ids
        options = options_for(stage, server.url, "allow" if store is None and not stage.prompt else "defer")
        if store is None:
            options = replace(options, **{"session_id" if is_new else "resume": stage.session_id})
            messages = sdk.query(prompt=stage.prompt or nothing(), options=options)
        else:
            messages = TurnkeepSessionStore(store).query(
                stage.session_id, stage.prompt, options, **stage.options
            )
        results = [message async for message in messages if isinstance(message, ResultMessage)]
    assert not server.rejections, server.rejections
    # Only the totals by model hold subagents, and only in a first run are they the run's own: a later run
    # starts from what the transcript says of earlier ones, or from nothing.
    last = results[-1]
    if is_new:
        tokens = [
            sum(one[key] for one in last.model_usage.values()) for key in ("inputTokens", "outputTokens")
        ]
    else:
        tokens = [(last.usage or {}).get(key, 0) for key in ("input_tokens", "output_tokens")]
    return Outcome(last.structured_output if stage.is_structured else last.result, *tokens)


drive.prepare = isolate
