"""All SQL, the payload codec and migrations."""
