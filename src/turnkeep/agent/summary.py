"""Has the model summarise a conversation, which may be too long for it to read."""

from collections.abc import Sequence

from turnkeep import Message, aio
from turnkeep.agent import failures
from turnkeep.agent.client import Client
from turnkeep.agent.digest import digest

_INSTRUCTION = (
    "Summarise the conversation above for an assistant who will carry on from your summary alone."
    " Keep the user's requests and constraints, the decisions made, the files changed and what is left to do."
    " Answer with the summary only."
)
_MOST_CHARACTERS, _FEWEST_CHARACTERS = 400_000, 2000


async def summary_of(messages: Sequence[Message], client: Client, focus: str = "") -> Message:
    """If the model cannot read that much either, it gets less."""
    text = digest(messages, _MOST_CHARACTERS)
    while True:
        try:
            return await _answer(client, f"<conversation>\n{text}\n</conversation>\n\n{_INSTRUCTION} {focus}")
        except failures.ModelError as error:
            if error.code != failures.OVERFLOW or len(text) < _FEWEST_CHARACTERS:
                raise
            text = digest(messages, len(text) // 2)


async def _answer(client: Client, prompt: str) -> Message:
    """A scratch session speaks every format, and keeps the exchange out of the real one."""
    model = client.model
    async with aio.open(":memory:") as scratch, scratch.create() as session:
        await session.add_user(prompt)
        history = await session.history(model.format, model=model.name)
        async with session.reply(history) as reply, client.stream(history) as events:
            async for event in events:
                await reply.feed(event)
    if reply.message is None or reply.message.interrupted or not reply.text.strip():
        raise failures.cut_short(model, "there is no whole summary")
    return reply.message
