"""A session's log in motion: the view of it, its one writer, and the steps that a writer takes."""
