"""The interactive front end of `turnkeep chat`."""
