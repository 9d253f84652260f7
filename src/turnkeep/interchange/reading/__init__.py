"""Turns a file in any packaging, and in any state of damage, into JSON records or database rows."""
