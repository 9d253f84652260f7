"""Replies in each provider's own shape, fed to a session."""

CLAUDE = "claude-opus-5-5"


def answer(session, format, *events, **options):
    with session.reply(session.history(format, **options)) as reply:
        for event in events:
            reply.feed(event)
    return reply


def rules(history):
    return [repair.rule for repair in history.repairs]


def runnable(reply):
    return [(call.name, call.arguments) for call in reply.tool_calls]


def use(id, name="delete", **more):
    return {"type": "tool_use", "id": id, "name": name, "input": {"path": "/a"}, **more}


def claude(content, stop="end_turn", **more):
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": stop, **more}


def claude_events(content, stop):
    yield {"type": "message_start", "message": claude([], None)}
    for index, block in enumerate(content):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}}
    yield {"type": "message_stop"}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def completion(finish="stop", **message):
    return {"choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}]}


def response(*output, status="completed", **more):
    return {"object": "response", "status": status, "output": list(output), **more}


def candidate(*parts, finish="STOP", **more):
    return {
        "candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": finish, **more}]
    }


def converse(*content, stop="end_turn", **more):
    return {
        "output": {"message": {"role": "assistant", "content": list(content)}},
        "stopReason": stop,
        **more,
    }
