"""Tiny German stanza models, which stanza's own trainers fit to the synthetic grammar."""

import json
import logging

import grammar
import pytest

TOKENIZER_FLAGS = (
    "--steps 120 --eval_steps 120 --max_seqlen 60 --hidden_dim 16 --emb_dim 16 --lr0 0.03"
)
TOKENIZER_FLAGS += " --dropout 0 --unit_dropout 0.05 --feat_unit_dropout 0.05 --batch_size 16"
TAGGER_FLAGS = (
    "--no_pretrain --no_char --hidden_dim 48 --num_layers 1 --word_emb_dim 32 --word_cutoff 2"
)
TAGGER_FLAGS += " --deep_biaff_hidden_dim 32 --composite_deep_biaff_hidden_dim 16 --tag_emb_dim 8"
TAGGER_FLAGS += " --lr 0.02 --max_steps 120 --batch_size 32 --dropout 0 --word_dropout 0.05"


@pytest.fixture(scope="session")
def tiny_stanza(get_or_build_shared):
    """A directory for `--model`, with the language `de`."""

    def build(root):
        train_models(root / "models", root / "training")
        return root / "models"

    return get_or_build_shared("tiny_stanza", build)


def train_models(directory, scratch):
    from stanza.models import mwt_expander, tagger, tokenizer
    from stanza.utils.datasets import prepare_tokenizer_data

    logging.getLogger("stanza").setLevel(logging.ERROR)
    grammar.write_corpus(scratch, train=600, valid=0, test=0, seed=7)
    text, treebank = scratch / "train.de", scratch / "train.de.conllu"
    labels, expansions = scratch / "labels", scratch / "expansions.json"
    add_flat_trees(treebank)
    # For stanza, a blank line ends a paragraph, and each line of the corpus is one.
    text.write_text(text.read_text("utf-8").replace("\n", "\n\n"), "utf-8")
    prepare_tokenizer_data.main([str(text), str(treebank), f"-o{labels}", f"-m{expansions}"])

    def train(trainer, processor, settings, **files):
        paths = [f"--{name}={path}" for name, path in files.items()]
        common = "--lang de --shorthand de_tiny --save_name tiny.pt --cpu"
        save_dir = f"--save_dir={directory / 'de' / processor}"
        trainer.main([*common.split(), *settings.split(), *paths, save_dir])

    train(
        tokenizer,
        "tokenize",
        TOKENIZER_FLAGS,
        txt_file=text,
        label_file=labels,
        mwt_json_file=expansions,
        dev_txt_file=text,
        dev_label_file=labels,
    )
    files = {"train_file": treebank, "eval_file": treebank}
    train(mwt_expander, "mwt", "--dict_only", gold_file=treebank, **files)
    train(tagger, "pos", TAGGER_FLAGS, **files)
    write_resources(directory)


def add_flat_trees(treebank):
    """stanza's trainers score with a tool that requires a dependency tree."""
    rows = [line.split("\t") for line in treebank.read_text("utf-8").splitlines()]
    for row in rows:
        if row[0].isdigit():
            row[6:8] = ("0", "root") if row[0] == "1" else ("1", "dep")
    treebank.write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")


def write_resources(directory):
    from stanza.resources.common import get_md5

    package = {"tokenize": "tiny", "mwt": "tiny", "pos": "tiny"}
    german = {
        name: {"tiny": {"md5": get_md5(directory / "de" / name / "tiny.pt")}} for name in package
    }
    german["packages"] = {"default": {**package, "lemma": "identity"}}
    (directory / "resources.json").write_text(json.dumps({"de": german}), "utf-8")
