"""The queries behind the doctor, the trash, pruning, redaction and salvage."""
