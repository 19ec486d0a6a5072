"""Constraints on the tokens that may extend a hypothesis."""
