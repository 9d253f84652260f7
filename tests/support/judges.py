"""Outside judges of a request: the SDKs' own types, botocore's validator and Mistral's."""

from collections.abc import Iterator
from functools import cache

import pydantic


def judge(request, format):
    """Raises if the provider's own library refuses the request."""
    if format == "gemini":
        from google.genai import types

        types.GenerateContentConfig.model_validate(request.get("config", {}))
        for content in request["contents"]:
            types.Content.model_validate(content)
    elif format == "bedrock":
        from botocore.validate import validate_parameters

        validate_parameters({"modelId": "model", **request}, _converse_shape())
    elif format == "mistral":
        from mistral_common.protocol.instruct.request import ChatCompletionRequest
        from mistral_common.protocol.instruct.validator import MistralRequestValidatorV13, ValidationMode

        parsed = ChatCompletionRequest.from_openai(**{"model": "model", **request})
        MistralRequestValidatorV13(ValidationMode.serving).validate_request(parsed)
    else:
        for key, adapter in _adapters(format).items():
            _exhaust(adapter.validate_python(request.get(key, [])))


def _exhaust(value):
    """Pydantic checks an `Iterable` field only as it is read."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | Iterator):
        for item in value:
            _exhaust(item)


@cache
def _adapters(format):
    if format == "anthropic":
        from anthropic import types

        kinds = {"messages": types.MessageParam, "tools": types.ToolUnionParam}
    elif format == "openai-responses":
        from openai.types import responses

        kinds = {"input": responses.ResponseInputItemParam, "tools": responses.ToolParam}
    else:
        from openai.types import chat

        kinds = {"messages": chat.ChatCompletionMessageParam, "tools": chat.ChatCompletionToolUnionParam}
    return {key: pydantic.TypeAdapter(list[kind]) for key, kind in kinds.items()}


@cache
def _converse_shape():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("Converse").input_shape
