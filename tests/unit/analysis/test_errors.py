import json
import random
from collections import Counter
from pathlib import Path

import grammar
import pytest
from support.evaluation_files import Command, write_conllu, write_text
from support.paths import PUBLIC_DATA, needs_public_data

from interleave_plugin.analysis.error_counts.alignment import align_words
from interleave_plugin.analysis.error_counts.classes import CLASSES, classify_errors
from interleave_plugin.cli.main import main
from interleave_plugin.vocabulary.word import Word

COUNTS = ("wer", "rper", "hper", *CLASSES)
# One error of each class, a sentence each; then an empty sentence.
REFERENCE = [
    "he goes:go:VERB",
    "now:now:ADV we all sing",
    "a big:big:ADJ dog",
    "I ran",
    "a cat",
    "",
]
HYPOTHESIS = ["he go:go:VERB", "we all sing now:now:ADV", "a dog", "I ran off:off:ADP", "a cow", ""]


@pytest.fixture
def errors(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_conllu("ref.conllu", REFERENCE)
    write_conllu("hyp.conllu", HYPOTHESIS)
    return Command("errors", capsys)


def get_counts(system):
    return [system[name] for name in COUNTS]


def align_by_dynamic_programming(reference, hypothesis):
    """Every cell keeps its path; `min` takes the first of equals."""
    paths = {(0, 0): []}
    for i in range(len(reference) + 1):
        for j in range(len(hypothesis) + 1):
            candidates = []
            if i and j:
                differ = reference[i - 1] != hypothesis[j - 1]
                candidates.append(paths[i - 1, j - 1] + [(i - 1, j - 1)] * differ)
            if i:
                candidates.append([*paths[i - 1, j], (i - 1, None)])
            if j:
                candidates.append([*paths[i, j - 1], (None, j - 1)])
            paths[i, j] = min(candidates, key=len, default=[])
    return set(paths[len(reference), len(hypothesis)])


def make_random_pairs(count, max_length):
    rng = random.Random(max_length)
    for _ in range(count):
        yield [rng.choices("abcdABCD", k=rng.randint(0, max_length)) for _ in range(2)]


@needs_public_data
def test_the_counts_of_the_hjerson_tool(errors):
    files = [PUBLIC_DATA / "hjerson" / f"{name}.conllu.gz" for name in ("ref", "LT22", "Online-B")]
    lt22, online_b = errors.get_systems("--ref", *files)
    assert get_counts(lt22) == [21297, 16340, 12662, 1687, 3074, 4389, 1305, 9860]
    assert get_counts(online_b) == [19021, 13734, 11822, 1744, 2911, 3163, 1554, 8442]
    assert online_b["all_lexical"] == 3163 + 1554 + 8442
    assert online_b["change"]["inflection"] == pytest.approx(100 * (1744 - 1687) / 1687)
    assert (lt22["typography"], online_b["typography"]) == (661, 731)
    assert online_b["change"]["pure_inflection"] == pytest.approx(-1.3, abs=0.05)
    for name in CLASSES:
        assert sum(entry[name] for entry in lt22["by_pos"].values()) == lt22[name]


def test_alignment_matches_dynamic_programming():
    for reference, hypothesis in [*make_random_pairs(1500, 8), *make_random_pairs(15, 100)]:
        edits = align_words(reference, hypothesis)
        unaligned = [*((i, None) for i in edits.deleted), *((None, j) for j in edits.inserted)]
        assert {*edits.substituted, *unaligned} == align_by_dynamic_programming(
            reference, hypothesis
        )


def test_counts_follow_from_the_bags_of_words():
    for pair in make_random_pairs(1000, 10):
        result = classify_errors(*([Word(form, form.lower()) for form in side] for side in pair))
        reference, hypothesis = map(Counter, pair)
        only = ["".join(bag.elements()) for bag in (reference - hypothesis, hypothesis - reference)]
        shared_lemmas = Counter(only[0].lower()) & Counter(only[1].lower())
        for side, unmatched in zip((result.reference, result.hypothesis), only):
            assert len(side.unmatched) == len(unmatched)
            assert len(side.classes["inflection"]) == sum(shared_lemmas.values())


def test_one_error_of_each_class(errors):
    [system] = errors.get_systems("--ref", "ref.conllu", "hyp.conllu")
    assert get_counts(system) == [6, 3, 3, 1, 1, 1, 1, 1]
    assert system["all_lexical"] == 3
    by_pos = {(pos, c) for pos, entry in system["by_pos"].items() for c in CLASSES if entry[c]}
    assert by_pos == set(zip(["VERB", "ADV", "ADJ", "ADP", "X"], CLASSES))


def test_case_and_typography_are_not_inflection(errors):
    write_conllu("r.conllu", ['The:the:DET “:":PUNCT dogs:dog:NOUN do n’t:not:PART bark'])
    write_conllu("h.conllu", ["""the:the:DET ":":PUNCT dog:dog:NOUN do n't:not:PART bark"""])
    [system] = errors.get_systems("--ref", "r.conllu", "h.conllu", "--labels", "labels.jsonl")
    assert [system[name] for name in ("inflection", "typography", "pure_inflection")] == [4, 3, 1]
    labels = json.loads(Path("labels.jsonl").read_text("utf-8"))["hypothesis"]
    assert [label[0] for _, label in labels] == list("ttictc")
    row = errors.run("--ref", "r.conllu", "h.conllu").split("Typography")[1].splitlines()[2]
    assert row.split()[:5] == ["h", "1", "(16.7%)", "3", "(50.0%)"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{0}:{0}:X", "every lemma equals"),
        ("{0}:{1}:X", "every lemma equals"),
        ("{0}:_:X", "no lemmas"),
    ],
)
def test_inflection_is_not_applicable_without_real_lemmas(errors, pattern, message):
    for name, text in ("r", "He goes"), ("h", "He go"):
        words = [pattern.format(form, form.lower()) for form in text.split()]
        write_conllu(f"{name}.conllu", [" ".join(words)])
    arguments = ["--ref", "r.conllu", "h.conllu", "x=h.conllu", "x=r.conllu"]
    result = json.loads(errors.run(*arguments, "--json"))
    assert message in result["lemma_problem"]
    first, second = result["systems"]
    assert (first["inflection"], first["rates"]["inflection"], first["lexical"]) == (None, None, 1)
    assert (second["change"]["inflection"], second["runs"]["inflection"]) == (None, None)
    table = errors.run(*arguments, "--by-pos")
    assert message in table
    assert ["h", "n/a", "n/a", "0"] in [line.split()[:4] for line in table.splitlines()]


