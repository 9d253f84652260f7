"""System prompts and tool definitions, which a caller may give in any provider's shape."""

import re
from typing import Any

from msgspec import Struct

from turnkeep.model.errors import InvalidInput
from turnkeep.providers.schemas import as_one_object, with_type
from turnkeep.providers.shapes import Json, label

_SCHEMA_KEYS = ("parameters", "input_schema", "parameters_json_schema", "parametersJsonSchema")


class Function(Struct):
    """A tool that the caller runs. `custom` is the input's format, for one that takes free text."""

    name: str
    description: str | None
    schema: Json
    strict: bool = False
    custom: Json | None = None

    def _named(self) -> Json:
        return {"name": self.name, **({"description": self.description} if self.description else {})}

    def declared(self, schema_key: str, wrapper: str = "") -> Json:
        """For a provider that wants one plain object at the top of a schema."""
        schema = as_one_object(self.schema)
        strict = {"strict": True} if self.strict else {}
        return {**self._named(), schema_key: {wrapper: schema} if wrapper else schema, **strict}

    def for_gemini(self) -> Json:
        return {**self._named(), "parameters_json_schema": with_type(self.schema)}

    def as_custom(self, *, nested: bool) -> Json:
        """Chat keeps a grammar under a key of its own, and Responses beside the format's type."""
        format = self.custom or {}
        if nested and format.get("type") == "grammar":
            grammar = {key: value for key, value in format.items() if key != "type"}
            format = {"type": "grammar", "grammar": grammar}
        return {**self._named(), **({"format": format} if format else {})}


def is_built_in(tool: Json) -> bool:
    """Whether this may be a tool that an OpenAI-compatible host runs itself. Anthropic dates its own."""
    kind = label(tool, "type")
    return kind not in ("", "function", "custom") and not re.search(r"_\d{8}$", kind)


def functions_of(tool: Json) -> list[Function]:
    """The functions in a definition of any shape."""
    if type(tool.get("tools")) is list:  # Bedrock's toolConfig, or a namespace of Responses
        inner = [one for one in tool["tools"] if not (type(one) is dict and "cachePoint" in one)]
        return [
            found for one in inner for found in (functions_of(one) if type(one) is dict else [_function(one)])
        ]
    for key in ("function_declarations", "functionDeclarations"):
        if type(tool.get(key)) is list:
            return [_function(one) for one in tool[key]]
    if (tool.get("type") or "function") not in ("function", "custom"):
        raise InvalidInput(f"the tool type {tool['type']!r:.60} belongs to another provider; leave it out")
    if tool.get("type") == "custom" and not any(key in tool for key in _SCHEMA_KEYS):
        return [_custom(tool.get("custom") or tool)]
    return [_function(tool.get("function") or tool.get("toolSpec") or tool)]


def _custom(spec: Any) -> Function:
    """Where there are no such tools, it is a function of one text, which is how its calls are stored."""
    function, given = _function(spec), spec.get("format")
    format = dict(given) if type(given) is dict else {}
    if type(format.get("grammar")) is dict:
        format |= format.pop("grammar")
    text = {"type": "string"}
    if grammar := label(format, "definition"):
        text["description"] = f"Must match this {label(format, 'syntax')} grammar:\n{grammar}"
    function.schema = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    function.custom = format
    return function


def _function(spec: Any) -> Function:
    if type(spec) is not dict or type(spec.get("name")) is not str or not spec["name"]:
        raise InvalidInput(f"a tool needs a name, a description and parameters, unlike {spec!r:.80}")
    schema = next((spec[key] for key in _SCHEMA_KEYS if spec.get(key)), None)
    if type(spec.get("inputSchema")) is dict:
        schema = spec["inputSchema"].get("json", spec["inputSchema"])
    if schema is not None and type(schema) is not dict:
        raise InvalidInput(f"the parameters of the tool {spec['name']} must be a JSON Schema object")
    if schema and type(schema.get("type")) is str and schema["type"].isupper():
        schema = _as_json_schema(schema)
    schema = schema or {"type": "object", "properties": {}}
    return Function(spec["name"], spec.get("description"), schema, spec.get("strict") is True)


def _as_json_schema(schema: Any) -> Any:
    """Gemini's own `Schema` has its types in capitals, and may have its keywords in snake case."""
    if type(schema) is list:
        return [_as_json_schema(one) for one in schema]
    if type(schema) is not dict:
        return schema
    converted: Json = {}
    for given, value in schema.items():
        first, *rest = given.split("_")
        key = first + "".join(map(str.title, rest))
        if value is None or key in ("nullable", "propertyOrdering"):
            continue
        if key == "type" and type(value) is str:
            value = [value.lower(), "null"] if schema.get("nullable") else value.lower()
        elif key in ("items", "anyOf", "additionalProperties"):
            value = _as_json_schema(value)
        elif key in ("properties", "defs") and type(value) is dict:
            value = {name: _as_json_schema(one) for name, one in value.items()}
        elif key == "ref" and type(value) is str:
            value = value.replace("#/defs/", "#/$defs/")
        converted[f"${key}" if key in ("defs", "ref") else key] = value
    return converted


def system_blocks(system: Any) -> str | list[Json]:
    """A string as it is; anything else as a list of blocks. Blank text is left out."""
    if type(system) is str:
        return system if system.strip() else []
    if type(system) is dict:
        return system_blocks(_content_of(system) if _is_message(system) else [system])
    if type(system) is not list or not all(type(block) in (str, dict) for block in system):
        raise InvalidInput(f"system must be a string or a list of text blocks, not {system!r:.60}")
    blocks: list[Json] = []
    for index, block in enumerate(system):
        if type(block) is str or _is_message(block):
            inner = system_blocks(block)
            blocks += [{"text": inner}] if isinstance(inner, str) else inner
        elif type(block.get("text")) is str:
            blocks += [block] if block["text"].strip() else []
        elif "text" not in block and {"cachePoint", "guardContent"} & block.keys():  # Bedrock's
            blocks.append(block)
        else:
            raise InvalidInput(f"system[{index}] must hold its text as a string, unlike {block!r:.60}")
    return blocks


def _is_message(block: Json) -> bool:
    return "parts" in block or "content" in block


def _content_of(message: Json) -> Any:
    return message.get("parts") or message.get("content") or ""


def system_text(blocks: str | list[Json]) -> str:
    return blocks if isinstance(blocks, str) else "\n\n".join(one["text"] for one in blocks if "text" in one)
