"""The tagger that `interleave train-tagger` fits to a treebank, with CRFsuite."""
