"""Special symbols, tag schemes, subwords and the manifest."""
