"""Real child processes that run turnkeep from this checkout."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


def child_environment(**extra):
    path = os.pathsep.join(
        [str(ROOT / "src"), str(ROOT), *filter(None, [os.getenv("TURNKEEP_TEST_CHILD_PATH")])]
    )
    # From 3.12 on, Python warns of every fork in a process with threads, which some tests make on purpose.
    return {**os.environ, "PYTHONPATH": path, "PYTHONWARNINGS": "ignore:This process", **extra}


def run_python(code, *arguments, env=None, timeout=120, **options):
    """Run `code` to its end. It finds `arguments` in `sys.argv[1:]`."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = child_environment(**env or {})
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=timeout, **options
    )


@contextmanager
def running_python(code, *arguments, env=None, **options):
    """Start `code` with pipes on stdin and stdout. It is killed when the block ends."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=child_environment(**env or {}), **pipes, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def run_cli(*arguments, env=None, **options):
    command = [sys.executable, "-m", "turnkeep", *map(str, arguments)]
    environment = child_environment(**env or {})
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, **options)
