import pytest

from turnkeep.interchange.html.diffs import diff_of_file, diffs_of_call

PATCH = "*** Begin Patch\n*** Update File: a.py\n@@ def f\n keep\n-old\n+new\n*** End Patch"
CHANGE = [("same", "keep"), ("removed", "old"), ("added", "new")]


@pytest.mark.parametrize(
    "arguments",
    [
        {"file_path": "a.py", "old_string": "keep\nold", "new_string": "keep\nnew"},
        {"filePath": "a.py", "oldString": "keep\nold", "newString": "keep\nnew"},
        {"path": "a.py", "edits": [{"oldText": "keep\nold", "newText": "keep\nnew"}]},
        {"input": PATCH},
        {"command": ["apply_patch", PATCH]},
    ],
)
def test_the_well_known_editing_tools_give_a_diff(arguments):
    [diff] = diffs_of_call("edit", arguments)
    assert diff.path == "a.py"
    assert [line for line in diff.lines if line.kind != "hunk"] == CHANGE


def test_a_written_file_is_all_additions():
    [diff] = diffs_of_call("Write", {"file_path": "a.py", "content": "one\ntwo\n"})
    assert (diff.added, diff.removed) == (2, 0)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"path": "a", "content": "x"}, {"edits": [1, None]}, {"old_string": 1, "new_string": []}],
)
def test_other_calls_give_none(arguments):
    assert diffs_of_call("send", arguments) == []


def test_a_small_change_to_a_large_file_shows_its_line_and_little_else():
    before = "".join(f"line {number}\n" for number in range(1, 50_001)).encode()
    diff = diff_of_file("big", before, before.replace(b"line 30000\n", b"changed\n"))
    assert diff.lines[0] == ("hunk", "Line 29997")
    assert (diff.added, diff.removed, len(diff.lines)) == (1, 1, 9)


def test_a_binary_file_is_only_described():
    assert diff_of_file("a.bin", None, b"\0\1").lines == [("hunk", "Binary file: 0 bytes before, 2 after")]
