"""Finds secrets and replaces them, in text, values, entries and streams. Pure."""
