"""What every adapter must do."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

import turnkeep
from turnkeep import InvalidInput, Store, ToolCall
from turnkeep.testing._stage import Step
from turnkeep.testing._trial import Driver, Trial

_HELLO, _AGAIN = "Hello, who are you?", "And what else?"
_ANSWER, _SECOND = Step("I am the first answer."), Step("I am the second answer.", input_tokens=170)
_ENDLESS = Step("This reply goes on", endless=True)
_UNKNOWN = turnkeep.missing_result(ToolCall("", "", status="unknown"))
_DETAILS = {"metadata": {"customer": "ann"}, "parent": "above"}


def _same(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"{what}:\n  found  {found!r}\n  wanted {wanted!r}")


def _calls(store: Store, id: str) -> dict[str, ToolCall]:
    """By tool, without the prefix that a framework may give its name."""
    return {
        call.id.rpartition("_")[2]: call for one in store.read(id).transcript() for call in one.tool_calls
    }


def _statuses(store: Store, id: str) -> dict[str, str]:
    return {name: call.status for name, call in _calls(store, id).items()}


def _is_settled(trial: Trial, *prompts: str, requests: int | None = None) -> None:
    """The turn is over, each prompt is there once, and any provider would take the conversation."""
    with trial.opened() as store:
        reader = store.read(trial.id)
        _same((reader.status, reader.needs_reply), ("idle", False), "the status after a finished turn")
        _same([one.text for one in reader.transcript() if one.is_prompt], [*prompts], "the stored prompts")
        _same(bool(reader.info().source), True, "whether the session has a source")
        for format in ("anthropic", "openai-chat", "gemini"):
            _same(turnkeep.check(reader.history(format).messages, format), [], f"faults in {format}")
        if requests is not None:
            total = store.usage.total()
            _same(
                [total.input_tokens, total.output_tokens], trial.tokens, "usage, beside the framework's count"
            )
            _same(total.requests, requests, "the number of requests")


def _told(trial: Trial, text: str, times: int = 1) -> None:
    request = trial.requests[-1]
    _same(request.count(json.dumps(text)[1:-1]), times, f"how often {text!r} is in the request {request}")


def _plain(trial: Trial, streams: bool = False) -> None:
    _same(trial.run(_HELLO, _ANSWER, streams=streams), _ANSWER.text, "the answer")
    _same(trial.run(_AGAIN, trial.call("look"), _SECOND, streams=streams), _SECOND.text, "the answer")


def _after_plain(trial: Trial) -> None:
    _is_settled(trial, _HELLO, _AGAIN, requests=3)
    with trial.opened() as store:
        said = [one.text for one in store.read(trial.id).transcript() if one.role == "assistant" and one.text]
        _same(said, [_ANSWER.text, "Let me see.", _SECOND.text], "the stored replies")
        _same(store.usage.total().tool_calls, 1, "the number of tool calls")


def _structured(trial: Trial) -> None:
    for prompt in (_HELLO, _AGAIN):
        output = trial.run(prompt, Step(output={"answer": 42}), is_structured=True, streams=prompt == _HELLO)
        _same(output, {"answer": 42}, "the structured output")


def _parallel(trial: Trial) -> None:
    trial.run(_HELLO, trial.call("slow", "look"), _ANSWER)
    trial.run(_AGAIN, _SECOND)
    _same(trial.effects, ["look", "slow"], "the tools that ran")


def _subagent(trial: Trial) -> None:
    trial.run(_HELLO, trial.call("delegate"), Step("The subagent has looked.", input_tokens=7), _ANSWER)


def _after_subagent(trial: Trial) -> None:
    _is_settled(trial, _HELLO, requests=3)
    with trial.opened() as store:
        children = store.sessions(parent=trial.id)
        _same([(one.kind, one.status) for one in children], [("subagent", "idle")], "the sessions under it")
        child = store.read(children[0].id)
        _same(child.transcript()[-1].text, "The subagent has looked.", "the subagent's answer")
        _same(child.usage.total().input_tokens, 7, "the subagent's own usage")


def _hold_a_refund(trial: Trial, streams: bool = False) -> str:
    trial.run(_HELLO, trial.call("look", "refund"), streams=streams)
    _same(trial.effects, ["look"], "the tools that ran before the decision")
    if not trial.has_store:
        return ""
    with trial.opened() as store, store.resume(trial.id) as session:
        _same((session.status, session.next_call()), ("waiting", None), "the status and the next call")
        _same(_statuses(store, trial.id), {"look": "finished", "refund": "waiting"}, "the calls")
        return _calls(store, trial.id)["refund"].key


def _approval(trial: Trial) -> None:
    if key := _hold_a_refund(trial):
        with trial.opened() as store:
            store.control(trial.id).approve(key, by="ann")
    _same(trial.run(None, _ANSWER), _ANSWER.text, "the answer")
    trial.run(_AGAIN, _SECOND)
    if trial.has_store:  # a framework by itself may run the finished call again
        _same(trial.effects, ["look", "refund"], "the tools that ran")


def _denial(trial: Trial) -> None:
    key = _hold_a_refund(trial, streams=True)
    trial.run(None)  # with no decision, nothing happens
    with trial.opened() as store:
        store.control(trial.id).deny(key, "Not above ten euros.")
    trial.run(None, _ANSWER, streams=True)
    _told(trial, "Not above ten euros.")
    trial.run(_AGAIN, _SECOND)
    _told(trial, "Not above ten euros.")
    _same(trial.effects, ["look"], "the tools that ran")
    _is_settled(trial, _HELLO, _AGAIN, requests=3)


def _is_streaming(store: Store, id: str) -> bool:
    return any(_ENDLESS.text + " and" in one.text for one in store.read(id).transcript()[-1:])


def _stop(trial: Trial) -> None:
    with trial.running(_HELLO, _ENDLESS, streams=True, raises="stopped") as child:
        child.until(lambda store: _is_streaming(store, trial.id), "text was streaming")
        trial.run(_AGAIN, raises="session_busy")
        with trial.opened() as store:
            _same(store.read(trial.id).status, "running", "the status")
            store.control(trial.id).stop()
        child.finish()
    with trial.opened() as store:
        reader = store.read(trial.id)
        kept = [one.stopped for one in reader.transcript() if one.text.startswith(_ENDLESS.text)]
        _same(
            (reader.status, kept),
            ("stopped", [True]),
            "the status, and whether the text is marked as stopped",
        )
    trial.run(_AGAIN, _SECOND, streams=True)
    _is_settled(trial, _HELLO, _AGAIN)


def _kill_mid_stream(trial: Trial) -> None:
    with trial.running(_HELLO, trial.call("look"), _ENDLESS, streams=True) as child:
        child.until(lambda store: _is_streaming(store, trial.id), "text was streaming")
    with trial.opened() as store:
        store.resume(trial.id, wait=60).close()
        _same(store.read(trial.id).status, "unfinished", "the status after the kill")
    _same(trial.run(None, _ANSWER, streams=True), _ANSWER.text, "the answer")
    _told(trial, "The look tool has run.")
    _told(trial, _HELLO)
    _same(trial.effects, ["look"], "the tools that ran")
    _is_settled(trial, _HELLO)
    with trial.opened() as store:
        kept = [
            one.interrupted for one in store.read(trial.id).transcript() if one.text.startswith(_ENDLESS.text)
        ]
        _same(kept, [True], "whether the streamed text is kept as interrupted")


def _kill_mid_tool(trial: Trial, prompt: str | None = None) -> None:
    wanted = {"look": "finished", "slow": "running"}
    with trial.running(_HELLO, trial.call("look", "slow"), hangs=True) as child:
        child.until(
            lambda store: _statuses(store, trial.id) == wanted and len(trial.effects) == 2, f"{wanted}"
        )
    with trial.opened() as store:
        store.resume(trial.id, wait=60).close()
        _same(_statuses(store, trial.id), wanted | {"slow": "unknown"}, "the calls after the kill")
    for each, answer in ((prompt, _ANSWER), (_AGAIN, _SECOND)):
        trial.run(each, answer)
        _told(trial, "The look tool has run.")
        _told(trial, _UNKNOWN)
    _same(trial.effects, ["look", "slow"], "the tools that ran")
    _is_settled(trial, *filter(None, (_HELLO, prompt, _AGAIN)))


def _retry(trial: Trial) -> None:
    options = {"key": "request-1", **_DETAILS}
    with trial.opened() as store:
        store.create("above").close()
    trial.run(_HELLO, trial.call("look"), Step(fails=True), options=options, raises="")
    with trial.opened() as store:
        info = store.read(trial.id).info()
        _same(
            (info.status, info.parent, info.metadata.get("customer")),
            ("failed", "above", "ann"),
            "the session",
        )
    _same(trial.run(_HELLO, _ANSWER, options=options), _ANSWER.text, "the answer")
    _told(trial, _HELLO)
    _same(trial.run(_HELLO, options=options), _ANSWER.text, "the answer to a request that has had one")
    _same(trial.effects, ["look"], "the tools that ran")
    _is_settled(trial, _HELLO)


def _worker(trial: Trial) -> None:
    trial.run(_HELLO, _ANSWER, in_worker=True)
    trial.run(_AGAIN, trial.call("look"), _SECOND, in_worker=True, streams=True)
    _is_settled(trial, _HELLO, _AGAIN, requests=3)
    with trial.opened() as store, store.resume(trial.id) as session:
        session.regenerate(session.transcript()[-1].id)
    _same(trial.run(None, Step("A better answer."), in_worker=True), "A better answer.", "the answer")
    for text, times in ((_HELLO, 1), (_ANSWER.text, 1), (_AGAIN, 1), (_SECOND.text, 0), ("has run.", 0)):
        _told(trial, text, times)
    _is_settled(trial, _HELLO, _AGAIN, requests=4)


Scenario = Callable[[Trial], None]

# These run under the framework's own store too, and the model must get the same requests.
_WITHOUT_A_FAULT: dict[str, tuple[Scenario, Scenario]] = {
    "plain": (_plain, _after_plain),
    "streamed": (lambda trial: _plain(trial, streams=True), _after_plain),
    "structured output": (_structured, lambda trial: _is_settled(trial, _HELLO, _AGAIN, requests=2)),
    "parallel tools": (_parallel, lambda trial: _is_settled(trial, _HELLO, _AGAIN, requests=3)),
    "subagent": (_subagent, _after_subagent),
    "approval across a restart": (_approval, lambda trial: _is_settled(trial, _HELLO, _AGAIN, requests=3)),
}
_OTHERS: dict[str, Scenario] = {
    "denial": _denial,
    "stop": _stop,
    "kill mid-stream": _kill_mid_stream,
    "kill mid-tool": _kill_mid_tool,
    "kill mid-tool, then a new prompt": lambda trial: _kill_mid_tool(trial, "Never mind that."),
    "retried request": _retry,
    "worker": _worker,
}
SCENARIOS = (*_WITHOUT_A_FAULT, *_OTHERS)


def check_adapter(driver: Driver, scenario: str, target: str | os.PathLike[str] | None = None) -> None:
    """Raise `AssertionError` unless the adapter passes one of `SCENARIOS`, in a new namespace of `target`.

    `await driver(store, stage)` runs one turn, and returns an `Outcome`. Given None for the store, it uses
    the framework's own. Each turn runs in a forked process, which first calls any `driver.prepare`.
    """
    if scenario not in SCENARIOS:
        raise InvalidInput(f"there is no scenario {scenario!r:.60}; use one of {', '.join(SCENARIOS)}")
    with tempfile.TemporaryDirectory() as folder:
        id, target = str(uuid4()), os.fspath(target or Path(folder, "store.db"))
        ours = Trial(driver, Path(folder, "ours"), target, id)
        if scenario in _OTHERS:
            return _OTHERS[scenario](ours)
        converse, check = _WITHOUT_A_FAULT[scenario]
        converse(ours)
        check(ours)
        converse(theirs := Trial(driver, Path(folder, "theirs"), None, id))
        for number, pair in enumerate(zip(ours.requests, theirs.requests, strict=True), 1):
            _same(*pair, f"request {number}, beside that under the framework's own store")
        return None
