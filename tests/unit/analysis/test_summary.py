"""The sentences with which `report` begins, and its learning curves."""

import json
import logging
import math
from pathlib import Path

import pytest
import sacrebleu
from support.evaluation_files import Command, corrupt_lines, random_lines, write_conllu, write_text

from interleave_plugin.analysis.learning_curves import LearningCurve, read_learning_curve
from interleave_plugin.analysis.report import sections
from interleave_plugin.analysis.significance_markers import DUMMY_MARKER, Tags

REFERENCE = random_lines(60)
GOOD, BAD = corrupt_lines(REFERENCE, 0.1), corrupt_lines(REFERENCE, 0.5)


@pytest.fixture
def report(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in ("ref", REFERENCE), ("good", GOOD), ("bad", BAD):
        write_text(name, lines)
    return Command("report", capsys)


@pytest.fixture
def summarize(report, monkeypatch):
    """Returns the console output of `report`. The charts are skipped, to save time."""
    monkeypatch.setattr(sections, "build_sections", lambda data: [])

    def summarize(*arguments, reference="ref"):
        options = ["--metrics", "bleu,chrf", "-o", "report.html"]
        return report.run("--ref", reference, *arguments, *options)

    return summarize


def compute_bleu(lines):
    return sacrebleu.corpus_bleu(lines, [REFERENCE]).score


def write_log(path, losses):
    lines = [
        f"| INFO | valid | epoch {epoch:03d} | valid on 'valid' subset | loss 9 | nll_loss {loss} "
        f"| num_updates {10 * epoch}"
        for epoch, loss in enumerate(losses, 1)
    ]
    return write_text(path, lines)


def test_the_winner_its_margin_and_the_model_to_ship(summarize):
    text = summarize("bad", "good", "--checkpoint", "bad=a.pt", "--checkpoint", "good=lr=1/b.pt")
    good, bad = compute_bleu(GOOD), compute_bleu(BAD)
    assert text.splitlines()[0] == (
        f"“good” has the best BLEU: {good:.2f} against {bad:.2f} for the baseline, “bad”. "
        f"The difference of {good - bad:.2f} is significant (p = 0.001)."
    )
    assert "“good” is significantly better in BLEU and chrF." in text
    assert "not the variation between trainings" in text
    assert "Model to ship: lr=1/b.pt\n" in text
    assert "Problems" not in text


def test_a_worse_system_is_called_worse(summarize):
    text = summarize("good", "bad", "--checkpoint", "good=a.pt", "--checkpoint", "bad=b.pt")
    assert text.startswith("The baseline, “good”, has the best BLEU")
    assert "“bad” is significantly worse in BLEU and chrF." in text
    assert "Model to ship: a.pt\n" in text


def test_an_insignificant_gain_ships_the_baseline(summarize):
    write_text("close", [REFERENCE[0], *BAD[1:]])
    text = summarize("bad", "close", "--checkpoint", "bad=a.pt", "--checkpoint", "close=b.pt")
    assert text.startswith("“close” has the best BLEU") and "is not significant" in text
    assert "Model to ship: a.pt\n" in text


def test_a_gain_in_chrf_alone_is_named(summarize):
    for name, suffix in ("long", "xxxxxx"), ("short", "x"):
        write_text(name, [line + suffix for line in REFERENCE])
    text = summarize("long", "short")
    assert text.startswith("The baseline, “long”, and “short” tie at")
    assert "significantly better in chrF, and not significantly different in BLEU." in text


@pytest.mark.parametrize(
    ("dummy", "tagged", "expected"),
    [
        ("bad", "good", "does not do as well: “msd” is"),
        ("good", "good", "does about as well: “msd” is 0.00 BLEU"),
        ("good", "bad", "does better: “msd” is"),
    ],
)
def test_the_dummy_control(summarize, dummy, tagged, expected):
    tags = ["--tags", "dummy=none,dummy", "--tags", "msd=none,msd"]
    assert expected in summarize("none=bad", f"dummy={dummy}", f"msd={tagged}", *tags)


def test_a_missing_dummy_control_is_named(summarize):
    assert "No system has a dummy tag" in summarize("bad", "good", "--tags", "good=none,pos")
    assert "dummy" not in summarize("bad", "good")


def test_a_gain_from_back_translation_is_not_attributed_to_tags(summarize):
    arguments = ["dummy=bad", "msd=good", "--tags", "dummy=none,dummy", "--tags", "msd=none,msd"]
    arguments += ["--back-translated", "msd"]
    assert "No system with the same training data has a dummy tag" in summarize(*arguments)
    assert "does not do as well" in summarize(*arguments, "--back-translated", "dummy")
    tags = {"msd": Tags("none", "msd", True), "a": Tags("none", "dummy", True)}
    tags["b"] = Tags("none", "dummy")
    assert DUMMY_MARKER.find_comparison_systems("msd", tags) == ["a"]


def test_error_changes(summarize):
    write_conllu("ref.conllu", ["he goes:go:VERB home"] * 40)
    for name, error_count in ("a", 30), ("b", 6):
        lines = ["he go home"] * error_count + ["he goes:go:VERB home"] * (40 - error_count)
        write_conllu(f"{name}.conllu", lines)
    text = summarize("a.conllu", "b.conllu", reference="ref.conllu")
    assert "“b” makes 80.0% fewer inflection errors (6 against 30)." in text
    assert "no significant change in reordering errors (0 against 0)" in text
    assert "errors" not in summarize("a.conllu", "b.conllu", "--no-errors", reference="ref.conllu")


def test_validation_loss_selects_the_run_to_ship(summarize):
    arguments = ["bad", "x=ref", "x=bad", "--checkpoint", "x=1.pt", "--checkpoint", "x=2.pt"]
    arguments += ["--train-log", "x=" + write_log("1.log", [5, 4, 4, 4.1])]
    arguments += ["--train-log", "x=" + write_log("2.log", [5, 4.5, 4, 3])]
    text = summarize(*arguments)
    assert "Model to ship: 2.pt\n" in text
    assert "the difference may be due to the seeds" in text
    assert "“x” may be under-trained" in text and "in 1 of 2 runs, by 25.0%" in text


def test_the_page_and_the_export_begin_with_the_summary(report):
    arguments = ["bad", "good", "--train-log", "good=" + write_log("log", [5, 3.25, 4])]
    arguments += ["--train", write_text("train", REFERENCE[:9]), "train", "--metrics", "bleu"]
    arguments += ["--lang", "zh", "--no-errors", "-o", "report.html", "--export", "out"]
    text = report.run("--ref", "ref", *arguments)
    assert Path("out/summary.txt").read_text("utf-8").strip() == text.strip()
    page = Path("report.html").read_text("utf-8")
    assert page.index(text.splitlines()[0]) < page.index("9 of the 60") < page.index("<table")
    assert "tok:zh" in page
    assert "Scores on 51 sentences" in Path("out/scores-without-overlap.md").read_text("utf-8")
    assert "better" in Path("out/differences.md").read_text("utf-8").splitlines()[4]
    row = Path("out/training.md").read_text("utf-8").splitlines()[4]
    assert row.replace("|", " ").split() == ["good", "1", "30", "3.250", "20", "0.0%"]
    assert Path("out/learning-curves.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("log_format", ["simple", "json"])
def test_logs_are_read_as_fairseq_writes_them(tmp_path, caplog, log_format):
    from fairseq.logging.progress_bar import progress_bar

    # Training is resumed from update 10, and finally diverges.
    history = [(10, 8.5), (20, 7.0), (30, 6.5), (20, 7.25), (1_000_000, 1e-5), (2e6, math.nan)]
    with caplog.at_level(logging.INFO):
        for epoch, (update, loss) in enumerate(history, 1):
            for subset, offset in ("valid", 1), ("valid1", 2), ("train", 0):
                prefix = None if subset == "train" else f"valid on '{subset}' subset"
                bar = progress_bar([0], log_format, epoch=epoch, prefix=prefix)
                statistics = {"loss": 9, "nll_loss": loss + offset, "num_updates": update, "lr": 1}
                bar.print(statistics, tag=subset)
    truncated = ["epoch 007 | loss 3 | nll_l", json.dumps({"epoch": 7, "train_loss": "3"})[:-3]]
    curve = read_learning_curve(write_text(tmp_path / "log", [*caplog.messages, *truncated]))
    assert curve == LearningCurve(
        train={10: 8.5, 20: 7.25, 1_000_000: 1e-5}, valid={10: 9.5, 20: 8.25, 1_000_000: 1.00001}
    )


def test_a_multitask_curve_is_that_of_translation(tmp_path):
    lines = [
        "epoch 001 | loss 1 | nll_loss 1 | pos_loss 1 | num_updates 5",
        "epoch 002 | loss 3 | nll_loss 3 | mt_loss 6.5 | pos_loss 0.5 | num_updates 10",
    ]
    assert read_learning_curve(write_text(tmp_path / "log", lines)).train == {10: 6.5}


def test_a_file_without_losses_is_reported(summarize, caplog):
    summarize("good", "--train-log", "good=ref")
    assert "ref has no losses" in caplog.text
