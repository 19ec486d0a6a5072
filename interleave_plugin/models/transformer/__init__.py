"""The transformer architectures."""
