"""Factored tags: embeddings and an output layer built from tag attributes."""
