"""Accuracy of words, tags and labels under forced decoding."""
