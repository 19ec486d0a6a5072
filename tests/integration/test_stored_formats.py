"""What earlier releases stored, from synthetic data, must open and give the same figures.

Never remake a directory under `stored`; add one for each new format version.
"""

import pytest
from support.commands import Result, generate
from support.paths import REPOSITORY

from interleave_plugin.cli.main import main
from interleave_plugin.corpus.sentence import Sentence
from interleave_plugin.corpus.source_encoding import SourceEncoder
from interleave_plugin.corpus.tagging import TaggerOptions
from interleave_plugin.tasks.forced_analysis import measure_accuracy
from interleave_plugin.vocabulary.manifest import FORMAT_VERSION, Manifest
from interleave_plugin.vocabulary.tagger_record import TaggerRecord
from interleave_plugin.vocabulary.word import Word

STORED = REPOSITORY / "tests" / "stored"
CHECKPOINTS = sorted(STORED.glob("*/*.pt"))
FIRST_FORMAT_ARTIFACTS = [
    "sample-b9a757972fb0/train.de.gz",
    "prepare-23aa89daca77/data-bin",
    "train-2ed01104d8b6/checkpoints",
    "average-f3e4f5833e71/model.pt",
    "translate-363e53a1c5d9/translation.txt",
    "score-3097c51552f3/scores.json",
    "report-fd8ebf531295/report.html",
]


def test_every_format_version_is_covered():
    assert {path.stem for path in CHECKPOINTS if path.parent.name == "1"} == {"rnn", "transformer"}
    assert {int(path.parent.name) for path in CHECKPOINTS} == set(range(1, FORMAT_VERSION + 1))


def test_the_optional_records_are_absent_in_version_1_and_read_in_version_2():
    first, second = (Manifest.from_directory(STORED / version / "bin") for version in "12")
    assert (first.length_statistics, first.source_tagger) == (None, None)
    assert second.length_statistics.length_ratio == 1.548
    assert second.source_tagger == TaggerRecord("spaces", pretokenized=True)


def test_the_generator_of_version_3_inflects_known_and_unseen_lemmas():
    coding = Manifest.from_directory(STORED / "3" / "bin").target_tags.scheme.coding
    tag = "<ADJ_Case=Dat|Gender=Fem|Number=Plur>"
    forms = coding.decode_sentence([("rot", tag), ("blau", tag), ("lila=", tag)])
    assert forms == ["Roten", "blauen", "lila"]


def test_the_lemma_symbols_of_version_3_apply_to_new_input():
    manifest = Manifest.from_directory(STORED / "3" / "bin")
    sentence = Sentence.from_words([Word("Mice", "Mouse", "NOUN", features="Number=Plur")])
    symbols = SourceEncoder(manifest, False, TaggerOptions()).encode_symbols(sentence)
    assert symbols[:2] == ["<NOUN_Number=Plur>", "<lemma=mouse>"]
    assert manifest.source_words[0] == "the"


@pytest.mark.parametrize(
    "checkpoint", CHECKPOINTS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_stored_checkpoint_and_data_bin_still_work(checkpoint):
    data = checkpoint.with_name("bin")
    expected = Result(0, checkpoint.with_suffix(".out").read_text(encoding="utf-8"), "")
    actual = generate(
        data, checkpoint, "--score-reference", "--compute-dtype", "fp32", task="multitask"
    )
    assert (actual.lines("T"), actual.lines("H")) == (expected.lines("T"), expected.lines("H"))
    assert actual.scores() == pytest.approx(expected.scores(), abs=1e-3)
    result = measure_accuracy(data, checkpoint)
    assert result["sentences"] == 4 and result["labels"]["ner"]["words"] > 0


def test_a_study_directory_of_the_first_format_keeps_its_finished_jobs(tmp_path, capsys):
    """Finished work is found by its directory's name, so these names may never change."""
    (tmp_path / "text").write_text("a b\nc d\n")
    (tmp_path / "study.yaml").write_text(
        "corpora: {en-de: {train: [text, text], valid: [text, text], test: [text, text]}}\n"
        "errors: false\n"
        "sizes: [1]\n"
        "train: {optimizer: adam, max-tokens: 99, max-epoch: 2}\n"
        "systems: {none: {average: 2}}\n"
    )
    directory = tmp_path / "study.study"
    directory.mkdir()
    (directory / "interleave-study.json").write_text('{"format_version": 1}\n')

    def get_plan():
        assert main(["run", str(tmp_path / "study.yaml"), "--dry-run"]) == 0
        return capsys.readouterr().out

    assert "fairseq-train" in get_plan()
    for artifact in FIRST_FORMAT_ARTIFACTS:
        (directory / "jobs" / artifact).mkdir(parents=True)
        (directory / "jobs" / artifact).with_name("done.json").write_text('{"seconds": 1}')
    remaining_steps = {line.split()[1] for line in get_plan().splitlines() if line.startswith("# ")}
    assert remaining_steps <= {"score", "report"}
