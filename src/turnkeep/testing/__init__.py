"""Test your own agent against full disks, I/O errors and kills at chosen points, and your own adapter."""

from turnkeep.storage.faults import Fault, environment, inject
from turnkeep.testing._scenarios import SCENARIOS, check_adapter
from turnkeep.testing._stage import Outcome, Stage, Step

__all__ = ["SCENARIOS", "Fault", "Outcome", "Stage", "Step", "check_adapter", "environment", "inject"]
