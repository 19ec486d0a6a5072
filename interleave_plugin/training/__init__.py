"""Hooks into fairseq's trainer, the callbacks that use them, and checkpoint averaging."""
