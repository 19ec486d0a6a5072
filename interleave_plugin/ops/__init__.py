"""Tensor operations whose implementation depends on the device."""
