"""Gives each journaled call interrupts of its own.

The calls of one `ToolNode` share a list of answers, which LangGraph deals out in the order of asking. So one
call could take another's approval, and always would once the journal has spared a finished call its turn.
"""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import RESUME
from langgraph.types import Interrupt

from turnkeep.integrations.kit._stores import digest
from turnkeep.integrations.langgraph import _private


class OwnInterrupts:
    """`answers` are those that the call's earlier interrupts have had. It changes the call's `config`."""

    def __init__(self, config: RunnableConfig, call_id: str, answers: list[Any]) -> None:
        self.answers, self._call_id, self._asked = answers, call_id, 0
        settings = config["configurable"]
        send = settings[_private.SEND]
        pad = replace(
            settings[_private.SCRATCHPAD],
            resume=answers,
            interrupt_counter=self._count,
            get_null_resume=self._other,
        )
        self._shared = settings[_private.SCRATCHPAD]
        config["configurable"] = {
            **settings,
            _private.SCRATCHPAD: pad,
            _private.SEND: lambda writes: send([write for write in writes if write[0] != RESUME]),
        }

    def _count(self) -> int:
        self._asked += 1
        return self._asked - 1

    @property
    def is_unanswered(self) -> bool:
        """Whether the tool itself has asked, as opposed to a graph that it runs."""
        return self._asked > len(self.answers)

    def _other(self, consume: bool = False) -> Any:
        return None if self.is_unanswered else self._shared.get_null_resume(consume)

    def name(self, interrupt: Interrupt) -> None:
        interrupt.id = digest(interrupt.id, self._call_id)
