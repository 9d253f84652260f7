"""Test your own agent against full disks, I/O errors and kills at chosen points."""

from turnkeep.storage.faults import Fault, environment, inject

__all__ = ["Fault", "environment", "inject"]
