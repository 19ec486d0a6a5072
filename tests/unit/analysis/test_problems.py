"""Overlap with training data, outputs at the length limit and failures, in `score`."""

import json

import pytest
import sacrebleu
from support.evaluation_files import Command, corrupt_lines, random_lines, write_conllu, write_text

from interleave_plugin.analysis.loading import read_document

REFERENCE, SOURCE = random_lines(50), [f"source {index}" for index in range(50)]
# The first system has memorised the first 20 sentences, and is worse on the rest.
MEMORIZED = [*REFERENCE[:20], *corrupt_lines(REFERENCE[20:], 0.4)]
GENERAL = corrupt_lines(REFERENCE, 0.3, seed=1)
INPUTS = ["--ref", "ref", "memorized", "general", "--metrics", "bleu"]


@pytest.fixture
def score(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"ref": REFERENCE, "src": SOURCE, "memorized": MEMORIZED, "general": GENERAL}
    for name, lines in files.items():
        write_text(name, lines)
    return Command("score", capsys)


def get_problems(score, *arguments):
    return json.loads(score.run(*arguments, "--json"))["problems"]


def test_overlap_is_counted_and_the_rest_is_scored_alone(score):
    options = ["--source", "src", "--train", write_text("a.src", SOURCE[:12])]
    options += [write_text("a.tgt", ["other"] * 12), "--train", write_text("b.src", ["x"] * 10)]
    options.append(write_conllu("b.conllu", REFERENCE[10:20]))
    overlap = get_problems(score, *INPUTS, *options)["overlap"]
    assert overlap["sentences"] == list(range(1, 21))
    assert overlap["source_sentences"] == list(range(1, 13))
    assert overlap["target_sentences"] == list(range(11, 21))
    table = score.run(*INPUTS, *options)
    assert "20 of the 50 test sentences" in table and "The best system differs" in table
    assert "Scores on 30 sentences that are not in the training data" in table
    for name, lines in ("ref", REFERENCE), ("memorized", MEMORIZED), ("general", GENERAL):
        write_text(name, lines[20:])
    assert overlap["rest"]["systems"] == score.get_systems(*INPUTS)
    expected = sacrebleu.corpus_bleu(MEMORIZED[20:], [REFERENCE[20:]]).score
    assert overlap["rest"]["systems"][0]["bleu"] == pytest.approx(expected)


def test_no_overlap_and_total_overlap(score):
    assert get_problems(score, *INPUTS)["overlap"] is None
    assert "No test target is in the training" in score.run(*INPUTS, "--train", "ref", "src")
    overlap = get_problems(score, *INPUTS, "--ref", "src", "--train", "ref", "src")["overlap"]
    assert (overlap["sentences"], overlap["rest"]) == (list(range(1, 51)), None)


def test_limits_and_failures_reach_the_json_and_the_table(score):
    write_text("limits", [json.dumps({"length_limit": [50, 3], "word_limit": [7]})])
    write_text("clean", [json.dumps({"length_limit": []})])
    arguments = ["--ref", "ref", "a=general", "b=general", "b=memorized"]
    arguments += [f"--decoding-report={value}" for value in ("a=clean", "b=-", "b=limits")]
    arguments += ["--failed-job", "train c: diverged", "--changed-input", "train.de"]
    assert get_problems(score, *arguments) == {
        "length_limit": [
            {"system": "b", "run": 2, "sentences": [3, 50], "word_limit_sentences": [7]}
        ],
        "overlap": None,
        "failed_jobs": ["train c: diverged"],
        "changed_inputs": ["train.de"],
    }
    table = score.run(*arguments)
    assert "In run 2 of “b”, 2 outputs reached the length limit: sentences 3 and 50." in table
    assert "1 output reached the word length limit: sentence 7." in table
    assert "Failed job: train c: diverged\nChanged input: train.de" in table


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"length_limit": [51]}', "51 is not a line number from 1 to 50"),
        ('{"length_limit": [0]}', "0 is not a line number"),
        ('{"length_limit": [], "sentences": 49}', "describes 49 sentences"),
        ("{}", "the key 'length_limit' is missing"),
        ("3, 4", "not JSON"),
    ],
)
def test_a_bad_decoding_report_is_rejected(score, content, message):
    write_text("limits", [content])
    assert message in score.get_error_message(*INPUTS, "--decoding-report", "general=limits")


@pytest.mark.parametrize(
    "encoded",
    [
        ["▁Das ▁H aus ▁ <0xC2> <0xBD> .", "▁Ja"],
        ["<DET> ▁Das <NOUN_Case=Nom|Number=Sing> ▁H aus <NUM> ▁½ <PUNCT> .", "<INTJ> ▁Ja"],
        ["Das H@@ aus ½@@ .", "Ja"],
        ["Das Haus ½.", "Ja"],
    ],
)
@pytest.mark.parametrize("prefixes", ["SHD", "S"])
def test_source_lines_of_fairseq_become_plain_text(tmp_path, encoded, prefixes):
    lines = [
        f"{prefix}-{index}\t{encoded[index]}" if prefix == "S" else f"{prefix}-{index}\t-0.5\tx"
        for index in (1, 0)
        for prefix in prefixes
    ]
    source = read_document(write_text(tmp_path / "out", lines), "source")
    assert source.texts == ["Das Haus ½.", "Ja"]
