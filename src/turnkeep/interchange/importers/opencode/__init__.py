"""The importer for opencode."""
