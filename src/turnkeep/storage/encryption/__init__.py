"""Encryption at rest: the keys of each namespace, and the codec that uses them."""
