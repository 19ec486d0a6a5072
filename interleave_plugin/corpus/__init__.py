"""Sentences, file readers, taggers and data-bin preparation."""
