"""turnkeep: the durable session store for AI agents."""
