import os

import pytest

collect_ignore_glob = [] if os.environ.get("TURNKEEP_REAL") else ["test_*.py"]


@pytest.fixture
def machine(tmp_path):
    from tests.real.programs import Machine

    yield (machine := Machine(tmp_path))
    machine.close()
