"""The importer for Codex."""
