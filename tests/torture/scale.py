"""These tests run briefly with all the others, and at full size under `make torture`."""

import os

FULL = os.environ.get("TURNKEEP_TORTURE") == "full"
SEED = int(os.environ.get("TURNKEEP_SEED", "1"))


def scaled(short, full):
    return full if FULL else short


def figure(text):
    print(f"\n    {text}")
