"""The JSON text of tool arguments."""

from turnkeep.model.values import to_json


def test_flat_arguments_are_spelled_as_nested_ones_are():
    flat = {"text": "".join(map(chr, range(0x3000))) + "😀", "count": 10**30, "on": True, "none": None}
    for value in (flat, {"text": "\ud800"}, {"ratio": 1e16}):
        assert to_json([value]) == f"[{to_json(value)}]"
