"""The format 1 release, taken from this repository's history."""

import io
import subprocess
import tarfile

import pytest

from tests.support.children import ROOT

FORMAT_1 = "75c117e58164ba0cd5f2e84e967976d2b4a07d9f"


def unpack_release(folder):
    """Returns the environment in which a child process imports it."""
    found = subprocess.run(["git", "-C", ROOT, "archive", FORMAT_1, "src"], capture_output=True)
    if found.returncode:
        pytest.skip("this checkout lacks the history that holds the format 1 release")
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": f"{folder / 'src'}:{ROOT}"}
