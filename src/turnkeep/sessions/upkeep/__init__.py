"""Keeping a store healthy: the trash, pruning, backups and the doctor."""
