"""All that the public API reads in the sample store, as JSON."""

import asyncio
import hashlib
import json
import os

import msgspec

from turnkeep.integrations.claude_agent_sdk import TurnkeepSessionStore
from turnkeep.integrations.google_adk import TurnkeepSessionService
from turnkeep.integrations.langgraph import TurnkeepSaver
from turnkeep.integrations.openai_agents import TurnkeepSession
from turnkeep.integrations.pydantic_ai import TurnkeepConversationStore
from turnkeep.providers import FORMATS

CLAUDE_KEY = {"project_key": "-project", "session_id": "claude"}
KEY = bytes(range(32))


def contents(store):
    found = {
        "settings": store.settings.all(directory="/project"),
        "prompts": store.prompts.recent(directory="/project"),
        "workflow": store.workflows.get("run"),
        "search": sorted((hit.session_id, hit.message_id) for hit in store.search("first")),
        "usage": store.usage.total(),
        "waiting": store.waiting_calls(),
        "frameworks": asyncio.run(_frameworks(store)),
    }
    for namespace in ("", "tenant"):
        view = store.namespace(namespace)
        for info in view.sessions(limit=0, subagents=True, archived=None, deleted=None):
            for name, value in _session(view.read(info.id), info).items():
                found[f"{namespace}/{info.id}/{name}"] = value
    return {name: _plain(value) for name, value in sorted(found.items())}


def _session(session, info):
    return {
        "info": {**msgspec.structs.asdict(info), "cursor": None},
        "branches": session.branches(),
        "transcripts": [session.transcript(branch=one.id, markers=True) for one in session.branches()],
        "context": session.items(info.id if info.id in FORMATS else "anthropic"),
        "calls": [session.needs_reply, session.open_calls],
        "turn": [session.status, session.ending],
        "edits": session.files.edits(),
        "inputs": session.inputs.pending() + session.inputs.settled(),
        "entries": {name: session.entries.items(name) for name in session.entries.names()},
        "usage": session.usage.facts(),
        "state": [
            *(one.get() for one in (session.preferences, session.todos, session.goal)),
            session.grants.all(),
            session.project.snapshot(),
        ],
    }


async def _frameworks(store):
    checkpoints = TurnkeepSaver(store).list({"configurable": {"thread_id": "weather-langgraph"}})
    conversation = await TurnkeepConversationStore(store).load("weather-pydantic")
    adk = await TurnkeepSessionService(store).get_session(
        app_name="weather", user_id="ann", session_id="weather-adk"
    )
    return {
        "adk": adk and [event.content.model_dump(mode="json", exclude_none=True) for event in adk.events],
        "openai": await TurnkeepSession("weather-openai", store).get_items(),
        "langgraph": [
            [one.text for one in saved.checkpoint["channel_values"].get("messages", ())]
            for saved in checkpoints
        ],
        "pydantic": [[part.part_kind for part in message.parts] for message in conversation.messages],
        "claude": await TurnkeepSessionStore(store).load(CLAUDE_KEY),
    }


def _plain(value):
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes) or (isinstance(value, str) and len(value) > 2000):
        return hashlib.sha256(os.fsencode(value)).hexdigest()
    return json.loads(json.dumps(value, default=str))
