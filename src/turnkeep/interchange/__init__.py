"""Import of other tools' transcripts, and export."""
