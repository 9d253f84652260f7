"""Full-text search. The index only narrows the field: every hit is checked against the stored text."""
