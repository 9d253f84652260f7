"""Real transcripts, checked against counts made here with no help from the importers."""

import json
import re
import sqlite3
from collections import Counter

import pytest
import zstandard

import turnkeep
from tests.support.checker import violations
from tests.support.transcripts import whole_log
from turnkeep.providers import FORMATS

# What Claude Code and Codex put in the user's role that no person typed.
NOT_TYPED = re.compile(
    r"\[Request interrupted|# AGENTS.md|<(command-name|local-command|bash-|ide_|task-notification"
    r"|environment_context|user_instructions|turn_aborted|user_shell_command|session_context)"
)


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line.strip()]


def count_claude_code(path):
    counts, usage = Counter(), {}
    for record in {record["uuid"]: record for record in lines_of(path) if "uuid" in record}.values():
        message = record.get("message", {})
        content = message.get("content") or record.get("attachment", {}).get("prompt") or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        kinds = [block["type"] for block in blocks]
        counts.update(calls=kinds.count("tool_use"), results=kinds.count("tool_result"))
        if record["type"] == "assistant":
            usage[message["id"]] = message["usage"]
        elif "tool_result" not in kinds and not record.get("isMeta") and not record.get("isCompactSummary"):
            counts["prompts"] += any(not NOT_TYPED.match(block.get("text", "")) for block in blocks)
    counts["tokens"] = sum(
        n or 0 for one in usage.values() for key, n in one.items() if key.endswith("_tokens")
    )
    return counts


def count_codex(path):
    counts, totals, session = Counter(), {}, None
    previous = {}
    for record in lines_of(path):
        item = record.get("payload", record)
        kind = item.get("type", "")
        if record.get("type") == "session_meta" and previous.get("type") != "session_meta":
            session = item["id"]
        counts.update(calls=kind.endswith("_call"), results=kind.endswith("_call_output"))
        if item.get("role") == "user":
            counts["prompts"] += not NOT_TYPED.match(item["content"][0].get("text", ""))
        if kind == "token_count" and item["info"]:
            totals[session] = item["info"]["total_token_usage"]["total_tokens"]
        previous = record
    counts["tokens"] = sum(totals.values())
    return counts


def count_pi(path):
    counts = Counter()
    for message in (record["message"] for record in lines_of(path) if record["type"] == "message"):
        counts.update(prompts=message["role"] == "user", results=message["role"] == "toolResult")
        counts["calls"] += sum(block["type"] == "toolCall" for block in message.get("content", []))
        counts["tokens"] += sum(
            message.get("usage", {}).get(k, 0) for k in ("input", "output", "cacheRead", "cacheWrite")
        )
    return counts


def count_gemini_cli(path):
    records = lines_of(path) if path.suffix == ".jsonl" else json.loads(path.read_bytes())["messages"]
    counts = Counter()
    for message in {record["id"]: record for record in records if "id" in record}.values():
        calls = message.get("toolCalls", [])
        counts.update(calls=len(calls), results=sum(bool(call.get("result")) for call in calls))
        counts["prompts"] += message["type"] == "user" and "functionResponse" not in str(message["content"])
        counts["tokens"] += (message.get("tokens") or {}).get("total", 0)
    return counts


def count_opencode(path):
    if path.suffix == ".db":
        database = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
        messages = [
            (
                json.loads(data),
                [
                    json.loads(p)
                    for (p,) in database.execute("SELECT data FROM part WHERE message_id = ?", (id,))
                ],
            )
            for id, data in database.execute("SELECT id, data FROM message").fetchall()
        ]
        database.close()
    else:
        messages = [(one["info"], one["parts"]) for one in json.loads(path.read_bytes())["messages"]]
    counts = Counter()
    for info, parts in messages:
        states = [part["state"]["status"] for part in parts if part["type"] == "tool"]
        counts.update(calls=len(states), results=sum(state in ("completed", "error") for state in states))
        if info["role"] == "user":
            counts["prompts"] += any(part["type"] == "text" and not part.get("synthetic") for part in parts)
        elif tokens := info.get("tokens"):
            counts["tokens"] += tokens.get("total") or tokens.get("input", 0) + tokens.get("output", 0) + sum(
                tokens.get("cache", {}).values()
            )
    return counts


def count_atif(path):
    counts = Counter()
    for step in json.loads(path.read_bytes())["steps"]:
        calls, metrics = step.get("tool_calls", []), step.get("metrics", {})
        results = step.get("observation", {}).get("results", []) if calls else []
        counts.update(prompts=step["source"] == "user", calls=len(calls), results=len(results))
        counts["tokens"] += metrics.get("prompt_tokens", 0) + metrics.get("completion_tokens", 0)
    return counts


