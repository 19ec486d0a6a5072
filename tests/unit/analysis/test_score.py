import gzip
import importlib.util
import io
import json
import statistics
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest
from support.evaluation_files import Command, corrupt_lines, random_lines, write_conllu, write_text
from support.paths import PUBLIC_DATA, needs_public_data

needs_cer = pytest.mark.skipif(not importlib.util.find_spec("cer"), reason="cer is not installed")

REFERENCE = random_lines(40)
GOOD, BAD = corrupt_lines(REFERENCE, 0.1), corrupt_lines(REFERENCE, 0.5)
METRICS = ("bleu", "chrf", "character") if importlib.util.find_spec("cer") else ("bleu", "chrf")


@pytest.fixture
def score(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in ("ref", REFERENCE), ("good", GOOD), ("bad", BAD):
        write_text(name, lines)
    return Command("score", capsys)


def get_scores(system):
    return [system[metric] for metric in METRICS]


def compute_expected_scores(hypotheses, references):
    scores = [
        sacrebleu.corpus_bleu(hypotheses, [references]).score,
        sacrebleu.corpus_chrf(hypotheses, [references]).score,
    ]
    if "character" in METRICS:
        from cer import calculate_cer

        rates = [calculate_cer(h.split(), r.split()) for h, r in zip(hypotheses, references)]
        scores.append(100 * statistics.mean(rates))
    return pytest.approx(scores)


def make_generate_output(hypotheses, references, nbest=1):
    lines = ["2024-01-01 10:00:00 | INFO | fairseq_cli.generate | loading model(s)"]
    for i in sorted(range(len(hypotheses)), key=lambda i: len(references[i])):
        lines += [f"S-{i}\tsource", f"T-{i}\t{references[i]}"]
        for text in [hypotheses[i], "a worse one"][:nbest]:
            tagged = " ".join(f"<NOUN> ▁{word}" for word in text.split())
            lines += [f"H-{i}\t-0.25\t{tagged}", f"D-{i}\t-0.25\t{text}", f"P-{i}\t-0.1000 -0.2000"]
    return [*lines, "Generate test with beam=5: BLEU = 1.00"]


@needs_public_data
def test_wmt22_with_one_reference(score):
    directory = PUBLIC_DATA / "wmt22"
    files = [directory / f"hyp.{name}.en" for name in ("Online-B", "LT22", "Lan-Bridge")]
    systems = score.get_systems("--ref", directory / "ref.A.en", *files)
    assert [f"{system['bleu']:.4f} {system['chrf']:.4f}" for system in systems] == [
        "33.2511 58.2832",
        "26.0071 51.2703",
        "33.4488 58.4829",
    ]
    expected_beer = [61.32774, 55.89435, 61.50666]
    assert [system["beer"] for system in systems] == pytest.approx(expected_beer, abs=1e-5)
    if "character" in METRICS:
        assert [f"{system['character']:.3f}" for system in systems] == [
            "43.082",
            "52.140",
            "42.638",
        ]
    _, lt22, lan_bridge = systems
    assert not lan_bridge["better"]["bleu"]
    assert max(lt22["p"].values()) < 0.05
    assert not any(lt22["better"].values())
    assert all(lt22["worse"].values())


@needs_public_data
def test_wmt22_with_two_references(score):
    directory = PUBLIC_DATA / "wmt22"
    files = [directory / f"hyp.{name}.en" for name in ("LT22", "Online-B", "Lan-Bridge")]
    references = ["--ref", directory / "ref.A.en", "--ref", directory / "ref.B.en"]
    systems = score.get_systems(*references, *files, "--metrics", "bleu,chrf")
    assert [f"{system['bleu']:.4f} {system['chrf']:.4f}" for system in systems] == [
        "40.3486 58.3927",
        "49.7376 65.6879",
        "50.1395 66.1621",
    ]
    assert systems[2]["better"] == {"bleu": True, "chrf": True}
    [online_b] = score.get_systems(*references, files[1], "--metrics", "beer", "--samples", 100)
    assert online_b["beer"] == pytest.approx(67.81077, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_significance_and_intervals_are_sacrebleus(score, seed):
    first, second = corrupt_lines(REFERENCE, 0.3, seed), corrupt_lines(REFERENCE, 0.27, seed + 10)
    metrics = {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}
    _, results = PairedTest([("a", first), ("b", second)], metrics, [REFERENCE], "bs")()
    _, actual = score.get_systems("--ref", "ref", write_text("a", first), write_text("b", second))
    for metric, name in ("bleu", "BLEU"), ("chrf", "chrF2"):
        low, high = actual["interval"][metric]
        assert actual["p"][metric] == pytest.approx(results[name][1].p_value, abs=0.002)
        assert (high - low) / 2 == pytest.approx(results[name][1].ci, abs=1e-3)


def test_only_a_gain_is_better(score):
    assert all(score.get_systems("--ref", "ref", "bad", "good")[1]["better"].values())
    _, worse, same = score.get_systems("--ref", "ref", "good", "bad", "good")
    assert max(worse["p"].values()) < 0.05
    assert set(same["p"].values()) == {1}
    assert not any([*worse["better"].values(), *same["better"].values()])


def test_the_bootstrap_follows_its_options(score):
    def score_second_system(*options):
        return score.get_systems("--ref", "ref", "bad", "good", *options)[1]

    assert score_second_system() == score_second_system()
    assert score_second_system("--seed", 1)["interval"] != score_second_system()["interval"]
    assert score_second_system("--samples", 199)["p"]["bleu"] == 1 / 200


def test_options_reach_the_scores_and_the_signatures(score):
    write_text("upper", [line.replace("Zug", "ZUG") for line in REFERENCE])
    assert score.get_systems("--ref", "ref", "upper")[0]["bleu"] < 99
    [lowered] = score.get_systems("--ref", "ref", "upper", "--lowercase")
    assert get_scores(lowered) == pytest.approx([100, 100, 0][: len(METRICS)])
    assert lowered["beer"] == score.get_systems("--ref", "ref", "ref")[0]["beer"]
    options = ["--lowercase", "--tokenize", "char", "--json"]
    result = json.loads(score.run("--ref", "ref", "--ref", "bad", "good", *options))
    bleu = sacrebleu.BLEU(lowercase=True, tokenize="char")
    assert result["systems"][0]["bleu"] == bleu.corpus_score(GOOD, [REFERENCE, BAD]).score
    assert result["signatures"]["bleu"] == bleu.get_signature().format()
    assert all(text.startswith("nrefs:2|case:lc") for text in result["signatures"].values())


@needs_cer
def test_character_takes_the_closest_reference(score):
    assert score.get_systems("--ref", "bad", "--ref", "ref", "ref")[0]["character"] == 0


def test_without_cer(score, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "cer", None)
    assert "character" not in score.get_systems("--ref", "ref", "good")[0]
    assert "left out" in caplog.text
    assert "pip install" in score.get_error_message(
        "--ref", "ref", "good", "--metrics", "character"
    )


def test_runs_of_one_system_are_averaged(score):
    good, bad, both = score.get_systems("--ref", "ref", "good", "bad", "both=good", "both=bad")
    assert both["runs"]["bleu"] == [good["bleu"], bad["bleu"]]
    assert both["bleu"] == pytest.approx((good["bleu"] + bad["bleu"]) / 2)
    stdev = statistics.stdev(both["runs"]["bleu"])
    assert f"{both['bleu']:.2f} ± {stdev:.2f}" in score.run("--ref", "ref", "x=good", "x=bad")


def test_names(score):
    for directory in "a", "b":
        Path(directory).mkdir()
        write_text(f"{directory}/out", GOOD)
    odd = [write_text("lr=0.1", GOOD), write_text("é, b.txt", GOOD), "=1+1=lr=0.1", "a\x1b=bad"]
    systems = score.get_systems("--ref", "ref", "a/out", "b/out", "good", "good", *odd)
    names = ["a/out", "b/out", "good", "good (2)", "lr=0.1", "é, b.txt", "=1+1", "a\ufffd"]
    assert [system["name"] for system in systems] == names


def test_the_table_stars_what_is_better(score):
    lines = score.run("--ref", "ref", "bad", "good", "--metrics", "bleu").splitlines()
    bad, good = (line.split() for line in lines if line.startswith(("bad", "good")))
    assert bad[1] == f"{sacrebleu.corpus_bleu(BAD, [REFERENCE]).score:.2f}"
    assert good[1:3] == ["*", f"{sacrebleu.corpus_bleu(GOOD, [REFERENCE]).score:.2f}"]


def test_the_table_names_what_is_worse(score):
    table = score.run("--ref", "ref", "good", "bad", "same=good", "--metrics", "bleu,beer")
    assert "Worse than the baseline, with p < 0.05: bad (BLEU, BEER)." in table


def test_text_columns_are_aligned_with_wide_characters(score):
    table = score.run("--ref", "ref", "多多=good", "abcd=good", "--metrics", "chrf")
    wide, narrow = (line for line in table.splitlines() if line.startswith(("多多", "abcd")))
    assert narrow.startswith(wide.replace("多多", "abcd"))


@pytest.mark.parametrize("path", ["nfd", "nfd.conllu", "-"])
def test_the_signature_shows_unicode_normalization(score, monkeypatch, path):
    lines = [unicodedata.normalize("NFD", line) for line in REFERENCE]
    write_conllu("nfd.conllu", lines)
    content = Path(write_text("nfd", lines)).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    clean, normalized = (json.loads(score.run("--ref", "ref", p, "--json")) for p in ("ref", path))
    assert normalized["systems"][0]["bleu"] == pytest.approx(100)
    for metric, signature in clean["signatures"].items():
        assert normalized["signatures"][metric] == f"{signature}|unicode:nfc"


CLEAN = "".join(f"{line}\n" for line in GOOD)
ENCODINGS = {
    "plain": CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "unended": CLEAN.rstrip().encode(),
    "packed.gz": gzip.compress(CLEAN.encode()),
    "nfd": unicodedata.normalize("NFD", CLEAN).encode(),
    **{f"space-{ord(c)}": CLEAN.replace(" ", c).encode() for c in "\u2028\x85\f\r\t"},
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_file_encodings_do_not_change_scores(score, name):
    Path(name).write_bytes(ENCODINGS[name])
    assert get_scores(score.get_systems("--ref", "ref", name)[0]) == compute_expected_scores(
        GOOD, REFERENCE
    )


def test_conllu_is_scored_as_its_text(score):
    [system] = score.get_systems("--ref", "ref", write_conllu("good.conllu", GOOD))
    assert get_scores(system) == compute_expected_scores(GOOD, REFERENCE)


def test_empty_lines_keep_their_position(score):
    hypotheses, references = ["", "", "Haus", *REFERENCE[3:]], ["", "Zug", "", *REFERENCE[3:]]
    [system] = score.get_systems("--ref", write_text("r", references), write_text("h", hypotheses))
    assert system["bleu"] == sacrebleu.corpus_bleu(hypotheses, [references]).score
    if "character" in METRICS:
        assert system["character"] == pytest.approx(100 * 2 / 40)
    [empty] = score.get_systems("--ref", "ref", write_text("h", [""] * 40))
    assert (get_scores(empty), empty["beer"]) == ([0, 0, 100][: len(METRICS)], 0)


@pytest.mark.parametrize("kept", ["", "D-"])
@pytest.mark.parametrize("nbest", [1, 2])
def test_fairseq_output_is_put_in_order(score, nbest, kept):
    hypotheses = ["", *GOOD[1:]]
    lines = make_generate_output(hypotheses, REFERENCE, nbest)
    write_text("out", [line for line in lines if line.startswith(kept)])
    [system] = score.get_systems("--ref", "ref", "out")
    assert get_scores(system) == compute_expected_scores(hypotheses, REFERENCE)


def test_fairseq_output_can_be_the_reference(score):
    write_text("out", make_generate_output(GOOD, REFERENCE))
    assert get_scores(score.get_systems("--ref", "out", "out")[0]) == compute_expected_scores(
        GOOD, REFERENCE
    )


def test_incomplete_fairseq_output(score):
    lines = make_generate_output(GOOD, REFERENCE)
    write_text("gap", [line for line in lines if "-7\t" not in line])
    assert "gap: has 39 sentences but no D-7 line" in score.get_error_message("--ref", "ref", "gap")
    assert "two runs" in score.get_error_message("--ref", "ref", write_text("twice", lines * 2))
    write_text("h-lines", [line for line in lines if line.startswith("H-")])
    assert "still holds tags" in score.get_error_message("--ref", "ref", "h-lines")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("<DUM> ▁{}", "tags"),
        ("<ADP+DET> {}", "tags"),
        ("<ADV__> {}", "tags"),
        ("<NOUN_Case=Nom|Number[psor]=Sing> ▁{}", "tags"),
        ("▁{} s", "subword pieces"),
        ("{}@@ s", "subword pieces"),
    ],
)
def test_tags_and_pieces_are_rejected(score, pattern, message):
    encoded = [" ".join(map(pattern.format, line.split())) for line in GOOD]
    write_text("all", encoded)
    write_text("one", [*GOOD[:-1], encoded[-1]])
    assert f"all, line 1: still holds {message}" in score.get_error_message("--ref", "ref", "all")
    assert f"all, line 1: still holds {message}" in score.get_error_message("--ref", "all", "all")
    assert f"one, line 40: still holds {message}" in score.get_error_message("--ref", "ref", "one")
    assert score.get_systems("--ref", "all", "all", "--as-is")[0]["chrf"] == 100


@pytest.mark.parametrize(
    "line",
    [
        "a|b <NOUN> </s> <unk> @@ #1 ▁ &amp;",
        "Wie geht´s bei ½ m² in Łódź 🙂",
        "<NOUN> is one of the tags",
    ],
)
def test_real_text_that_looks_like_markup_is_scored(score, line):
    write_text("alone", [line])
    assert score.get_systems("--ref", "alone", "alone")[0]["chrf"] == 100
    hypotheses = [line, "H-1 2.5 million visas", *GOOD[2:]]
    [system] = score.get_systems("--ref", "ref", write_text("among", hypotheses))
    assert get_scores(system) == compute_expected_scores(hypotheses, REFERENCE)


def test_a_stray_tag_is_reported(score, caplog):
    score.get_systems("--ref", "ref", write_text("stray", [GOOD[0], "der <NOUN> geht", *GOOD[2:]]))
    assert "stray, line 2: what looks like tags" in caplog.text


def test_long_sentences(score):
    long = " ".join(f"w{index}" for index in range(300))
    write_text("long", [long])
    write_text("changed", [long.replace("w299", "end")])
    assert 99 < score.get_systems("--ref", "long", "changed")[0]["bleu"] < 100
    write_text("longer", [f"{long} {long}"])
    if "character" in METRICS:
        assert "longer, line 1: 600 words" in score.get_error_message("--ref", "longer", "longer")
    write_text("longest", ["a " * 2001])
    message = score.get_error_message("--ref", "longest", "long", "--metrics", "beer")
    assert "longest, line 1: 2,001 words" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"one\ntwo\n", "hyp has 2, the reference ref has 40"),
        (b"", "hyp has 0, the reference ref has 40"),
        (CLEAN.encode("latin-1"), "UTF-8 is needed"),
        (CLEAN.encode("utf-16"), "UTF-8 is needed"),
        (b"one\n" + b"word " * 200_000, "hyp, line 2: the limit is"),
    ],
    ids=["short", "empty", "latin-1", "utf-16", "megabyte"],
)
def test_bad_files(score, content, message):
    Path("hyp").write_bytes(content)
    assert message in score.get_error_message("--ref", "ref", "good", "hyp")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent: No such file"),
        (["name="], "NAME=FILE"),
        (["-", "-"], "only one file"),
        (["good", "--metrics", "comet"], "unknown metric 'comet'"),
        (["good", "--source", "ref"], "no effect without --train"),
        (["-", "--train", "-", "ref"], "only one file"),
        (["good", "--metrics", "chrf", "--tokenize", "zh"], "--tokenize is for BLEU"),
        (["good", "--samples", "0"], "--samples must be"),
        (["good", "--seed", "-1"], "--seed must"),
    ],
)
def test_bad_arguments(score, arguments, message):
    assert message in score.get_error_message("--ref", "ref", *arguments)


@pytest.mark.parametrize(("command", "module"), [("score", "torch"), ("errors", "numpy")])
def test_heavy_libraries_are_not_imported(tmp_path, command, module):
    path = write_conllu(tmp_path / "ref.conllu", REFERENCE)
    script = (
        "import sys; from interleave_plugin.cli.main import main; "
        f"sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules or '{module}' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script, command, "--ref", path, path])
    assert result.returncode == 0
