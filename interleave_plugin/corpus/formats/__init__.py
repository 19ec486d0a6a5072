"""Readers and writers of corpus file formats."""
