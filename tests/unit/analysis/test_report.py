import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.evaluation_files import Command, corrupt_lines, random_lines, write_conllu, write_text

from interleave_plugin.analysis.accuracy.result import AccuracyResult
from interleave_plugin.analysis.accuracy.tables import build_accuracy_tables
from interleave_plugin.analysis.latex import format_as_latex
from interleave_plugin.analysis.loading import load_systems
from interleave_plugin.analysis.report.accuracy_section import build_accuracy_section
from interleave_plugin.analysis.scores import score_systems
from interleave_plugin.analysis.scores.metrics import build_metrics
from interleave_plugin.analysis.scores.tables import build_score_table
from interleave_plugin.analysis.significance_markers import Tags
from interleave_plugin.analysis.tables import Cell, Table, format_as_markdown

REFERENCE = random_lines(40)
MARKUP = r"[a] <b>*c*</b> | $x_1^2$ & 50% #1 \relax {~}"


@pytest.fixture
def report(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_conllu("ref.conllu", REFERENCE)
    write_conllu("hyp.conllu", corrupt_lines(REFERENCE, 0.3))
    return Command("report", capsys)


def make_counts(correct, total=200):
    return {"correct": correct, "total": total, "accuracy": 100 * correct / max(total, 1)}


def make_accuracy_json(correct):
    return {
        "force_tags": {
            "all": make_counts(correct),
            "infrequent": make_counts(20),
            "oov": make_counts(0, 0),
        },
        "confusions": [
            {"reference": "<NOUN>", "predicted": "<VERB>", "count": 3},
            {"reference": "X_A=1|B=1", "predicted": "X_A=1|B=2|C=1", "count": 2},
        ],
    }


def get_markers(directory, systems):
    """Return each system's bold type and markers, given its tags and its word error rate."""
    paths = {
        name: [write_text(directory / name, corrupt_lines(REFERENCE, wrong))]
        for name, (_, wrong) in systems.items()
    }
    loaded = load_systems([write_text(directory / "ref", REFERENCE)], paths)
    tags = {name: Tags(*schemes.split()) for name, (schemes, _) in systems.items()}
    table = build_score_table(score_systems(*loaded, build_metrics(["bleu"]), samples=200), tags)
    return {row[0].text: "*" * row[1].bold + row[1].markers for row in table.rows}


def test_markers_compare_systems_with_tags_on_the_same_side(tmp_path):
    systems = {
        "base": ("none none", 0.6),
        "tl-dummy": ("none dummy", 0.4),
        "tl-pos": ("none pos", 0.05),
        "tl-msd": ("none msd", 0.2),
        "sl-dummy": ("dummy none", 0.05),
        "sl-pos": ("pos none", 0.9),
        "sl-msd": ("msd none", 0.6),
        "both": ("msd pos", 0),
    }
    assert list(get_markers(tmp_path, systems).values()) == [
        "",
        "*",
        "*•†",
        "*•",
        "*",
        "",
        "†",
        "*",
    ]


def test_a_marker_needs_a_gain_over_every_comparison_system(tmp_path):
    systems = {"a": ("none dummy", 0.6), "b": ("none dummy", 0), "c": ("none pos", 0.2)}
    assert get_markers(tmp_path, systems)["c"] == "*"


def test_accuracy_is_averaged_over_runs():
    runs = [AccuracyResult.from_json(make_accuracy_json(correct)) for correct in (100, 120)]
    labeller = AccuracyResult.from_json(
        {"labels": {"ner": {"words": 9, "error_rate": 5, "f1": 75}}}
    )
    items = build_accuracy_section({"a": runs, "b": [labeller]}).items
    rows = {e.name: [[cell.text for cell in r] for r in e.table.rows] for e in items if e.table}
    assert rows == {
        "force-tags": [["a", "55.0 ± 7.1", "10.0 ± 0.0", "n/a"]],
        "labels": [["b", "ner", "9", "5.0", "n/a", "n/a", "n/a", "75.0"]],
        "confusions": [
            ["a", "<NOUN>", "<VERB>", "POS", "6"],
            ["a", "X_A=1|B=1", "X_A=1|B=2|C=1", "B, C", "4"],
        ],
    }


def test_exported_charts_and_tables(report):
    Path("a.json").write_text(json.dumps(make_accuracy_json(123)))
    name = "<b>$x_1$</b> 多"
    systems = ["ref.conllu", f"{name}=hyp.conllu", "--accuracy", f"{name}=a.json"]
    Path("b.json").write_text(json.dumps({"labels": {"pos": {"words": 9, "error_rate": 5}}}))
    systems += ["--accuracy", "tagger-only=b.json"]
    report.run("--ref", "ref.conllu", *systems, "--export", "out", "-o", "out/report.html")
    charts = {
        path.stem: [node.text for node in ElementTree.parse(path).findall(".//{*}text")]
        for path in Path("out").glob("*.svg")
    }
    assert set(charts) == {"scores", "error-changes", "error-classes", "force-tags"}
    assert all(name in texts for texts in charts.values())
    assert "61.5% (123 of 200)" in charts["force-tags"]
    assert charts["error-classes"].count("n/a") == 6
    assert all(Path(f"out/{chart}.pdf").read_bytes().startswith(b"%PDF") for chart in charts)
    assert re.search(r"\| ref +\| +100.00", Path("out/scores.md").read_text("utf-8"))
    assert all("the baseline, “ref”" in " ".join(charts[n]) for n in ("scores", "error-changes"))
    assert "**Labelling" in Path("out/labels.md").read_text("utf-8")
    assert re.search(r"ref & [^&]*100.00", Path("out/scores.tex").read_text("utf-8"))


def test_the_same_input_gives_the_same_file(report):
    for name in "a.html", "b.html":
        report.run("--ref", "ref.conllu", "hyp.conllu", "-o", name)
    assert Path("a.html").read_bytes() == Path("b.html").read_bytes()


def test_markdown_keeps_text_as_text():
    markdown_it = pytest.importorskip("markdown_it")
    table = Table("Title", ["System"], [[Cell(MARKUP)]])
    html = markdown_it.MarkdownIt().enable("table").render(format_as_markdown(table))
    [cell] = ElementTree.fromstring(f"<div>{html}</div>").findall(".//td")
    assert (cell.text, len(cell)) == (MARKUP, 0)


def test_latex_keeps_text_as_text():
    table = Table(MARKUP, ["System", "↓"], [[Cell(MARKUP), Cell("1 ± 2", True, "•†", "[1, 2]")]])
    assert format_as_latex(table).splitlines()[7] == (
        r"{[}a] \textless{}b\textgreater{}{*}c{*}\textless{}/b\textgreater{} \textbar{} "
        r"\$x\_1\textasciicircum{}2\$ \& 50\% \#1 \textbackslash{}relax \{\textasciitilde{}\}"
        r" & \textbf{1 $\pm$ 2}$\bullet$$\dagger$ {[}1, 2] \\"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on the PATH")
def test_latex_tables_fit_an_article(tmp_path):
    score = Cell("33.25 ± 0.10", True, "•†", "[32.1, 34.3]")
    tag = Cell("DET_Case=Nom|Definite=Def|Gender=Fem|Number=Sing|PronType=Art")
    notes = [MARKUP, "BLEU: " + "nrefs:1|case:mixed|" * 6]
    rows = [[Cell("W" * length), *[score, Cell("0.001")] * 4] for length in range(60)]
    tables = [
        Table("Wide and long", ["System", *["CharacTER ↓", "p"] * 4], rows, notes, group_size=2),
        Table("Long labels", list("ABCD"), [[Cell(MARKUP), tag, tag, Cell("12,345")]], (), 3),
    ]
    body = "".join(map(format_as_latex, tables))
    assert body.count("33.25") == 240
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Overfull" not in result.stdout


def test_accuracy_json_round_trips():
    data = {
        **make_accuracy_json(7),
        "sentences": 3,
        "unseen_tags": 2,
        "labels": {"pos": {"words": 9, "error_rate": 5, "pos_error_rate": 4}},
        "limits": {"force_tags": {"length_limit": [], "word_limit": [3]}},
        "tag_replacements": [{"reference": "X_A=3", "forced": "X_A=1", "count": 2}],
    }
    result = AccuracyResult.from_json(data)
    assert result.to_json() == data
    notes = " ".join(build_accuracy_tables(result)[0].notes)
    assert "X_A=3 as X_A=1 (2)" in notes
    assert "With forced tags, 1 output reached the word length limit: sentence 3." in notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--accuracy", "other=forced.json"], "NAME is one of hyp"),
        (["--train-log", "hyp=absent.log"], "absent.log: No such file"),
        (["--train-log", "hyp=short", "-o", "short"], "also an input"),
        (["--checkpoint", "hyp=a.pt", "--checkpoint", "hyp=b.pt"], "has 1 run but 2 values"),
        (["--no-errors", "--lang", "de", "--model", "x"], "runs no tagger"),
        (["--tags", "hyp=pos"], "give NAME=SOURCE,TARGET"),
        (["--tags", "hyp=pos,xpos"], "give NAME=SOURCE,TARGET"),
        (["--tags", "other=pos,pos"], "NAME is one of hyp"),
        (["--tags", "hyp=pos,pos", "--tags", "hyp=msd,pos"], "given twice"),
        (["--accuracy", "empty.json"], "NAME is one of hyp"),
        (["--accuracy", "hyp=absent.json"], "absent.json: No such file"),
        (["--accuracy", "hyp=short"], "short, line 1: not JSON"),
        (["--accuracy", "hyp=empty.json"], "empty.json: holds no accuracies"),
        (["--accuracy", "hyp=keyless.json"], "keyless.json: the key 'total' is missing"),
        (["--accuracy", "hyp=list.json"], "list.json: unexpected content"),
        (["--source", "short"], "short has 1, the reference ref.conllu has 40"),
        (["--model", "x"], "need --lang"),
        (["-o", "hyp.conllu"], "also an input"),
        (["--source", "short", "-o", "short"], "also an input"),
        (["--export", "."], "already exists"),
        (["--export", "out", "-o", "."], "this is a directory"),
    ],
)
def test_bad_input_leaves_no_output(report, arguments, message):
    write_text("short", ["one line"])
    for name, content in ("empty", {}), ("keyless", {"force_pos": {"all": {}}}), ("list", [1]):
        Path(f"{name}.json").write_text(json.dumps(content))
    Path("forced.json").write_text(json.dumps(make_accuracy_json(1)))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in report.get_error_message(
        "hyp.conllu", "--ref", "ref.conllu", "-o", "r.html", *arguments
    )
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
