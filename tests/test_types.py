import subprocess
import sys

from tests.support.children import ROOT


def test_no_any_leaks_into_a_users_program(tmp_path):
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path, "tests/typed_program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
