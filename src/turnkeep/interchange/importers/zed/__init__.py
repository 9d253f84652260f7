"""The importer for Zed."""
