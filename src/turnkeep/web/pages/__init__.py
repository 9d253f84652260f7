"""One module a page. Each handler takes a `Visit` and gives a response."""