def test_one_large_file_without_real_lemmas_disables_inflection(errors):
    write_conllu("r.conllu", [" ".join(f"w{index}s:w{index}:X" for index in range(100))])
    write_conllu("h.conllu", [" ".join(f"w{index}x" for index in range(100))])
    result = json.loads(errors.run("--ref", "r.conllu", "h.conllu", "--json"))
    assert result["systems"][0]["inflection"] is None
    assert "h.conllu" in result["lemma_problem"]


def test_rates_are_shares_of_their_own_side(errors):
    write_conllu("r.conllu", ["a b c d"])
    [system] = errors.get_systems("--ref", "r.conllu", write_conllu("h.conllu", ["x b c d e"]))
    assert [system["rates"][name] for name in ("wer", "lexical", "extra")] == [50, 25, 20]


def test_labels_for_each_word(errors):
    errors.run("--ref", "ref.conllu", "mine=hyp.conllu", "--labels", "labels.jsonl")
    records = [json.loads(line) for line in Path("labels.jsonl").read_text("utf-8").splitlines()]
    assert [(r["system"], r["sentence"]) for r in records] == [("mine", n) for n in range(1, 7)]
    wrong = [
        [{word: label for word, label in r[side] if label != "correct"} for r in records]
        for side in ("reference", "hypothesis")
    ]
    moved = {"now": "reordering"}
    assert wrong == [
        [{"goes": "inflection"}, moved, {"big": "missing"}, {}, {"cat": "lexical"}, {}],
        [{"go": "inflection"}, moved, {}, {"off": "extra"}, {"cow": "lexical"}, {}],
    ]


def test_reordering_relabels_a_word_but_leaves_the_counts():
    result = classify_errors(*([Word(form, form) for form in text] for text in ("abcda", "xbcday")))
    assert result.reference.get_labels()[0] == "correct"
    result = classify_errors(*([Word(form, form) for form in text] for text in ("abcda", "abcaxy")))
    assert result.reference.get_labels()[3] != "correct"


