"""Takes the sessions that importers build into the store."""
