"""Removing secrets: from what is stored, from what live writers hold, and from what is being written."""
