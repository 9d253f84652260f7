"""All that this adapter uses of the SDK beyond its documented names. A test fails when one goes."""

from typing import Any

from agents import Agent, FunctionTool, Handoff


def target_of(handoff: Handoff[Any, Any]) -> Agent[Any] | None:
    reference = getattr(handoff, "_agent_ref", None)
    return reference() if reference else None


def output_adapter(tool: FunctionTool) -> Any:
    return getattr(tool, "_output_type_adapter", None)
