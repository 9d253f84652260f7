"""Copies a store into another, on either database: a log at a time, each in one verified transaction."""
