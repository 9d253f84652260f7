// Holds browser tabs for the tests. Each line of stdin is [tab, action, ...arguments], and gets one line back.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

class Tab {
  runs = []; // for each request, the events that came
  pending = new Set();

  constructor(id, base) {
    Object.assign(this, { id, base });
  }

  moveTo(base) {
    this.base = base;
  }

  // Starts something, as a click would, and does not wait for it.
  start(promise) {
    this.pending.add(promise);
    promise.catch((error) => (this.error = error)).finally(() => this.pending.delete(promise));
  }

  // Both clients accept a stream that was cut, so the tests see what came over the wire too.
  fetch = async (url, options) => {
    const run = { events: [], open: true };
    this.runs.push(run);
    const close = () => (run.open = false);
    options.signal?.addEventListener("abort", close);
    const response = await fetch(this.base + url, options).catch((error) => Promise.reject((close(), error)));
    run.status = response.status;
    if (response.status !== 200) return close(), response;
    const [own, theirs] = response.body.tee();
    (async () => {
      let rest = "";
      for await (const text of own.pipeThrough(new TextDecoderStream())) {
        const lines = (rest + text).split("\n");
        rest = lines.pop();
        for (const line of lines) if (line.startsWith("data: {")) run.events.push(JSON.parse(line.slice(6)));
      }
    })().catch(() => {}).finally(close);
    return new Response(theirs, response);
  };

  look() {
    const { messages, runs, error } = this;
    return { messages, runs, warnings, error: error && String(error), busy: this.busy || this.pending.size > 0 || runs.some((run) => run.open) };
  }
}

class AiSdkTab extends Tab {
  async open(version) {
    const ai = (this.ai = await import(version));
    const state = {
      status: "ready",
      messages: [],
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (index, message) => (state.messages = state.messages.map((old, at) => (at === index ? structuredClone(message) : old))),
      snapshot: (value) => structuredClone(value),
    };
    this.chat = new (class extends ai.AbstractChat {})({
      id: this.id,
      state,
      transport: new ai.DefaultChatTransport({ api: "/chat", fetch: this.fetch }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
      onToolCall: () => warnings.push("the client was asked to run a tool"),
    });
  }

  get messages() { return this.chat.messages; }
  get error() { return this.chat.error; }
  set error(error) { warnings.push(String(error)); }
  get busy() { return ["submitted", "streaming"].includes(this.chat.status); }

  async history() {
    const messages = await (await fetch(`${this.base}/chat/${encodeURIComponent(this.id)}`)).json();
    return messages.length ? (await this.ai.validateUIMessages({ messages }), messages) : [];
  }

  async load() { this.chat.messages = await this.history(); this.resume(); }
  resume() { this.start(this.chat.resumeStream()); }
  send(text) { this.start(this.chat.sendMessage({ text })); }
  edit(index, text) { this.start(this.chat.sendMessage({ text, messageId: this.messages[index].id })); }
  regenerate() { this.start(this.chat.regenerate()); }
  disconnect() { return this.chat.stop(); }

  async decide(approved) {
    for (const part of this.messages.at(-1).parts.filter((part) => part.state === "approval-requested")) {
      await this.chat.addToolApprovalResponse({ id: part.approval.id, approved });
    }
  }
}

class AgUiTab extends Tab {
  open() {
    this.agent = new HttpAgent({ url: "/ag-ui", threadId: this.id, fetch: this.fetch });
  }

  get messages() { return this.agent.messages; }

  run(parameters) {
    this.error = undefined;
    const onRunErrorEvent = ({ event }) => void (this.error = event.message);
    this.start(this.agent.runAgent(parameters, { onRunErrorEvent }));
  }

  load() { this.run(); }
  resume() { this.run(); }
  disconnect() { this.agent.abortRun(); }

  send(content) {
    this.agent.addMessage({ id: randomUUID(), role: "user", content });
    this.run();
  }

  edit(index, content) {
    this.agent.setMessages([...this.messages.slice(0, index), { ...this.messages[index], content }]);
    this.run();
  }

  regenerate() {
    this.agent.setMessages(this.messages.slice(0, this.messages.findLastIndex(({ role }) => role === "user") + 1));
    this.run({ forwardedProps: { regenerate: true } });
  }

  decide(approved) {
    const answer = ({ id }) => ({ interruptId: id, status: "resolved", payload: { approved } });
    this.run({ resume: this.agent.pendingInterrupts.map(answer) });
  }
}

// The AG-UI client lets the failure of a body that it has given up on go unhandled.
process.on("unhandledRejection", () => {});

const tabs = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const [name, action, ...values] = JSON.parse(line);
  try {
    if (action === "open") {
      const [client, id, base] = values.splice(0);
      tabs.set(name, new (client === "ag-ui" ? AgUiTab : AiSdkTab)(id, base));
      values.push(client);
    }
    console.log(JSON.stringify({ value: (await tabs.get(name)[action](...values)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ thrown: error.stack }));
  }
}
