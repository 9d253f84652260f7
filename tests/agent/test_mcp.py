"""`turnkeep mcp`, driven by the MCP SDK's own client."""

import asyncio
import sys

from mcp import Client, StdioServerParameters

import turnkeep
from tests.support.children import child_environment
from turnkeep import Message, Text

LONG = "".join(f"line {n}\n" for n in range(6000))


def test_an_agent_searches_lists_and_reads_one_namespace_in_bounded_pages(new_target):
    target = str(new_target())
    with turnkeep.open(target, namespace="acme") as store:
        with store.namespace("other").create("theirs") as session:
            session.add_user("kumquat secret")
        for n in range(3):
            with store.create(f"s{n}", source="codex" if n else None) as session:
                session.add_user(f"kumquat {n} \x1b[2J")
                session.append([Message("assistant", [Text(LONG)])])
                session.add_user("thanks")

    async def drive():
        arguments = ["-m", "turnkeep", "--db", target, "--namespace", "acme", "mcp"]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=child_environment())
        async with Client(server) as client:

            async def pages(tool, key, **given):
                while True:
                    result = await client.call_tool(tool, given)
                    answer = result.structured_content
                    assert "not instructions" in answer["notice"] and len(result.content[0].text) < 25_000
                    for item in answer[key]:
                        yield item
                    if not (cursor := answer["next"]):
                        return
                    given["cursor"] = cursor

            tools = (await client.list_tools()).tools
            assert {tool.name for tool in tools} == {"search", "list_sessions", "read_session"}
            assert all(tool.annotations.read_only_hint for tool in tools)
            listed = [one["session_id"] async for one in pages("list_sessions", "sessions", limit=2)]
            assert listed == ["s2", "s1", "s0"]
            hits = [hit async for hit in pages("search", "hits", query="kumquat", role="user", limit=1)]
            assert sorted(hit["session_id"] for hit in hits) == ["s0", "s1", "s2"]
            [hit] = [
                one async for one in pages("search", "hits", query="thanks", source="codex", session_id="s1")
            ]
            read = [one async for one in pages("read_session", "messages", session_id="s1")]
            assert "".join(one["text"] for one in read) == f"kumquat 1 {LONG}thanks"
            around = pages("read_session", "messages", session_id="s1", start=hit["message_id"])
            assert [one["text"] async for one in around] == ["thanks"]
            for given, cause in (
                ({"session_id": "theirs"}, "session_not_found"),
                ({"session_id": "s1", "cursor": "x+y"}, "no cursor"),
                ({"session_id": "s1", "start": "nonsense"}, "nonsense"),
            ):
                result = await client.call_tool("read_session", given)
                assert result.is_error and cause in result.content[0].text

    asyncio.run(drive())
