"""Thin commands over the public Python functions."""
