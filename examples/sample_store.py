"""Writes a few made-up sessions, to try the viewer on. It needs no model and no network.

python examples/sample_store.py sample.db
turnkeep --db sample.db web --open
"""

import sys
import time

import turnkeep

SHOP, DOCS = "/srv/checkout", "/srv/handbook"

RETRY_BEFORE = """\
for attempt in range(MAX_ATTEMPTS):
    key = uuid4().hex
    try:
        return gateway.charge(order, key=key)
"""
RETRY_AFTER = """\
key = f"order-{order.id}"
for attempt in range(MAX_ATTEMPTS):
    try:
        return gateway.charge(order, key=key)
"""
DIAGNOSIS = """\
Each retry makes a **new idempotency key**, so the gateway takes it for a new charge. \
The key has to come from the order:"""
ADVICE = """\
Staging already runs the fix, so I did not deploy again. To find the customers to refund:

```sql
SELECT order_id, count(*) AS charges FROM payments
WHERE status = 'captured' GROUP BY order_id HAVING count(*) > 1;
```"""


def answer(session, text="", *, thinking="", tool="", **arguments):
    """Record a reply as Anthropic's API would give it, and return its tool call, if it has one."""
    history = session.history("anthropic", model="sample-large")
    blocks = [{"type": "thinking", "thinking": thinking, "signature": "sample"}] if thinking else []
    blocks += [{"type": "text", "text": text}] if text else []
    if tool:
        blocks.append(
            {"type": "tool_use", "id": f"toolu_{len(history.messages)}", "name": tool, "input": arguments}
        )
    cached = 1400 * (len(history.messages) - 1)
    usage = {"input_tokens": 1800, "cache_read_input_tokens": cached, "output_tokens": 90 + len(text)}
    stop_reason = "tool_use" if tool else "end_turn"
    with session.reply(history) as reply:
        reply.feed(
            {
                "type": "message",
                "role": "assistant",
                "content": blocks,
                "stop_reason": stop_reason,
                "usage": usage,
            }
        )
    return reply.tool_calls[0] if tool else None


def run(session, call, output, seconds=0.01):
    session.start_tool(call)
    time.sleep(seconds)
    session.finish_tool(call, output)


def write_short_sessions(store):
    for directory, prompt, reply in [
        (DOCS, "Draft the on-call guide", "I started with how to page the next person."),
        (DOCS, "Find broken links in the handbook", "Three links point at the old wiki."),
        (SHOP, "Upgrade the payment SDK", "Done. `charge()` now takes its key by keyword."),
        (SHOP, "Speed up the order history query", "An index on `(customer_id, placed_at)` spares the sort."),
        (SHOP, "Add VAT to invoices", "Invoices now list the net amount, the rate and the tax."),
        (SHOP, "Why is test_refunds flaky?", "It reads the clock twice, and fails across midnight."),
    ]:
        with store.create(directory=directory) as session:
            session.add_user(prompt)
            answer(session, reply)


def write_long_session(store):
    with store.create("double-charge", directory=SHOP, title="Customers are charged twice") as session:
        session.add_user(
            "Some customers are charged twice when the gateway times out. Find the cause and fix it."
        )
        thinking = "A timeout followed by a second charge points at the retry loop."
        search = answer(session, thinking=thinking, tool="grep", pattern="gateway.charge", path="src")
        run(session, search, "src/payments/retry.py:24:        return gateway.charge(order, key=key)", 0.04)
        edit = {"path": "src/payments/retry.py", "old_text": RETRY_BEFORE, "new_text": RETRY_AFTER}
        run(session, answer(session, DIAGNOSIS, tool="edit", **edit), "Edited src/payments/retry.py")
        run(session, answer(session, tool="bash", command="pytest tests/payments -q"), "42 passed", 1.2)
        # The session closes with this call under way, as if the agent had been killed.
        session.start_tool(answer(session, tool="bash", command="./deploy.sh staging"))

    with store.resume("double-charge") as session:
        run(session, answer(session, tool="bash", command="./deploy.sh --status"), "staging: up to date", 0.2)
        answer(session, ADVICE)

        dropped = session.add_user("Refund them all now.")
        answer(session, "That would move money. Shall I list the orders first?")
        session.rewind(dropped.id)
        with session.fork() as fork:
            fork.update(title="Try a lock on the order instead")
            fork.add_user("Try a lock on the order instead.")
            answer(fork, "A lock stops parallel charges, but not a retry after a timeout.")
        with store.create(directory=SHOP, parent=session.id) as subagent:
            subagent.add_user("Audit the other retry loops")
            answer(subagent, "Refunds and payouts already derive their keys.")

        session.compact("Retries made new idempotency keys. That is fixed, tested and on staging.")
        session.add_user("Write the incident note.")
        try:
            with session.reply(session.history("anthropic", model="sample-large")) as reply:
                reply.write("**Summary.** When the gateway timed out, our retry")
                raise ConnectionError("the stream broke off")
        except ConnectionError:
            pass  # what had come is kept


if __name__ == "__main__":
    with turnkeep.open(sys.argv[1] if len(sys.argv) > 1 else "sample.db") as store:
        if store.sessions(limit=1):
            sys.exit("That store already has sessions; name a new file.")
        write_short_sessions(store)
        write_long_session(store)
