"""A German tagger that `train-tagger` fits to the synthetic grammar."""

import grammar
import pytest

from interleave_plugin.corpus.tagging.trained.training import train_tagger


@pytest.fixture(scope="session")
def tiny_trained(get_or_build_shared):
    """A directory for `--model`, with the language `de`."""

    def build(root):
        grammar.write_corpus(root, train=300, valid=10, test=0, seed=7)
        treebank, valid = root / "train.de.conllu", root / "valid.de.conllu"
        train_tagger([treebank], root / "tagger", "de", valid, [root / "train.de"], workers=1)
        return root / "tagger"

    return get_or_build_shared("tiny_trained", build)
