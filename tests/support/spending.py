"""Replies that report their tokens."""


def opening_event(tokens, model="m", **more):
    usage = {"input_tokens": tokens, "output_tokens": 0, **more}
    message = {"type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    return {"type": "message_start", "message": message}


def spend(session, tokens, model="m", **more):
    """Record a reply that took this many input tokens, and return its message."""
    response = opening_event(tokens, model, **more)["message"]
    with session.reply(session.history("anthropic", model=model)) as reply:
        reply.feed({**response, "content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"})
    return reply.message
