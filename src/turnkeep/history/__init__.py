"""Pure functions over a conversation: pairing, context, windows and transcripts."""
