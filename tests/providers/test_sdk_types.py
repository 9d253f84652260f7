"""Every block, event and stop reason that the installed SDKs know has been looked at, and given a class.

After an upgrade, a failure here names what is new. Decide what it means, handle it, and add it to a list.
"""

import typing

import pytest
from anthropic import types as anthropic
from anthropic.lib.streaming._beta_types import ParsedBetaMessageStreamEvent
from anthropic.types import beta
from botocore.loaders import Loader
from google.genai import types as gemini
from openai.lib.streaming.chat import ChatCompletionStreamEvent
from openai.types import chat, responses
from openai.types.chat import chat_completion, chat_completion_chunk
from openai.types.responses.response import IncompleteDetails

from turnkeep.providers.anthropic.streaming import AnthropicFolder
from turnkeep.providers.chat.streaming import ChatFolder
from turnkeep.providers.endings import ENDINGS
from turnkeep.providers.responses.caller_tools import OUTPUTS


def words(*kinds, field="type"):
    """The values that `field` can have in these types."""
    found = set()
    for kind in kinds:
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Literal:
            found |= set(arguments)
        elif origin is not None:
            found |= words(*(arguments[:1] if origin is typing.Annotated else arguments), field=field)
        elif hasattr(kind, "model_fields"):
            found |= words(kind.model_fields[field].annotation, field=field)
        elif hasattr(kind, "__total__"):
            found |= words(typing.get_type_hints(kind)[field], field=field)
    return found


def bedrock(*names):
    shapes = Loader().load_service_model("bedrock-runtime", "service-2")["shapes"]
    return {word for name in names for word in shapes[name].get("enum") or shapes[name]["members"]}


def response_events():
    return {word.removeprefix("response.") for word in words(responses.ResponseStreamEvent)}


