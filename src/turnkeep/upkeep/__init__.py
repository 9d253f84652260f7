"""Keeping a store healthy: the trash, pruning, redaction, backups and the doctor."""
