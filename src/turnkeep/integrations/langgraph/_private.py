"""All that this adapter uses of LangGraph beyond its documented names. A test fails when one goes."""

from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot

__all__ = ["DURABILITY", "RESUME_MAP", "RESUMING", "DeltaSnapshot"]

# Keys of a config's "configurable".
DURABILITY = "__pregel_durability"  # the default for `durability=`
RESUME_MAP = "__pregel_resume_map"  # what each interrupt returns, by its id
RESUMING = "__pregel_resuming"  # go on from the checkpoint, whatever the input
