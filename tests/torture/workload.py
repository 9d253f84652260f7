"""An agent that makes every kind of write, and says after each what the store has acknowledged."""

import asyncio
import json
import threading
from contextlib import suppress
from datetime import timedelta

import turnkeep
import turnkeep.aio
from tests.support import model_events
from tests.support.encryption import KEY
from tests.support.model_server import Call, Reply
from tests.support.turns import ask_for_tools, say

FORMATS = ("anthropic", "openai-chat", "openai-responses", "gemini", "bedrock")
IMPORTED_MESSAGES = 30
_REWIND_NUMBERS = "UPDATE sqlite_sequence SET seq = ? WHERE name = 'logs'"


class Agent:
    def __init__(self, store, folder, rng, tell):
        self.store, self.folder, self.rng, self.tell = store, folder, rng, tell
        self.session = store.resume("s", create=True)

    def name(self, kind):
        return f"{kind}-{self.rng.getrandbits(48):012x}"

    def step(self):
        self.run_calls()
        steps = {
            self.prompt: 4, self.reply: 4, self.batch: 1, self.compact: 1, self.rewind: 1, self.fork: 1,
            self.state: 2, self.edit_file: 1, self.reopen: 1, self.import_: 1, self.redact: 1, self.prune: 1,
            self.stop: 1, self.decide: 1, self.give_up: 0.5, self.regenerate: 1, self.serve: 0.5,
            self.change_keys: 0.5, self.erase: 0.5, self.reuse_a_number: 0.3,
        }  # fmt: skip
        self.rng.choices(list(steps), list(steps.values()))[0]()

    def prompt(self):
        text = self.name("prompt") + " " + self.rng.randbytes(self.rng.choice([10, 3000])).hex()
        image = [turnkeep.File("application/zip", self.rng.randbytes(5000))] * (self.rng.random() < 0.2)
        message = self.session.add_user([text, *image])
        self.tell("message", message.id, text)
        return message

    def batch(self):
        """Long enough to be sealed."""
        texts = [self.name("batch") for _ in range(40)]
        given = [{"role": "user", "content": text} for text in texts]
        self.session.append(given, format="openai-chat")
        self.tell("texts", texts)

    def reply(self):
        self.prompt()
        format = self.rng.choice(FORMATS)
        calls = [Call("tool", {"n": n}) for n in range(self.rng.randrange(3))]
        scripted = Reply(self.name("reply") * 2, calls, thinking="hmm", piece=24)
        with self.session.reply(self.session.history(format, model="model")) as reply:
            for event in model_events.script(format, scripted)[1]:
                # After a redaction, a writer holds back the end of its text, where the secret may begin.
                if reply.feed(event) and not self.session._writer.codec.filter:
                    self.tell("delta", reply.text)
        self.tell("message", reply.message.id, reply.text)

    def run_calls(self):
        """Ask, side by side, for every call of the last reply: the finished and the unknown ones too."""
        recent = [call for message in self.session.transcript(limit=4) for call in message.tool_calls]
        failures = []

        def run(call):
            def tool(n):
                self.tell("effect", call.key)
                return f"output of {call.key}"

            try:
                with suppress(turnkeep.OutcomeUnknown, turnkeep.InvalidState, turnkeep.Stopped):
                    self.tell("result", call.key, self.session.run_tool(call.key, tool).output)
            except BaseException as error:
                failures.append(error)

        threads = [threading.Thread(target=run, args=(call,)) for call in recent]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]

    def compact(self):
        summary = self.name("summary")
        self.session.compact(lambda: summary, keep_turns=self.rng.randrange(3))
        self.tell("summary", summary)

    def rewind(self):
        prompt = self.prompt()
        self.session.rewind(prompt.id)
        self.session.redo()
        self.session.rewind(prompt.id)
        self.tell("rewound", prompt.id)

    def fork(self):
        text = self.name("fork")
        with self.session.fork(key=text, input=text) as fork:
            self.tell("fork", fork.id, text)

    def state(self):
        name = self.name("state")
        self.session.grants.allow_host(f"{name}.example")
        self.tell("grant", f"{name}.example")
        self.session.todos.set([name])
        self.session.inputs.admit(name, id=name)
        self.tell("input", name)
        self.tell("message", self.session.inputs.promote(name).id, name)

    def edit_file(self):
        self.session.update(folders=[self.folder])
        prompt, pair = self.prompt(), self.folder / self.name("pair")
        for name in "ab":
            self.session.files.write(pair / name, name)
        self.tell("files", str(pair), prompt.id)
        self.session.rewind(prompt.id, files=True)

    def reopen(self):
        """Someone else writes in between, and the store remembers the session from before."""
        self.prompt()
        self.session.history("anthropic")
        self.session.close()
        self.store.log("s", "other").write([{"role": "user", "content": self.name("between")}], "anthropic")
        self.session = self.store.resume("s")
        requests = [one.history("anthropic").request for one in (self.session, self.store.read("s"))]
        self.tell("stale", requests[0] != requests[1])

    def stop(self):
        self.prompt()
        text, by = self.name("stopped"), self.name("stopper")
        with suppress(turnkeep.Stopped), self.session.reply(self.session.history("anthropic")) as reply:
            reply.write(text)
            assert self.store.control("s").stop(by)
            self.tell("ending", by)
        self.tell("message", reply.message.id, text)

    def give_up(self):
        self.prompt()
        self.session.fail(reason := self.name("reason"))
        self.tell("ending", reason)
        self.session.retry()

    def decide(self):
        self.prompt()
        calls, control = ask_for_tools(self.session, "tool", "tool", "tool", n=0), self.store.control("s")
        for call in calls:
            self.session.hold_tool(call)
        self.tell("decided", control.approve(calls[0]).key, "approved")
        self.tell("decided", control.deny(calls[1], self.name("denial")).key, "denied")
        self.tell("decided", control.finish_tool(calls[2], f"output of {calls[2].key}").key, "finished")

    def regenerate(self):
        self.prompt()
        first = say(self.session, self.name("first"))
        self.session.regenerate(first.id)
        self.tell("siblings", first.id, say(self.session, self.name("second")).id)

    def serve(self):
        """A worker also takes up what earlier ones left."""

        async def turn(session):
            while session.status == "running":
                async with session.reply(await session.history("anthropic")) as reply:
                    await reply.write("served")

        async def main():
            store, id = turnkeep.aio.Store(self.store), self.name("served")
            async with turnkeep.aio.Worker(store, turn, max_tries=100) as worker:
                await worker.submit(id, id)
                self.tell("submitted", id, False)
                async for event in store.follow(id):
                    if event.at_rest:
                        return self.tell("submitted", id, True)
            return None

        asyncio.run(main())

    def change_keys(self):
        """On an encrypted store, a new tenant gets a data key, and every data key is wrapped anew."""
        with self.store.namespace(name := self.name("tenant")).create("s") as session:
            session.add_user(name)
        self.tell("tenant", name)
        if self.store._scope.codec.encrypts:
            self.store.rekey(KEY)

    def erase(self):
        user = self.name("user")
        with self.store.create(user, metadata={"user": user}) as session:
            session.add_user(user)
            session.fork(input=user).close()
        self.tell("erasing", user)
        self.store.erase(metadata={"user": user})
        self.tell("erased", user)

    def reuse_a_number(self):
        """As after a failover, another tenant's session gets the number of one that a handle is open on."""
        name = self.name("lost")
        self.store.namespace(name).create().close()  # making its data key may use up a number
        self.store.create(name).close()
        control, db = self.store.control(name), self.store._db
        self.store.delete(name, permanently=True)
        sql = "SELECT setval(pg_get_serial_sequence('logs', 'log'), ?)" if db.is_server else _REWIND_NUMBERS
        db.write("test", lambda tx: tx.run(sql, control._view.state.log - 1))
        with self.store.namespace(name).create(title="its own") as other:
            assert other._view.state.log == control._view.state.log
            with suppress(turnkeep.SessionNotFound):
                control.update(title="crossed")
            self.tell("crossed", other.info().title != "its own")

    def import_(self):
        name = self.name("import")
        roles = ["user", "assistant"] * (IMPORTED_MESSAGES // 2)
        path = self.folder / f"{name}.json"
        path.write_text(json.dumps([{"role": role, "content": name} for role in roles]))
        self.tell("importing", str(path), name)
        turnkeep.import_sessions(self.store, path)
        self.tell("imported", name)

    def redact(self):
        secret = self.name("secret")
        self.session.add_user(f"the key is {secret}")
        self.store.redact(secret)
        self.tell("redacted", secret)

    def prune(self):
        name = self.name("doomed")
        with self.store.create(name) as doomed:
            doomed.add_user([name, turnkeep.File("application/zip", self.rng.randbytes(3000))])
            with doomed.fork(input=name) as heir:
                self.tell("fork", heir.id, name)
        self.store.delete(name)
        self.store.prune(trash=timedelta(0))
        self.tell("pruned", name)