def count_openai_chat(path):
    data = json.loads(path.read_bytes())
    messages = (
        data["history"] if isinstance(data, dict) else [m for one in data for m in one.get("traj", [one])]
    )
    return Counter(
        prompts=sum(message["role"] == "user" and not message.get("is_demo") for message in messages),
        calls=sum(len(message.get("tool_calls") or []) for message in messages),
        results=sum(message["role"] == "tool" for message in messages),
    )


def count_zed(path):
    database = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
    counts = Counter()
    for (data,) in database.execute("SELECT data FROM threads").fetchall():
        text = zstandard.ZstdDecompressor().decompressobj().decompress(data).decode()
        counts.update(
            prompts=text.count('"User"'), calls=text.count('"ToolUse"'), results=text.count('"tool_use_id"')
        )
    database.close()
    return counts


def count_stored(store, ids):
    counts = Counter()
    for id in ids:
        for entry in whole_log(store, id):
            message = getattr(entry, "summary", entry)
            if isinstance(message, turnkeep.Message):
                results = sum(isinstance(part, turnkeep.ToolResult) for part in message.parts)
                counts.update(prompts=message.is_prompt, calls=len(message.tool_calls), results=results)
                counts["tokens"] += message.usage.total_tokens if message.usage else 0
    return counts


def some_of(report, runs):
    """Every session, but of tau-bench's 200 runs, which are all alike, only the first."""
    return [id for file in report.files for id in file.imported[: runs if file.format == "chat" else None]]


@pytest.fixture(scope="module")
def imported(corpus):
    folders = [path for path in corpus.iterdir() if path.is_dir() and path.name != "LICENSES"]
    with turnkeep.open(":memory:") as store:
        yield store, turnkeep.import_sessions(store, folders)


def test_every_file_imports_or_is_reported_as_empty(imported):
    _, report = imported
    for file in report.files:
        assert file.imported or re.search("is empty|describes a subagent", file.skipped[0]), file


@pytest.mark.parametrize("format", FORMATS)
def test_every_session_is_accepted_by_every_provider(imported, format):
    store, report = imported
    for id in some_of(report, 25):
        assert violations(store.read(id).history(format).request, format) == [], id


def test_counts_agree_with_an_independent_count(imported, corpus):
    store, report = imported
    differences = {}
    for file in report.files:
        if file.imported:
            counter = globals()["count_" + file.path.relative_to(corpus).parts[0].replace("-", "_")]
            expected, found = +counter(file.path), +count_stored(store, file.imported)
            if expected != found:
                differences[str(file.path.relative_to(corpus))] = dict(expected), dict(found)
    assert differences == {}


def test_the_long_pi_sessions_hold_24_unknown_calls(imported):
    store, report = imported
    ids = [id for file in report.files if file.path.parent.name == "pi-mono" for id in file.imported]
    statuses = Counter(
        call.status for id in ids for m in store.read(id).transcript() for call in m.tool_calls
    )
    assert statuses == {"finished": 821, "unknown": 24}


def test_usage_agrees_with_the_messages(imported):
    store, report = imported
    surplus = {}
    for file in report.files:
        found = count_stored(store, file.imported)
        totals = [store.read(id).usage.total() for id in file.imported]
        assert sum(total.tool_calls for total in totals) == found["calls"], file.path
        if more := sum(total.total_tokens for total in totals) - found["tokens"]:
            surplus[file.path.parent.name] = more
    assert surplus == {
        # A fork repeats its parent's requests.
        "1-6_checkpoint-rewind": -58464,
        "fork-conversation": -60561,
        # These give a total for the session, and none for its messages.
        "swe-agent": 123981,
        "ctx": 20,
    }


def test_claude_code_made_one_request_for_each_reply_id(imported):
    store, report = imported
    [file] = (file for file in report.files if file.path.name == "large-conversation.jsonl")
    replies = {line["message"]["id"] for line in lines_of(file.path) if line["type"] == "assistant"}
    assert store.read(file.imported[0]).usage.total().requests == len(replies)


def test_every_session_survives_every_export(imported, tmp_path):
    store, report = imported
    ids = some_of(report, 3)
    with turnkeep.open(":memory:") as copy:
        for id in (id for id in ids if not store.read(id).info().parent):
            calls = sum(len(message.tool_calls) for message in store.read(id).transcript())
            for format in ("json", "atif", "zed"):
                text = turnkeep.export_session(store, id, format)
                (tmp_path / "export").write_text(text)
                space = copy.namespace(f"{format} {id}")
                outcome = turnkeep.import_sessions(space, tmp_path / "export")
                assert not outcome.damaged, (id, format)
                again = space.read(outcome.imported[0])
                assert sum(len(message.tool_calls) for message in again.transcript()) == calls, (id, format)
                assert format != "json" or turnkeep.export_session(space, id) == text
