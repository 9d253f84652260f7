"""Following a session from any process."""
