"""A scripted reply in each provider's wire form: the whole response, and its stream of events."""

import json


def script(format, reply, model="model", number=1, signature="c2lnbmVk"):
    """`reply` is a `model_server.Reply`. Returns the whole response and the list of events."""
    write = {"anthropic": _anthropic, "openai-responses": _responses, "gemini": _gemini, "bedrock": _bedrock}
    calls = [(call.id or f"call{number:03}{index:02}", call) for index, call in enumerate(reply.calls)]

    def pieces(text):
        return [text[start : start + reply.piece] for start in range(0, len(text), reply.piece)]

    return write.get(format, _chat)(reply, calls, pieces, model, number, signature)


def _anthropic(reply, calls, pieces, model, number, signature):
    blocks = []  # each as it ends, as it starts, and its deltas
    if reply.thinking:
        block = {"type": "thinking", "thinking": reply.thinking, "signature": signature}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(reply.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature})
        blocks.append((block, {**block, "thinking": "", "signature": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(reply.text)]
        blocks.append(({"type": "text", "text": reply.text}, {"type": "text", "text": ""}, deltas))
    for id, call in calls:
        block = {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments}
        raw = pieces(json.dumps(call.arguments)) if call.arguments else [""]
        blocks.append(
            (
                block,
                {**block, "input": {}},
                [{"type": "input_json_delta", "partial_json": one} for one in raw],
            )
        )
    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
    }
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    start = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, (_, opening, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": reply.output_tokens}})
    whole = {**head, "content": [block for block, _, _ in blocks], **end}
    return {**whole, "usage": {**usage, "output_tokens": reply.output_tokens}}, [
        *events,
        {"type": "message_stop"},
    ]


def _chat(reply, calls, pieces, model, number, signature):
    message = {"role": "assistant", "content": reply.text or None}
    deltas = [{"role": "assistant", "content": "" if reply.text else None}]
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    deltas += [{"reasoning_content": piece} for piece in pieces(reply.thinking)]
    deltas += [{"content": piece} for piece in pieces(reply.text)]
    for index, (id, call) in enumerate(calls):
        raw = json.dumps(call.arguments)
        whole_call = {"id": id, "type": "function", "function": {"name": call.name, "arguments": raw}}
        message.setdefault("tool_calls", []).append(whole_call)
        deltas.append(
            {"tool_calls": [{"index": index, **whole_call, "function": {"name": call.name, "arguments": ""}}]}
        )
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces(raw)
        ]
    finish = "tool_calls" if calls else "stop"
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1, "model": model}
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    events.append({**head, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _responses(reply, calls, pieces, model, number, signature):
    items = []  # each as it ends, as it starts, and the events between
    if reply.thinking:
        summary = {"type": "summary_text", "text": reply.thinking}
        item = {
            "id": f"rs_{number}",
            "type": "reasoning",
            "summary": [summary],
            "encrypted_content": signature,
        }
        inner = [("reasoning_summary_part.added", {"summary_index": 0, "part": {**summary, "text": ""}})]
        inner += [
            ("reasoning_summary_text.delta", {"summary_index": 0, "delta": one})
            for one in pieces(reply.thinking)
        ]
        items.append((item, {**item, "summary": [], "encrypted_content": signature[:4]}, inner))
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        item = {
            "id": f"msg_{number}",
            "type": "message",
            "status": "completed",
            "role": "assistant",
            "content": [part],
        }
        inner = [("content_part.added", {"content_index": 0, "part": {**part, "text": ""}})]
        inner += [
            ("output_text.delta", {"content_index": 0, "delta": one, "logprobs": []})
            for one in pieces(reply.text)
        ]
        inner.append(("output_text.done", {"content_index": 0, "text": reply.text, "logprobs": []}))
        items.append((item, {**item, "status": "in_progress", "content": []}, inner))
    for index, (id, call) in enumerate(calls):
        raw = json.dumps(call.arguments)
        item = {"id": f"fc_{number}_{index}", "type": "function_call", "status": "completed", "call_id": id}
        item |= {"name": call.name, "arguments": raw}
        inner = [("function_call_arguments.delta", {"delta": piece}) for piece in pieces(raw)]
        items.append((item, {**item, "status": "in_progress", "arguments": ""}, inner))
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model, "tools": []}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    usage = {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    whole = {**head, "status": "completed", "output": [item for item, _, _ in items], "usage": usage}
    events = [("created", {"response": {**head, "status": "in_progress", "output": []}})]
    for index, (item, opening, inner) in enumerate(items):
        events.append(("output_item.added", {"output_index": index, "item": opening}))
        events += [(name, {"output_index": index, "item_id": item["id"], **fields}) for name, fields in inner]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [
        {"type": f"response.{name}", "sequence_number": at, **fields}
        for at, (name, fields) in enumerate(events)
    ]


def _gemini(reply, calls, pieces, model, number, signature):
    ending = [
        {"functionCall": {**({"id": call.id} if call.id else {}), "name": call.name, "args": call.arguments}}
        for _, call in calls
    ]
    if ending or reply.thinking:
        ending = ending or [{"text": ""}]
        ending[0]["thoughtSignature"] = signature
    usage = {
        "promptTokenCount": reply.input_tokens,
        "candidatesTokenCount": reply.output_tokens,
        "cachedContentTokenCount": reply.cached_tokens,
    }

    def response(parts, last):
        candidate = {
            "content": {"role": "model", "parts": parts},
            "index": 0,
            **({"finishReason": "STOP"} if last else {}),
        }
        head = {"modelVersion": model, "responseId": str(number), "createTime": "2026-01-01T00:00:00Z"}
        return {"candidates": [candidate], **head, **({"usageMetadata": usage} if last else {})}

    def texts(split):
        return [{"text": one, "thought": True} for one in split(reply.thinking)] + [
            {"text": one} for one in split(reply.text)
        ]

    whole = response(texts(lambda text: [text] if text else []) + ending, True)
    return whole, [
        *(response([part], False) for part in texts(pieces)),
        response(ending or [{"text": ""}], True),
    ]


def _bedrock(reply, calls, pieces, model, number, signature):
    blocks = []
    if reply.thinking:
        deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(reply.thinking)]
        deltas.append({"reasoningContent": {"signature": signature}})
        blocks.append(
            (
                {"reasoningContent": {"reasoningText": {"text": reply.thinking, "signature": signature}}},
                None,
                deltas,
            )
        )
    if reply.text:
        blocks.append(({"text": reply.text}, None, [{"text": piece} for piece in pieces(reply.text)]))
    for id, call in calls:
        use = {"toolUseId": id, "name": call.name}
        raw = pieces(json.dumps(call.arguments)) if call.arguments else [""]
        blocks.append(
            (
                {"toolUse": {**use, "input": call.arguments}},
                {"toolUse": use},
                [{"toolUse": {"input": one}} for one in raw],
            )
        )
    events = [{"messageStart": {"role": "assistant"}}]
    for index, (_, start, deltas) in enumerate(blocks):
        events += [{"contentBlockStart": {"contentBlockIndex": index, "start": start}}] if start else []
        events += [{"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for delta in deltas]
        events.append({"contentBlockStop": {"contentBlockIndex": index}})
    stop = {"stopReason": "tool_use" if calls else "end_turn"}
    usage = {
        "inputTokens": reply.input_tokens - reply.cached_tokens,
        "outputTokens": reply.output_tokens,
        "cacheReadInputTokens": reply.cached_tokens,
    }
    whole = {
        "output": {"message": {"role": "assistant", "content": [block for block, _, _ in blocks]}},
        **stop,
        "usage": usage,
    }
    return whole, [*events, {"messageStop": stop}, {"metadata": {"usage": usage}}]
