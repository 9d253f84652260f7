"""Runs each command once on the lowest versions that pyproject.toml allows. `make lowest` does both steps.

python -m tests.lowest pins   prints those versions, for pip
python -m tests.lowest run    runs the commands
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from pathlib import Path

# The providers' and frameworks' own libraries are left out: they take minutes to install.
EXTRAS = ["postgres", "images", "chat", "web"]
COMMANDS = """
--help
demo
show abc
history abc --for anthropic
list --all
search hello
usage
export abc -o out.json
export abc -o out.html
export abc -o out.md
--db other.db import out.json
fork abc
rewind abc
rename abc Title
pin abc
archive abc
delete abc
restore abc
redact --secrets --yes
prune --trash --yes
backup backup.db
copy copy.db
doctor
completion bash
"""
SET_UP = """
import importlib, turnkeep
for name in "cli.terminal.chat", "storage.postgres.database", "history.images":
    importlib.import_module("turnkeep." + name)
with turnkeep.open() as store, store.create("abc") as session:
    session.add_user("hello <b>")
    with session.reply(session.history("anthropic")) as reply:
        reply.write("```python\\nprint(1)\\n```")
"""


def pins():
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    needs = project["dependencies"] + [n for extra in EXTRAS for n in project["optional-dependencies"][extra]]
    return [f"{bound[1]}=={bound[2]}" for need in needs if (bound := re.match(r"(.+)>=([\d.]+)", need))]


def run():
    environment = os.environ | {"TURNKEEP_DB": "s.db", "PYTHONPATH": str(Path("src").resolve())}
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        subprocess.run([sys.executable, "-c", SET_UP], check=True, **options)
        program = [sys.executable, "-m", "turnkeep"]
        for command in COMMANDS.strip().splitlines():
            subprocess.run([*program, *command.split()], check=True, **options)
        with subprocess.Popen([*program, "web", "--port", "0"], text=True, **options) as viewer:
            try:
                address = re.search(r"http://127\S+", viewer.stdout.readline())[0]
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
                    assert b"turnkeep" in page.read()
            finally:
                viewer.terminate()
    print("The commands work on", ", ".join(pins()))


if __name__ == "__main__":
    print("\n".join(pins())) if sys.argv[1] == "pins" else run()
