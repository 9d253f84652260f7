"""The rows of a log: its entries, their blobs, and the deltas of the reply under way."""
