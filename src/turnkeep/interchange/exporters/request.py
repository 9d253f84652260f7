"""A session as a provider's own messages."""

import json

import msgspec

from turnkeep import SessionReader


def export_request(reader: SessionReader, format: str) -> str:
    """The request that the provider accepts: its list of messages, beside any system prompt."""
    return json.dumps(reader.history(format).request, indent=2, default=msgspec.to_builtins) + "\n"
