"""A tool's JSON Schema, in the form that providers take at its top: one object, with no alternatives."""

from typing import Any

from turnkeep.model.values import to_json
from turnkeep.providers.shapes import Json

_COMBINERS = ("allOf", "anyOf", "oneOf")
_MOST_STEPS = 1000


def with_type(schema: Json) -> Json:
    if schema.get("type") == "object" or (schema.get("type") and type(schema["type"]) is not list):
        return schema
    return {"type": "object", **{key: value for key, value in schema.items() if key != "type"}}


def as_one_object(schema: Json) -> Json:
    """The result accepts all that the schema does. What it cannot say goes into its description."""
    if not any(key in schema for key in (*_COMBINERS, "$ref")):
        return with_type(schema)
    return with_type(_Flattening(schema).flat(schema))


class _Flattening:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._steps = 0
        self._followed: list[str] = []

    def flat(self, schema: Any) -> Json:
        self._steps += 1
        if type(schema) is not dict or self._steps > _MOST_STEPS:
            return {}
        flat = {key: value for key, value in schema.items() if key not in (*_COMBINERS, "$ref")}
        if (
            type(path := schema.get("$ref")) is str
            and path not in self._followed
            and len(self._followed) < 50
        ):
            self._followed.append(path)
            target = self.flat(self._at(path))
            self._followed.pop()
            flat = _joined({**target, **flat}, [target], is_choice=False)
        for key in _COMBINERS:
            if type(schema.get(key)) is list:
                branches = [self.flat(one) for one in schema[key]]
                objects = [one for one in branches if one.get("type", "object") == "object"]
                flat = _joined(flat, objects, is_choice=key != "allOf")
        return flat

    def _at(self, path: str) -> Any:
        found: Any = self._root if path.startswith("#/") else None
        for step in path.split("/")[1:]:
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if type(found) is dict else None
        return found


def _properties(schema: Json) -> Json:
    return schema["properties"] if type(schema.get("properties")) is dict else {}


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if type(name) is str] if type(names) is list else []


def _joined(schema: Json, branches: list[Json], *, is_choice: bool) -> Json:
    forms: dict[str, list[Any]] = {}
    for branch in branches:
        for name, form in _properties(branch).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    combiner = "anyOf" if is_choice else "allOf"
    properties = {name: found[0] if len(found) == 1 else {combiner: found} for name, found in forms.items()}
    needs = [_required(branch) for branch in branches]
    required = [name for names in needs for name in names]
    if is_choice:
        required = [name for name in required if all(name in names for names in needs)]
    joined = {**schema, "properties": properties | _properties(schema)}
    if required := list(dict.fromkeys([*_required(schema), *required])):
        joined["required"] = required
    if is_choice and any(set(names) - set(required) for names in needs):
        choices = f"Give at least one of these sets of properties: {' or '.join(map(to_json, needs))}."
        joined["description"] = f"{schema.get('description') or ''} {choices}".strip()
    return joined
