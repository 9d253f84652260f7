"""What each provider's stop reasons mean for the reply's tool calls, and for the turn.

"done": its calls may run. "paused": the provider wants to be asked again. "cut": a limit or a fault ended
it, so a call may lack arguments though it parses. "refused": the provider withdrew it.
"""

from typing import Literal

from turnkeep.model.messages import Message

Ending = Literal["done", "paused", "cut", "refused"]


def _table(**words: str) -> dict[str, Ending]:
    endings: tuple[Ending, ...] = ("done", "paused", "cut", "refused")
    return {word: ending for ending in endings for word in words.get(ending, "").split()}


# One table for all formats, in lower case, since gateways hand on the word of the provider behind them.
ENDINGS = _table(
    done="""stop end_turn stop_sequence tool_use tool_calls function_call completed complete
        steered""",  # at a safe boundary, so what came is whole
    paused="pause_turn compaction continuation",
    cut="""length max_tokens max_output_tokens max_messages model_length model_context_window_exceeded
        server_timeout reasoning_deadline_exceeded insufficient_system_resource network_error abort error
        incomplete failed cancelled in_progress queued
        malformed_function_call malformed_tool_use malformed_model_output malformed_response""",
    refused="""refusal schema_enforcement_failed content_filter content_filtered guardrail_intervened
        sensitive safety recitation language other blocklist prohibited_content spii model_armor jailbreak
        escalation image_safety image_prohibited_content image_recitation image_other no_image
        pup_limited_disabled unexpected_tool_call too_many_tool_calls missing_thought_signature""",
)


def ended(message: Message, reason: str | None, unknown: Ending = "refused") -> Message:
    """Set the stop reason and what follows from it, in place. No call runs on a word that is new to us."""
    ending = ENDINGS.get(reason.lower(), unknown) if reason else "done"
    message.stop_reason = reason or None
    message.paused = ending == "paused"
    message.halted = ending if ending == "cut" or ending == "refused" else None
    return message
