"""Synthetic data and small models trained on it, made once for all tests."""

import os
import pickle
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
import sentencepiece
from filelock import FileLock
from grammar import write_corpus

from support.commands import get_error_message, get_plugin_flags, run, run_unchecked

TRANSFORMER = (
    "--arch interleave_transformer_tiny --encoder-embed-dim 64 --encoder-ffn-embed-dim 128 "
    "--encoder-layers 2 --decoder-layers 2"
).split()
TINY_TRANSFORMER = (
    "--arch interleave_transformer_tiny --encoder-embed-dim 32 --encoder-ffn-embed-dim 32 "
    "--encoder-layers 1 --decoder-layers 1 --max-tokens 128"
).split()
RNN = (
    "--arch interleave_rnn --encoder-embed-dim 48 --encoder-hidden-size 48 --attention-dim 48 "
    "--decoder-embed-dim 48 --decoder-hidden-size 96 --decoder-out-embed-dim 48"
).split()
ARCHITECTURES = {"transformer": TRANSFORMER, "rnn": RNN}
OPTIMIZER = (
    "--optimizer adam --adam-betas (0.9,0.98) --lr 0.008 --lr-scheduler inverse_sqrt "
    "--warmup-updates 60 --clip-norm 1 --dropout 0 --max-tokens 640 --num-workers 0 "
    "--log-format json --no-epoch-checkpoints"
).split()


class System(NamedTuple):
    data: object
    checkpoint: object
    log: str


def prepare(corpus, directory, *flags):
    splits = [
        argument
        for split in ("train", "valid", "test")
        for argument in (
            f"--{split}",
            *(corpus / f"{split}.{lang}.conllu" for lang in ("en", "de")),
        )
    ]
    size = [] if {"--spm-model", "--bpe-codes", "--like"} & set(flags) else ["--vocab-size", 520]
    run(
        "interleave",
        "prepare",
        "-s",
        "en",
        "-t",
        "de",
        *splits,
        *size,
        "--destdir",
        directory,
        *flags,
    )
    return directory


def prepare_lines(directory, sources, targets, *flags, target_lang="de"):
    """Return a data-bin whose training and validation splits hold the same sentence pairs."""
    paths = directory / "source.txt", directory / "target.txt"
    for path, lines in zip(paths, (sources, targets)):
        path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    flags = ["--train", *paths, "--valid", *paths, *(flags or ["--vocab-size", 500])]
    languages = "-s", "en", "-t", target_lang
    run("interleave", "prepare", *languages, *flags, "--destdir", directory / "bin")
    return directory / "bin"


def get_aux_flags(corpus):
    splits = ("train", "valid", "test")
    treebank = [corpus / f"treebank.{split}.conllu" for split in splits]
    entities = [corpus / f"entities.{split}.tsv" for split in splits]
    return ["--aux", "msd", *treebank, "--aux", "ner", *entities]


def get_training_flags(data, directory, *flags, task="interleaved"):
    criterion = ["--criterion", f"{task}_cross_entropy"]
    return [data, *get_plugin_flags(task), *criterion, *OPTIMIZER, "--save-dir", directory, *flags]


def train(data, directory, *flags, task="interleaved"):
    log = run("fairseq-train", *get_training_flags(data, directory, *flags, task=task)).out
    return System(data, directory / "checkpoint_last.pt", log)


def get_training_error(data, directory, *flags):
    arguments = get_training_flags(data, directory, *TINY_TRANSFORMER, *flags)
    return get_error_message(run_unchecked("fairseq-train", *arguments))


@pytest.fixture(scope="session")
def get_or_build_shared(tmp_path_factory):
    """Return a function of `(name, build)` that calls `build(directory)` once for all workers.

    Set `INTERLEAVE_TEST_CACHE` to a directory to keep the results between test runs.
    """
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    root = Path(os.environ.get("INTERLEAVE_TEST_CACHE", root))
    root.mkdir(parents=True, exist_ok=True)

    def get_or_build(name, build):
        result = root / f"{name}.pickle"
        with FileLock(root / f"{name}.lock"):
            if not result.exists():
                result.write_bytes(
                    pickle.dumps(build(Path(tempfile.mkdtemp(prefix=name, dir=root))))
                )
        return pickle.loads(result.read_bytes())

    return get_or_build


@pytest.fixture(scope="session")
def corpus(get_or_build_shared):
    return get_or_build_shared(
        "corpus", lambda directory: write_corpus(directory, train=2000, valid=40, test=60)
    )


@pytest.fixture(scope="session")
def tagged_data(corpus, get_or_build_shared):
    """Target MSD tags, and two labelled corpora."""
    flags = ["--target-tags", "msd", *get_aux_flags(corpus)]
    return get_or_build_shared(
        "tagged data, é", lambda directory: prepare(corpus, directory / "bin", *flags)
    )


@pytest.fixture(scope="session")
def tiny_data(get_or_build_shared):
    """24 sentence pairs with target POS tags, and two labelled corpora."""

    def build(directory):
        corpus = write_corpus(directory, train=24, valid=8, test=8)
        return prepare(corpus, corpus / "bin", "--target-tags", "pos", *get_aux_flags(corpus))

    return get_or_build_shared("tiny", build)


@pytest.fixture(scope="session")
def both_tagged_data(corpus, get_or_build_shared):
    flags = ["--source-tags", "msd", "--target-tags", "msd"]
    return get_or_build_shared("both", lambda directory: prepare(corpus, directory / "bin", *flags))


@pytest.fixture(scope="session")
def lemma_data(corpus, get_or_build_shared):
    flags = ["--source-tags", "lemma-msd", "--target-tags", "lemma-msd"]
    return get_or_build_shared(
        "lemmas", lambda directory: prepare(corpus, directory / "bin", *flags)
    )


@pytest.fixture(scope="session")
def untagged_data(corpus, get_or_build_shared):
    return get_or_build_shared("untagged", lambda directory: prepare(corpus, directory / "bin"))


@pytest.fixture(scope="session")
def interleaved(tagged_data, get_or_build_shared):
    return get_or_build_shared(
        "flat", lambda directory: train(tagged_data, directory, *TRANSFORMER, "--max-epoch", 9)
    )


@pytest.fixture(scope="session")
def factored(both_tagged_data, get_or_build_shared):
    flags = ["--tag-decoder", "factored", "--tag-encoder", "factored", "--max-epoch", 9]
    return get_or_build_shared(
        "factored", lambda directory: train(both_tagged_data, directory, *TRANSFORMER, *flags)
    )


@pytest.fixture(scope="session")
def untagged(untagged_data, get_or_build_shared):
    flags = [*TRANSFORMER, "--max-epoch", 5]
    return get_or_build_shared("plain", lambda directory: train(untagged_data, directory, *flags))


@pytest.fixture(scope="session")
def sentencepiece_model(corpus, get_or_build_shared):
    """The path of a user's own unigram model."""

    def build(directory):
        texts = [str(corpus / f"train.{language}") for language in ("en", "de")]
        sentencepiece.SentencePieceTrainer.train(
            input=texts,
            model_prefix=str(directory / "user"),
            vocab_size=120,
            character_coverage=1,
            minloglevel=2,
        )
        return directory / "user.model"

    return get_or_build_shared("sentencepiece", build)
