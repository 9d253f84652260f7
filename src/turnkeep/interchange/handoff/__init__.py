"""Writes a session as another agent would have, so that this agent can resume it."""
