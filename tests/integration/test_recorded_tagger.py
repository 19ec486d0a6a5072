"""A model uses the tagger of its training data, from `annotate` through to `translate`."""

import shutil

import grammar
import pytest
from support.commands import get_error_message, run, run_unchecked
from support.trained_models import TRANSFORMER, train

from interleave_plugin.cli.main import main
from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.corpus.tagging import TaggerOptions
from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.manifest import read_manifest

LINE = "Anna geht zum Zug."


@pytest.fixture(scope="module")
def system(tiny_trained, tmp_path_factory):
    directory = grammar.write_corpus(tmp_path_factory.mktemp("recorded"), 40, 0, 0)
    shutil.copytree(tiny_trained, directory / "tagger")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        assert main("annotate --lang de --model tagger train.de -o in.conllu".split()) == 0
        splits = "--train in.conllu train.en --valid in.conllu train.en"
        assert main(f"prepare -s de -t en --source-tags pos {splits} --destdir bin".split()) == 0
    return train(directory / "bin", directory / "model", *TRANSFORMER, "--max-update", 1)


@pytest.fixture
def tagger_directory(system, tiny_trained):
    """The recorded directory, which is restored after the test."""
    directory = system.data.parent / "tagger"
    yield directory
    shutil.copytree(tiny_trained, directory, dirs_exist_ok=True)


def encode_line(system):
    encoder = SourceEncoder(read_manifest(system.data), False, TaggerOptions())
    return encoder.encode_symbols(next(encoder.parse_lines([LINE])))


def test_translate_uses_the_recorded_tagger_or_names_it(system, tagger_directory, tmp_path):
    command = ["interleave", "translate", system.checkpoint, "--beam=1"]
    expected = run(*command, stdin=LINE).out
    moved = shutil.move(tagger_directory, tmp_path / "moved")
    message = get_error_message(run_unchecked(*command, stdin=LINE))
    assert "annotated with a trained tagger" in message
    assert f"{tagger_directory.parent.name}/tagger" in message
    result = run(*command, "--model", moved, stdin=LINE)
    assert result.out == expected
    assert "although" not in result.err


def test_a_retrained_tagger_is_not_used_silently(system, tagger_directory):
    tags = [symbol for symbol in encode_line(system) if symbol.startswith("<")]
    assert tags == ["<PROPN>", "<VERB>", "<ADP+DET>", "<NOUN>", "<PUNCT>"]
    with open(tagger_directory / "tables.json", "a") as file:
        file.write("\n")
    with pytest.raises(InputError, match="now holds a different model"):
        encode_line(system)


def test_a_model_without_label_sets_is_not_a_tagger(system):
    command = ["interleave", "annotate", "--lang=de", "--model", system.checkpoint, "-"]
    assert "has learnt no labels" in get_error_message(run_unchecked(*command))
