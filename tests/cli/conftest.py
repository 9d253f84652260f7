import os
import sys
from contextlib import chdir
from subprocess import CompletedProcess

import pytest

import turnkeep.cli


@pytest.fixture
def call_cli(monkeypatch, capsys):
    """Like `run_cli`, but in this process, which saves the start of Python."""

    def call(*arguments, input="", cwd=os.curdir):
        reading, writing = os.pipe()
        os.write(writing, input.encode())
        os.close(writing)
        monkeypatch.setattr(sys, "argv", ["turnkeep", *map(str, arguments)])
        with open(reading) as stdin, chdir(cwd), pytest.raises(SystemExit) as exit:
            monkeypatch.setattr(sys, "stdin", stdin)
            turnkeep.cli.main()
        return CompletedProcess(arguments, exit.value.code, *capsys.readouterr())

    return call
