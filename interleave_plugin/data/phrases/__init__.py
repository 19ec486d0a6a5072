"""Training pairs that are derived from the corpus's own aligned phrases."""
