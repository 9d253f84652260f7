"""Recorded exchanges with model APIs, and what they say. It imports nothing from turnkeep.

Each line of a file has a `source` and its `exchanges`, with `format`, `host`, `model`, `request`, `status`,
`streamed` and `response`.
"""

import base64
import json
import lzma
from dataclasses import dataclass, field

CHAT = ("openai-chat", "mistral", "deepseek", "kimi")
# Responses items that the caller has to answer, and the field that holds the arguments.
BUILT_IN = {"shell_call": "action", "local_shell_call": "action", "apply_patch_call": "operation"}
SKIP = "skip_thought_signature_validator"
STAND_INS = (SKIP, base64.b64encode(SKIP.encode()).decode())


def recordings(folder):
    for path in sorted(folder.glob("*.jsonl.xz")):
        with lzma.open(path, "rt", encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def events_of(exchange):
    return exchange["response"] if exchange["streamed"] else [exchange["response"]]


def messages_of(exchange):
    key = {"gemini": "contents", "openai-responses": "input"}.get(exchange["format"], "messages")
    messages = (exchange["request"] or {}).get(key)
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def tools_of(exchange):
    return exchange["request"].get("tools") or exchange["request"].get("toolConfig")


def as_on_the_wire(value):
    return json.loads(json.dumps(value, default=lambda data: base64.b64encode(data).decode()))


@dataclass
class Said:
    """What a reply says. `tokens` is input with the cached, output with the reasoning, and the cached."""

    text: str = ""
    calls: list = field(default_factory=list)
    stop: str | None = None
    tokens: tuple | None = None


def said(exchange):
    format = "chat" if exchange["format"] in CHAT else exchange["format"]
    read = {
        "chat": chat,
        "anthropic": anthropic,
        "openai-responses": responses,
        "gemini": gemini,
        "bedrock": bedrock,
    }
    return read[format](events_of(exchange))


def arguments(text):
    try:
        value = json.loads(text or "{}") if isinstance(text, str | None) else text
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def anthropic(events):
    reply, blocks, inputs, usage = Said(), {}, {}, {}
    for event in events:
        message = event.get("message", event)
        if "content" in message:
            blocks |= dict(enumerate(map(dict, message["content"])))
        if "content_block" in event:
            blocks[event["index"]] = dict(event["content_block"])
        delta = event.get("delta", {})
        if "text" in delta:
            blocks[event["index"]]["text"] += delta["text"]
        inputs[event.get("index")] = inputs.get(event.get("index"), "") + delta.get("partial_json", "")
        reply.stop = delta.get("stop_reason") or message.get("stop_reason") or reply.stop
        usage |= {key: value for key, value in (message.get("usage") or {}).items() if value is not None}
    for index, block in blocks.items():
        reply.text += block["text"] if block["type"] == "text" else ""
        if block["type"] == "tool_use":
            reply.calls.append((block["name"], arguments(inputs.get(index) or block["input"])))
    steps = [usage, *(one for one in usage.get("iterations", ()) if one["type"] == "compaction")]
    fresh, written, read, output = (
        sum(one.get(f"{name}_tokens", 0) for one in steps)
        for name in ("input", "cache_creation_input", "cache_read_input", "output")
    )
    reply.tokens = (fresh + written + read, output, read) if usage else None
    return reply


def chat(events):
    reply, calls = Said(), {}
    for event in events:
        if usage := event.get("usage") or event.get("x_groq", {}).get("usage"):
            details = usage.get("prompt_tokens_details") or {}
            total = usage["total_tokens"] or usage["prompt_tokens"] + (usage["completion_tokens"] or 0)
            cached = (
                details.get("cached_tokens") or usage.get("cached_tokens") or usage.get("num_cached_tokens")
            )
            reply.tokens = (
                usage["prompt_tokens"],
                total - usage["prompt_tokens"],
                cached or 0,
            )
        for choice in (event.get("choices") or [])[:1]:
            reply.stop = choice.get("finish_reason") or reply.stop
            message = (
                choice.get("message") if len(events) == 1 and "message" in choice else choice.get("delta")
            )
            content = (message or {}).get("content") or ""
            if isinstance(content, dict):
                content = json.dumps(content, separators=(",", ":"))
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if part["type"] == "text")
            reply.text += content + ((message or {}).get("refusal") or "")
            for position, call in enumerate((message or {}).get("tool_calls") or ()):
                pieces = calls.setdefault(position if len(events) == 1 else call.get("index", 0), ["", ""])
                pieces[0] += call["function"].get("name") or ""
                pieces[1] += call["function"].get("arguments") or ""
    reply.calls = [(name, arguments(text)) for name, text in calls.values()]
    return reply


def responses(events):
    final = next((event["response"] for event in reversed(events) if "response" in event), events[-1])
    reply = Said(stop=(final.get("incomplete_details") or {}).get("reason") or final.get("status"))
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    items = final["output"] if len(final.get("output") or ()) >= len(done) and "output" in final else done
    run_by_host = {item.get("call_id") for item in items if item["type"].endswith("_output")}
    searches_x = any(tool["type"] == "x_search" for tool in final.get("tools") or ())
    for item in items:
        kind = item["type"]
        if kind == "message":
            reply.text += "".join(part.get("text") or part.get("refusal", "") for part in item["content"])
        elif kind == "function_call":
            reply.calls.append((item["name"], arguments(item["arguments"])))
        elif kind == "custom_tool_call" and not searches_x:
            reply.calls.append((item["name"], {"input": item["input"]}))
        elif kind in BUILT_IN and item["call_id"] not in run_by_host:
            reply.calls.append((kind.removesuffix("_call"), item[BUILT_IN[kind]]))
        elif kind == "tool_search_call" and item["execution"] == "client":
            reply.calls.append(("tool_search", item["arguments"]))
        elif kind == "mcp_approval_request":
            reply.calls.append((kind, {key: item[key] for key in ("arguments", "name", "server_label")}))
    if usage := final.get("usage"):
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens", 0)
        reply.tokens = (usage["input_tokens"], usage["total_tokens"] - usage["input_tokens"], cached)
    return reply


