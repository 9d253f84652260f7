"""An agent that can be killed anywhere. Run it again and it carries on from where it was.

It needs `pip install anthropic` and ANTHROPIC_API_KEY.
"""

import os

import anthropic

import turnkeep

MODEL = os.environ.get("MODEL", "claude-sonnet-4-5")
SYSTEM = "You keep a shopping list. Add each item with its own tool call."
TOOLS = [
    {
        "name": "add_item",
        "description": "Add one item to the shopping list.",
        "input_schema": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]},
    }
]


def add_item(item: str) -> str:
    with open("shopping.txt", "a") as file:
        print(item, file=file)
    return f"Added {item}."


FUNCTIONS = {"add_item": add_item}
client = anthropic.Anthropic()

with turnkeep.open("agent.db") as store, store.resume("shopping", create=True) as session:
    session.add_user("We need bread and milk.", key="request-1")  # added once, however often this runs
    while session.status == "running":
        if call := session.next_call():
            session.run_tool(call, FUNCTIONS[call.name])
        else:
            history = session.history("anthropic", model=MODEL, system=SYSTEM, tools=TOOLS)
            with session.reply(history) as reply:
                for event in client.messages.create(**history.request, max_tokens=4096, stream=True):
                    reply.feed(event)
    print(session.transcript()[-1].text)
