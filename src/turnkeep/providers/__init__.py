"""Wire formats: parse messages, fold streams, render requests."""