def gemini(events):
    reply = Said()
    for event in events:
        candidate = (event.get("candidates") or [{}])[0]
        reply.stop = (
            candidate.get("finishReason") or event.get("promptFeedback", {}).get("blockReason") or reply.stop
        )
        for part in candidate.get("content", {}).get("parts", ()):
            reply.text += "" if part.get("thought") else part.get("text", "")
            call = part.get("functionCall", {})
            if "name" in call:
                reply.calls.append((call["name"], dict(call.get("args", {}))))
            for piece in call.get("partialArgs", ()):
                put(reply.calls[-1][1], piece)
        if "totalTokenCount" in (usage := event.get("usageMetadata", {})):
            given = usage.get("promptTokenCount", 0) + usage.get("toolUsePromptTokenCount", 0)
            reply.tokens = (given, usage["totalTokenCount"] - given, usage.get("cachedContentTokenCount", 0))
    return reply


def put(holder, piece):
    *steps, last = [
        int(one) if one.isdigit() else one
        for one in piece["jsonPath"].replace("[", ".").replace("]", "").split(".")[1:]
    ]
    for step, following in zip(steps, [*steps[1:], last], strict=False):
        if step not in (range(len(holder)) if isinstance(holder, list) else holder):
            empty = [] if isinstance(following, int) else {}
            holder.append(empty) if isinstance(holder, list) else holder.update({step: empty})
        holder = holder[step]
    value = next(value for key, value in piece.items() if key.endswith("Value"))
    if isinstance(holder, list) and last == len(holder):
        holder.append(value)
    else:
        holder[last] = holder[last] + value if isinstance(holder, list) or last in holder else value


def bedrock(events):
    reply, calls = Said(), {}
    for event in events:
        body = event if "output" in event else next(iter(event.values()))
        whole = (
            body["output"]["message"]["content"]
            if "output" in body
            else [body.get("start") or body.get("delta", {})]
        )
        for position, block in enumerate(whole):
            cited = block.get("citationsContent", {}).get("content", ())
            reply.text += "".join(one.get("text", "") for one in (block, *cited))
            if "toolUse" in block:
                use = block["toolUse"]
                call = calls.setdefault(body.get("contentBlockIndex", position), {**use, "input": ""})
                given = use.get("input", "")
                call["input"] += given if isinstance(given, str) else json.dumps(given)
        reply.stop = body.get("stopReason") or reply.stop
        if usage := body.get("usage"):
            given = usage["totalTokens"] - usage["outputTokens"]
            reply.tokens = (given, usage["outputTokens"], usage.get("cacheReadInputTokens", 0))
    own = [call for call in calls.values() if call.get("type") != "server_tool_use"]
    reply.calls = [(call["name"], arguments(call["input"])) for call in own]
    return reply


def substance(messages):
    """What a request tells the model, in order: texts, calls, results and signed reasoning."""
    found = []

    def add(kind, value):
        if kind == "text" and found and found[-1][0] == "text":
            found[-1] = (kind, found[-1][1] + "".join(value.split()))
        elif kind != "text" or value.strip():
            found.append((kind, "".join(value.split()) if kind == "text" else value))

    def walk(value):
        if isinstance(value, list):
            return [walk(one) for one in value]
        if isinstance(value, str):
            return add("text", value)
        if not isinstance(value, dict):
            return None
        kind = value.get("type", "")
        for key in ("signature", "thoughtSignature", "encrypted_content", "redactedContent"):
            if value.get(key) and value[key] not in STAND_INS:
                add("sealed", value[key].replace("-", "+").replace("_", "/"))
        call = value.get("function") or value.get("functionCall") or value.get("toolUse")
        call = value if kind in ("tool_use", "function_call") else call
        if kind == "tool_search_call" and value["execution"] == "client":
            call = {**value, "name": "tool_search"}
        elif kind.endswith(("_tool_use", "_tool_result")) or (call or {}).get("type") == "server_tool_use":
            return add("hosted", kind)
        if call:
            return add(
                "call",
                (call["name"], arguments(call.get("arguments") or call.get("input") or call.get("args"))),
            )
        if (
            value.get("role") == "tool"
            or kind.endswith(("tool_result", "_output"))
            or {"toolResult", "functionResponse"} & value.keys()
        ):
            return add("result", None)
        if kind.endswith("_call"):
            return add("hosted", kind)
        if kind in ("thinking", "reasoning") or value.get("thought"):
            return None
        if "reasoningContent" in value:
            body = value["reasoningContent"]
            return walk({**body.get("reasoningText", body), "type": "thinking"})
        for detail in value.get("reasoning_details") or ():
            walk({**detail, "type": "thinking"})
        return [
            walk(value.get(key)) for key in ("text", "content", "parts", "citationsContent", "tool_calls")
        ]

    walk(messages)
    return found
