"""The parts of a `Writer`."""