def test_a_baseline_without_errors_gives_no_change(errors):
    _, system = errors.get_systems("--ref", "ref.conllu", "ref.conllu", "hyp.conllu")
    assert set(system["change"].values()) == {None}
    table = errors.run("--ref", "ref.conllu", "ref.conllu", "hyp.conllu", "--by-pos")
    assert ["hyp", *["n/a"] * 7] in [line.split() for line in table.splitlines()]
    assert ["VERB", "hyp", "1", *"000000"] in [line.split() for line in table.splitlines()]


def test_runs_of_one_system_are_averaged(errors):
    _, both = errors.get_systems(
        "--ref", "ref.conllu", "hyp.conllu", "x=hyp.conllu", "x=ref.conllu"
    )
    assert (both["wer"], both["runs"]["wer"], both["change"]["wer"]) == (3, [6, 0], -50)


def test_words_without_a_lemma_are_not_forms_of_each_other(errors):
    write_conllu("r.conllu", ["an:a:DET cat:_:NOUN"])
    [system] = errors.get_systems(
        "--ref", "r.conllu", write_conllu("h.conllu", ["an:a:DET cow:_:NOUN"])
    )
    assert (system["inflection"], system["lexical"]) == (0, 1)


def test_a_multi_word_token_is_one_word(errors):
    rows = ["1-2 zum _ _", "1 zu zu ADP", "2 dem der DET", "3 Zug Zug NOUN", "3.1 ist sein AUX"]
    write_text("r.conllu", ["\t".join([*row.split(), *"______"]) for row in rows])
    [system] = errors.get_systems("--ref", "r.conllu", write_conllu("h.conllu", ["Zug"]))
    assert system["by_pos"]["ADP+DET"]["missing"] == system["wer"] == 1


def test_text_gives_what_its_annotation_gives(errors, tiny_stanza, tmp_path):
    grammar.write_corpus(tmp_path, train=10, valid=10, test=0, seed=3)
    tagger = ["--lang", "de", "--model", str(tiny_stanza)]
    for name in "train", "valid":
        assert main(["annotate", *tagger, f"{name}.de", "-o", f"{name}.conllu"]) == 0
    lines = Path("valid.de").read_text("utf-8").splitlines()
    write_text("generated", [f"D-{i}\t-1.5\t{line}" for i, line in enumerate(lines)][::-1])
    expected = errors.get_systems("--ref", "train.conllu", "a=valid.conllu", "b=valid.conllu")
    assert errors.get_systems("--ref", "train.de", "a=valid.de", "b=generated", *tagger) == expected
    assert expected[0]["lexical"] > 0


def test_an_unused_tagger_is_reported(errors, caplog):
    errors.run("--ref", "ref.conllu", "hyp.conllu", "--lang", "de")
    assert "the tagger is not used" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["short.conllu"], "short.conllu has 5, the reference ref.conllu has 6"),
        (["bare.conllu"], "bare.conllu: has no lemmas"),
        (["broken.conllu"], "broken.conllu, line 1: CoNLL-U needs 10"),
        (["plain"], "plain: error classes need words and lemmas"),
        (["tagged", "--lang", "de"], "tagged, line 1: still holds tags"),
        (["hyp.conllu", "--ref", "hyp.conllu"], "give --ref once"),
        (["hyp.conllu", "--pretokenized"], "need --lang"),
        (["x=hyp.conllu", "--labels", "hyp.conllu"], "also an input"),
        (["hyp.conllu", "--labels", "-"], "--labels needs a file"),
    ],
)
def test_bad_input_leaves_no_output(errors, arguments, message):
    write_conllu("short.conllu", HYPOTHESIS[:5])
    write_conllu("bare.conllu", ["a:_:X"] * 6)
    write_text("broken.conllu", ["\t".join(["1", *"a_______"])])
    write_text("plain", ["a b"] * 6)
    write_text("tagged", ["<DET> ▁a <NOUN> ▁b"] * 6)
    assert message in errors.get_error_message(
        "--ref", "ref.conllu", "--labels", "labels", *arguments
    )
    assert not Path("labels").exists()
