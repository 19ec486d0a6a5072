"""Parsing and validation of a study file."""
