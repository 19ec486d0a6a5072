"""Translation from raw text: checkpoint loading, `Translator` and CTranslate2 export."""

SPLIT_MODES = ("auto", "always", "never")
"""The values of `--split-sentences`."""
