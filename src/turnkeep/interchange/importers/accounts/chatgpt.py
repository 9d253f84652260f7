"""`conversations.json` of a ChatGPT account export: each conversation is a tree of nodes."""

from functools import partial
from pathlib import Path

from turnkeep.interchange.fields import (
    Json,
    as_array,
    as_harness,
    as_object,
    as_text,
    as_time,
    injected,
    rest_of,
    tool_call,
)
from turnkeep.interchange.importers.tree import json_objects
from turnkeep.interchange.pipeline.draft import Draft
from turnkeep.interchange.pipeline.intake import Intake
from turnkeep.interchange.reading.source import Source
from turnkeep.model.messages import Message, Origin, Reasoning, Text, ToolResult

_TEXT_FIELDS = ("title", "url", "summary", "text", "result", "user_profile", "user_instructions")


def locations() -> list[Path]:
    return []


def recognises(source: Source) -> bool:
    return any("current_node" in one and isinstance(one.get("mapping"), dict) for one in source.objects)


def read(source: Source, intake: Intake) -> None:
    for line, chat in json_objects(source):
        id, nodes = as_text(chat.get("conversation_id") or chat.get("id")), as_object(chat.get("mapping"))
        if not nodes:
            source.report(line, "a value that is no conversation was left out")
            continue
        draft = intake.begin(id or next(iter(nodes)))
        draft.details.name(chat.get("title"))
        draft.details.created_ms = as_time(chat.get("create_time"))
        children: dict[str, list[str]] = {}
        for name, node in nodes.items():
            parent = as_text(as_object(node).get("parent"))
            children.setdefault(parent if parent in nodes else "", []).append(name)
        ends, waiting = {}, [(name, 0) for name in reversed(children.get("", []))]
        while waiting:
            name, draft.position = waiting.pop()
            if message := as_object(nodes[name]).get("message"):
                draft.attempt(f"message {name:.60}", message, partial(_add, draft))
            ends[name] = draft.position
            waiting += [(child, draft.position) for child in reversed(children.get(name, [])) if child]
        if len(ends) < len(nodes):
            source.report(f"conversation {id:.60}", "messages whose parents form a cycle were left out")
        draft.position = ends.get(as_text(chat.get("current_node")), draft.position)
        draft.keep(rest_of(chat, ("mapping", "update_time", "current_node")))
        draft.close()


def _add(draft: Draft, given: Json) -> None:
    role, content, about = given["author"]["role"], given["content"], as_object(given.get("metadata"))
    names = [f"[Attached file: {as_object(one).get('name')}]" for one in as_array(about.get("attachments"))]
    text = "\n".join([*_texts(content), *names])
    if content.get("content_type") == "thoughts":
        thoughts = [Reasoning(as_text(one.get("content"))) for one in content["thoughts"]]
        message = Message("assistant", [*thoughts], fragment=True)
    elif role == "tool" and draft.awaits("call"):
        message = Message("tool", [ToolResult("call", text)])
    elif not text.strip():
        is_known = "parts" in content or content.get("content_type") == "reasoning_recap"
        return draft.keep(given) if is_known else draft.set_aside(content.get("content_type"), given)
    elif role == "tool":
        message = injected(f"[From the tool {given['author'].get('name')}]\n{text}")
    elif role == "assistant" and given.get("recipient") not in (None, "all"):
        message = Message(
            "assistant", [tool_call("call", given["recipient"], {"input": text})], fragment=True
        )
    elif role == "assistant":
        message = Message("assistant", [Text(text)], fragment=True)
    elif role == "system" or content.get("content_type") == "user_editable_context":
        message = as_harness(Message("system", [Text(text)]))
    else:
        message = Message("user", [Text(text)])
    if role == "assistant":
        message.origin = Origin("chatgpt", as_text(about.get("model_slug")))
    message.time_ms, message.metadata = as_time(given.get("create_time")), {"id": given.get("id"), **about}
    draft.add(message)
    return None


def _texts(content: Json) -> list[str]:
    texts = [text for name in _TEXT_FIELDS if (text := as_text(content.get(name)))]
    for part in as_array(content.get("parts")):
        if isinstance(part, dict):  # a transcribed voice, or a pointer to an image or sound
            part = (
                as_text(part.get("text"))
                or f"[Attached: {part.get('asset_pointer') or part.get('content_type')}]"
            )
        texts.append(as_text(part))
    return texts
