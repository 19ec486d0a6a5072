"""The symbols that begin every fairseq dictionary, and their indices."""

SPECIAL_SYMBOLS = ["<s>", "<pad>", "</s>", "<unk>"]
BOS, PAD, EOS, UNK = range(4)
