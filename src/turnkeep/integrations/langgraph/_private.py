"""All that this adapter uses of LangGraph beyond its documented names. A test fails when one goes."""

from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot

__all__ = ["DURABILITY", "RESUME_MAP", "RESUMING", "SCRATCHPAD", "SEND", "DeltaSnapshot"]

# Keys of a config's "configurable".
DURABILITY = "__pregel_durability"  # the default for `durability=`
RESUME_MAP = "__pregel_resume_map"  # what each interrupt returns, by its id
RESUMING = "__pregel_resuming"  # go on from the checkpoint, whatever the input
SCRATCHPAD = "__pregel_scratchpad"  # a task's count of interrupts, and their answers
SEND = "__pregel_send"  # takes a task's writes