# "read" becomes a neutral part or shapes one. "ruled" is opaque, with a rule of its own. "kept" is opaque,
# and goes back as it came. "passed" is an event whose news comes again, whole, in one that is read.
CLASSED = {
    "Anthropic's blocks": (
        lambda: words(
            anthropic.ContentBlockParam,
            beta.BetaContentBlockParam,
            beta.beta_tool_result_block_param.Content,
        ),
        {
            "read": "text image document thinking redacted_thinking tool_use tool_result",
            "ruled": """server_tool_use mcp_tool_use mcp_tool_result advisor_tool_result
                web_search_tool_result
                web_fetch_tool_result code_execution_tool_result bash_code_execution_tool_result
                text_editor_code_execution_tool_result tool_search_tool_result tool_reference tool_addition
                tool_removal fallback compaction""",
            "kept": "search_result container_upload mcp_tool_listing browser_state",
        },
    ),
    "Anthropic's events": (
        lambda: words(ParsedBetaMessageStreamEvent, beta.BetaRawContentBlockDelta),
        {
            "read": """message_start message_delta message_stop content_block_start content_block_delta
                content_block_stop text_delta input_json_delta citations_delta thinking_delta signature_delta
                compaction_delta""",
            "passed": " ".join(AnthropicFolder.derived_events),
        },
    ),
    "Anthropic's iterations": (
        lambda: words(beta.BetaIterationsUsage),
        {
            "added": "compaction",
            "in the totals": "message fallback_message",
            "another model's": "advisor_message",
        },
    ),
    "Chat's parts and calls": (
        lambda: words(
            chat.ChatCompletionContentPartParam,
            chat.ChatCompletionContentPartRefusalParam,
            chat.ChatCompletionMessageToolCallUnionParam,
        ),
        {"read": "text image_url input_audio file refusal function custom"},
    ),
    "Chat's fields": (
        lambda: {*chat.ChatCompletionMessage.model_fields, *chat_completion_chunk.ChoiceDelta.model_fields},
        {"read": "role content refusal audio function_call tool_calls", "kept": "annotations"},
    ),
    "Chat's events": (
        lambda: words(ChatCompletionStreamEvent),
        {"read": "chunk", "passed": " ".join(ChatFolder.derived_events)},
    ),
    "Responses' items": (
        lambda: words(responses.ResponseInputItemParam, responses.ResponseOutputItem),
        {
            "read": """message reasoning function_call function_call_output custom_tool_call
                custom_tool_call_output image_generation_call""",
            "run by the caller": " ".join([*OUTPUTS, *OUTPUTS.values()]),
            "ruled": "program compaction",
            "kept": """program_output web_search_call file_search_call code_interpreter_call mcp_call
                mcp_list_tools clock_call clock_call_output current_time_reminder reasoning_deadline
                additional_tools configuration_update compaction_trigger item_reference""",
        },
    ),
    "Responses' events": (
        response_events,
        {
            "read": """created completed incomplete failed error output_item.added output_item.done
                output_text.delta refusal.delta function_call_arguments.delta reasoning_text.delta
                reasoning_summary_part.added reasoning_summary_text.delta
                audio.delta audio.transcript.delta""",
            "passed": """queued in_progress compaction.compacting audio.done audio.transcript.done
                content_part.added content_part.done output_text.annotation.added output_text.done
                refusal.done
                function_call_arguments.done custom_tool_call_input.delta custom_tool_call_input.done
                reasoning_summary_part.done reasoning_summary_text.done reasoning_text.done
                code_interpreter_call.completed code_interpreter_call.in_progress
                code_interpreter_call.interpreting code_interpreter_call_code.delta
                code_interpreter_call_code.done file_search_call.completed file_search_call.in_progress
                file_search_call.searching image_generation_call.completed image_generation_call.generating
                image_generation_call.in_progress image_generation_call.partial_image mcp_call.completed
                mcp_call.failed mcp_call.in_progress mcp_call_arguments.delta mcp_call_arguments.done
                mcp_list_tools.completed mcp_list_tools.failed mcp_list_tools.in_progress
                shell_call_command.added shell_call_command.delta shell_call_command.done
                shell_call_output_content.delta shell_call_output_content.done web_search_call.completed
                web_search_call.in_progress web_search_call.searching""",
        },
    ),
    "Gemini's parts": (
        lambda: set(gemini.Part.model_fields),
        {
            "read": "text thought thought_signature function_call function_response inline_data file_data",
            "kept": """executable_code code_execution_result tool_call tool_response audio_transcription
                media_resolution media_processing part_metadata video_metadata speech_metadata audio_metadata
                document_metadata spreadsheet_metadata image_metadata""",
        },
    ),
    "Bedrock's blocks": (
        lambda: bedrock("ContentBlock", "ToolResultContentBlock"),
        {
            "read": """text json image document video audio toolUse toolResult reasoningContent
                citationsContent""",
            "ruled": "cachePoint",
            "kept": "guardContent searchResult toolAddition toolRemoval",
        },
    ),
    "Bedrock's events": (
        lambda: bedrock("ConverseStreamOutput", "ContentBlockStart", "ContentBlockDelta"),
        {
            "read": """messageStart contentBlockStart contentBlockDelta contentBlockStop messageStop metadata
                text toolUse toolResult reasoningContent citation image""",
            "errors": """internalServerException modelStreamErrorException validationException
                throttlingException serviceUnavailableException""",
        },
    ),
}
STOP_REASONS = {
    "anthropic": lambda: words(anthropic.StopReason, beta.BetaStopReason),
    "openai-chat": lambda: words(chat_completion.Choice, chat_completion_chunk.Choice, field="finish_reason"),
    "openai-responses": lambda: words(responses.ResponseStatus, IncompleteDetails, field="reason"),
    "gemini": lambda: {
        one.value for one in (*gemini.FinishReason, *gemini.BlockedReason) if "UNSPECIFIED" not in one.value
    },
    "bedrock": lambda: bedrock("StopReason"),
}


@pytest.mark.parametrize("subject", CLASSED)
def test_every_type_of_the_sdk_has_a_class(subject):
    listed, classes = CLASSED[subject]
    known = listed()
    assert len(known) > 3
    assert known - set(" ".join(classes.values()).split()) == set()


@pytest.mark.parametrize("format", STOP_REASONS)
def test_every_stop_reason_of_the_sdk_has_a_class(format):
    known = STOP_REASONS[format]()
    assert len(known) > 3
    assert {word for word in known if word.lower() not in ENDINGS} == set()


def test_no_call_runs_after_a_reason_on_which_anthropics_own_runner_stops():
    from anthropic.lib.tools._beta_runner import _STOP_REASON_STEPS

    for reason, step in _STOP_REASON_STEPS.items():
        is_plain_end = reason in ("end_turn", "stop_sequence")  # compatible hosts end on these with calls
        expected = {"run_tools": {"done"}, "resume": {"paused"}, "stop": {"cut", "refused"}}[step]
        assert ENDINGS[reason] in ({"done"} if is_plain_end else expected)
