"""Puts a marker into every public field that takes content. tests/tenants/test_markers.py checks "every"."""

from datetime import UTC, datetime

from tests.support.turns import ask_for_tools
from turnkeep import File, Message, Opaque, Reasoning, Text, Usage, UsageFact


def fill(store, folder, mark):
    """The sessions all have the metadata {"user": mark}, or descend from one. The one returned is live."""
    (folder := folder / f"{mark}-project").mkdir(exist_ok=True)
    labels = {name: f"{name} {mark}" for name in ("title", "summary", "channel", "workspace", "trace")}
    labels |= {"folders": [folder / "more"], "metadata": {"user": mark, f"key {mark}": [{mark: mark}]}}
    id = f"s{len(store.sessions(limit=0, subagents=True, archived=None, deleted=None))}"
    with store.create(id, directory=folder, **labels) as session:
        session.update(**labels)
        _conversation(store, session, mark)
        _state(session, folder, mark)
        session.fork(input=f"forked {mark}", key=f"fork {mark}").close()
    with store.fork(id, input=f"forked again {mark}", key=f"again {mark}") as fork:
        fork.update(metadata={"user": None})
    with store.create(f"{id}-sub", parent=id, directory=folder) as subagent:
        subagent.add_user(f"subagent {mark}")
        _handed_over(subagent.log(f"adapter {mark}"), mark)
    store.log(id, f"adapter {mark}").write([Message("user", [Text(f"guest {mark}")])], entries={"k": mark})
    with store.workflows.run(f"{id}-run", {"input": mark}) as run:
        store.control(run.id).update(metadata={"user": mark}, title=f"run {mark}")
        run.step(f"step {mark}", lambda text: text, f"argument {mark}")
        run.each(f"each {mark}", lambda text: text, [f"item {mark}"], workers=1)
        run.emit(f"event {mark}", {"data": mark})
        run.actor("actor").add_user(f"to an actor {mark}")
    store.prompts.add(
        f"typed {mark}", [File("text/plain", mark.encode())], directory=folder, kind=f"kind {mark}"
    )
    store.settings.set(f"setting {mark}", {"value": mark}, directory=folder)
    store.relink(folder / "gone", folder / "moved")
    store.search(mark)

    live = store.resume(f"{id}-live", create=True, directory=folder, **labels)
    live.add_user(f"live {mark}")
    reply = live.reply(live.history("anthropic")).__enter__()
    reply.write(f"thinking {mark} ", reasoning=True)
    reply.write(f"streaming {mark} ")
    return live, reply


def _handed_over(log, mark):
    log.stream(f"heard {mark}")
    log.end_stream()
    labels = {"workspace": f"workspace {mark}", "trace": f"trace {mark}"}
    fact = UsageFact(key="paid", kind="request", name="gpt-4o", started_at=datetime.now(UTC), **labels)
    log.write(summary=f"summed up {mark}", usage=[fact])


def _conversation(store, session, mark):
    session.add_user(
        [Text(f"prompt {mark}"), File("text/plain", f"{mark} ".encode() * 999, f"{mark}.txt")], key=mark
    )
    parts = [Reasoning(f"thought {mark}", mark), Text(f"long {mark} " * 6000), Opaque({"kept": mark}, mark)]
    session.append(
        [
            Message("assistant", parts, metadata={mark: mark}),
            Message("user", [File("image/png", url=f"https://{mark}.test/a")]),
        ]
    )
    session.append([Message("user", [Text(f"packed {mark} {n}")]) for n in range(10)])
    with session.reply(
        session.history("anthropic", system=f"system {mark}", model="claude-sonnet-4-5")
    ) as reply:
        body = {"type": "message", "role": "assistant", "stop_reason": "end_turn"}
        reply.feed(
            body
            | {
                "content": [{"type": "text", "text": f"fed {mark}"}],
                "usage": {"input_tokens": 90, "output_tokens": 9},
            }
        )
    session.add_user("use tools")
    run, finished, denied, *held = ask_for_tools(session, *"abcdef", argument=mark)
    session.run_tool(run, lambda argument: f"output {argument}")
    session.finish_tool(finished, {"output": mark})
    session.deny_tool(denied, f"denied {mark}")
    for call in held:
        session.hold_tool(call)
    control = store.control(session.id)
    control.approve(held[0].key, by=f"approver {mark}")
    control.deny(held[1].key, f"refused {mark}", by=f"denier {mark}")
    control.finish_tool(held[2].key, f"outside {mark}", by=f"finisher {mark}")
    session.finish_tool(session.next_call(), "done")
    session.fail(f"failed {mark}")
    session.rewind(session.add_user(f"rewound {mark}").id)
    session.compact(f"compacted {mark}")
    session.usage.record(Usage(100, 10), model="claude-sonnet-4-5", provider="anthropic")
    session.add_user("stop this")
    control.stop(by=f"stopper {mark}")


def _state(session, folder, mark):
    for id in "abcd":
        session.inputs.admit(f"queued {mark}", id=f"{id} {mark}")
    session.inputs.edit(f"a {mark}", f"edited {mark}")
    for id, settle in zip(
        "bcd", (session.inputs.cancel, session.inputs.discard, session.inputs.fail), strict=True
    ):
        settle(f"{id} {mark}", f"reason {mark}")
    choices = ("provider", "model", "profile", "speed", "effort", "mode")
    session.preferences.set(**{name: f"{name} {mark}" for name in choices})
    session.preferences.set_draft(f"draft {mark}")
    session.preferences.set_scroll({"at": mark})
    session.todos.set([{"content": f"todo {mark}"}])
    session.goal.set(f"goal {mark}")
    session.entries.put(f"name {mark}", "key", {"value": mark})
    session.entries.write({(f"other {mark}", "key"): mark.encode()})
    session.grants.allow_all(key=f"request {mark}")
    session.grants.allow_host(f"{mark}.example")
    session.grants.allow_write(folder)
    session.grants.set_temp_directory(folder)
    session.project.capture(
        buffers={str(folder / "buffer"): f"unsaved {mark}"}, environment={"VARIABLE": mark}
    )
    session.shared_context.add(session.id, id=f"shared {mark}")
    session.files.write(folder / "file", f"written {mark}")
    session.files.mark_read(folder / "file", f"written {mark}")
    with session.files.edit(folder / "file"):
        (folder / "file").write_text(f"changed {mark}")
    session.files.delete(folder / "file")
