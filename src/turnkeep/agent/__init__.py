"""The bundled agent and the Agent Client Protocol. It uses only turnkeep's public API."""
