"""The worker: it finds the sessions that have work, and runs their turns."""
