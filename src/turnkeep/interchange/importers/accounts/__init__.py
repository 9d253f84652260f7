"""The importers for what ChatGPT and Claude send when an account is exported."""
