"""Optimizers, and faster ways to take their steps."""
