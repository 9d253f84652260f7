"""A script that orchestrates subagents, and survives being killed. It runs offline.

python workflow.py --crash   # dies after the second review
python workflow.py           # gets the finished steps back, and does only the rest
"""

import os
import sys

import turnkeep

FILES = ["parser.py", "server.py", "cache.py", "cli.py"]


def say(line: str) -> None:
    print(line + "\n", end="", flush=True)  # in one piece, because threads share the terminal


def ask(session: turnkeep.Session, prompt: str) -> str:
    """One turn of a subagent. The key and the status make it safe to run again."""
    session.add_user(prompt, key=prompt)
    if session.status == "running":
        say(f"asking {session.id}")
        with session.reply(session.history("anthropic")) as reply:
            reply.write(f"Done: {prompt}")  # a real agent feeds a model's stream here
    return session.transcript()[-1].text


def main() -> None:
    with turnkeep.open("workflow.db") as store, store.workflows.run("review-1", input=FILES) as run:

        def review(file: str) -> str:
            return ask(run.actor(f"reviewer-{file}"), f"review {file}")

        def summarise(reviews: list[str]) -> str:
            return ask(run.actor("editor"), f"summarise {len(reviews)} reviews")

        # These steps are safe to repeat, so one that a kill cut short may run again.
        reviews = []
        for file, verdict in run.each("review", review, FILES, workers=2, rerun=True):
            say(f"reviewed {file}")
            reviews.append(verdict)
            if "--crash" in sys.argv and len(reviews) == 2:
                os._exit(1)
        say(run.step("summarise", summarise, reviews, rerun=True))


if __name__ == "__main__":
    main()
