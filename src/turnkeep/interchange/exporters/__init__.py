"""One module for each format that can be exported, and what they share."""
