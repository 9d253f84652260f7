"""A status that is told without a fold is the one that the fold gives."""

from random import Random

from tests.providers.test_damaged_histories import damaged
from tests.support.conversations import context
from turnkeep.history import turns
from turnkeep.history.conversation import Conversation
from turnkeep.model.messages import ToolCall, ToolResult
from turnkeep.model.turn import Ending


def test_the_shortcuts_agree_with_the_fold():
    taken = set()
    for seed in range(300):
        random, before = Random(seed), Conversation()
        for number, message in enumerate(context(*damaged(random)).messages, 1):
            message.halted = random.choice([None] * 8 + ["cut", "refused"])
            message.audience = random.choice(["all"] * 8 + ["model", "display"])
            for part in message.parts:
                if type(part) is ToolCall:
                    part.background = random.random() < 0.2
                elif type(part) is ToolResult:
                    part.interim = random.random() < 0.2
            if random.random() < 0.1:
                before.ending = Ending("stopped")
            known = None if turns.opens_round(message) else before
            assert turns.status_after(known, [message]) == turns._folded_status(known, [message])
            if turns._makes_work(known, message):
                taken.add(message.role)
            before.apply(number, [message])
    assert taken == {"user", "assistant", "tool"}
