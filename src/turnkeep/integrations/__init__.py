"""Adapters for agent frameworks, one package each. They use only turnkeep's public API.

Public are the names in each package's `__all__`.
"""
