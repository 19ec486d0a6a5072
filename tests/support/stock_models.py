"""Data-bins and checkpoints that stock fairseq makes, without the plugin."""

from interleave_plugin.corpus.formats.readers import read_sentences
from support.commands import run
from support.trained_models import OPTIMIZER, System

SPLITS = ("train", "valid", "test")
SIZES = (
    "--encoder-embed-dim 48 --encoder-ffn-embed-dim 64 --encoder-layers 1 --decoder-layers 1 "
    "--encoder-attention-heads 4 --decoder-attention-heads 4"
).split()


def preprocess(corpus, directory, format_line, *flags):
    """Binarize `format_line(sentence, language)` of each sentence, and return the data-bin."""
    for split in SPLITS:
        for language in ("en", "de"):
            sentences = read_sentences(corpus / f"{split}.{language}.conllu")
            lines = (format_line(sentence, language) + "\n" for sentence in sentences)
            (directory / f"{split}.{language}").write_text("".join(lines))
    prefixes = [argument for split in SPLITS for argument in (f"--{split}pref", directory / split)]
    data = directory / "bin"
    run("fairseq-preprocess", "-s", "en", "-t", "de", *prefixes, "--destdir", data, *flags)
    return data


def train_stock(data, directory, *flags):
    """Train a post-norm transformer, unless `flags` name another architecture."""
    arguments = ["--arch", "transformer", *SIZES, *OPTIMIZER, "--save-dir", directory, *flags]
    log = run("fairseq-train", data, *arguments).out
    return System(data, directory / "checkpoint_last.pt", log)
