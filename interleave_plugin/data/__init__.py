"""fairseq datasets, dictionaries, collation and data augmentation."""
