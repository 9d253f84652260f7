"""The Agent Client Protocol: the bundled agent as a server, and a recording proxy for any other."""
