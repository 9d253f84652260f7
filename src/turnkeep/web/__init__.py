"""The local, read-only viewer behind `turnkeep web`."""
