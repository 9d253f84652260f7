"""Short ways to put a conversation into a session."""


def say(session, text, format="anthropic"):
    """Record a plain reply, and return its message."""
    with session.reply(session.history(format)) as reply:
        reply.write(text)
    return reply.message


def turn(session, prompt, answer=None):
    """Add a prompt and its answer, and return the prompt's message."""
    message = session.add_user(prompt)
    say(session, answer or f"answer to {prompt}")
    return message


def ask_for_tools(session, *names, **arguments):
    """Record a reply that calls these tools, and return the calls."""
    blocks = [
        {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": arguments}
        for index, name in enumerate(names)
    ]
    response = {"type": "message", "role": "assistant", "content": blocks, "stop_reason": "tool_use"}
    with session.reply(session.history("anthropic")) as reply:
        reply.feed(response)
    return reply.tool_calls


def texts(session):
    return [message.text for message in session.transcript()]


def context_texts(session):
    """The text of each message that the model's context holds."""
    contents = (item.get("content") or "" for item in session.items("openai-chat"))
    return [text if isinstance(text, str) else "".join(part["text"] for part in text) for text in contents]
