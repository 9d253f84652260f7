import base64

import turnkeep
from tests.support.transcripts import ON_ONE_DATABASE, PNG, take, write
from tests.support.turns import context_texts, texts

pytestmark = ON_ONE_DATABASE


def trajectory(*steps, **fields):
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": "run",
        "agent": {"name": "a"},
        "steps": numbered,
        **fields,
    }


def step(source, message, *results, **fields):
    return {"source": source, "message": message, "observation": {"results": list(results)}, **fields}


def test_results_without_an_id_answer_the_steps_calls_or_stand_alone(store, tmp_path):
    call = {"tool_call_id": "c", "function_name": "ls", "arguments": {}}
    metrics = {"prompt_tokens": 10, "completion_tokens": 2}
    document = trajectory(
        step("user", "List"),
        step("agent", "Copied", metrics=metrics, is_copied_context=True),
        step("agent", "Calling", {"content": "a.py"}, tool_calls=[call], metrics=metrics),
        step("agent", "Typing", {"content": "terminal"}),
    )
    transcript = take(store, write(tmp_path / "t.json", document)).transcript()
    assert [(m.role, m.text) for m in transcript[3:]] == [
        ("tool", "a.py"),
        ("assistant", "Typing"),
        ("user", "terminal"),
    ]
    assert (sum(m.is_prompt for m in transcript), sum(bool(m.usage) for m in transcript)) == (1, 1)


def test_a_step_of_an_unknown_speaker_is_never_taken_for_a_prompt(store, tmp_path):
    document = trajectory(step("User", "one"), step(" Agent", "1"), step("critic", "Too short"))
    [file] = turnkeep.import_sessions(store, write(tmp_path / "t.json", document)).files
    assert [(m.role, m.text) for m in store.read("run").transcript()] == [("user", "one"), ("assistant", "1")]
    assert "its source is 'critic'" in file.problems[0]


def test_a_step_that_replaces_the_context_is_a_compaction(store, tmp_path):
    extra = {"context_management": {"type": "compaction", "boundary": "replace"}}
    steps = (
        step("user", "one"),
        step("system", "Summarised", {"content": "So far"}, extra=extra),
        step("user", "two"),
    )
    assert context_texts(take(store, write(tmp_path / "t.json", trajectory(*steps)))) == ["So far", "two"]


def test_references_are_followed_inside_the_folder_and_never_out_of_it(store, tmp_path):
    write(tmp_path / "run/images/a.png", base64.b64decode(PNG))
    secret = write(tmp_path / "secret.json", trajectory(step("user", "outside")))
    (tmp_path / "run/link.json").symlink_to(secret)
    outside = ["../secret.json", str(secret), "link.json"]
    links = [{"trajectory_path": path} for path in ["child.json", "main.json", *outside]]
    images = [
        {"type": "image", "source": {"media_type": "image/png", "path": p}}
        for p in ["images/a.png", *outside]
    ]
    write(tmp_path / "run/child.json", trajectory(step("user", "referenced")))
    main = trajectory(
        step("user", images),
        step("agent", "Delegating", {"subagent_trajectory_ref": links}),
        subagent_trajectories=[trajectory(step("user", "embedded"))],
    )
    report = turnkeep.import_sessions(store, write(tmp_path / "run/main.json", main))
    assert sorted(texts(store.read(info.id)) for info in store.sessions(parent="run")) == [
        ["embedded"],
        ["referenced"],
    ]
    image, *others = store.read("run").transcript()[0].parts
    assert (image.data, [type(part) for part in others]) == (base64.b64decode(PNG), [turnkeep.Text] * 3)
    assert len(report.files[0].skipped) == 3
