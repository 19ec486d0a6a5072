"""The two fairseq tasks, their flags, and forced decoding for `interleave accuracy`."""
