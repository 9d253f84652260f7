"""Waits for something that another thread or process does."""

import time


def wait_until(condition, seconds=20):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"this did not happen within {seconds} seconds"
        time.sleep(0.01)
    return value
