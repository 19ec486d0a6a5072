"""`interleave translate`, `average` and `export`, and their Python forms."""

import gzip
import json
import shutil
import unicodedata

import conllu
import pytest
import torch
from support.commands import PLUGIN, generate, get_error_message, run, run_unchecked
from support.model_builders import load_weights
from support.trained_models import TRANSFORMER, prepare, train

from interleave_plugin import ExportedTranslator, Translator
from interleave_plugin.errors import InputError
from interleave_plugin.inference.export import export


def translate(system, *arguments, stdin=""):
    result = run("interleave", "translate", system.checkpoint, *arguments, stdin=stdin)
    return result.out.splitlines()


@pytest.fixture(scope="module")
def sources(corpus):
    return (corpus / "test.en").read_text().splitlines()


@pytest.fixture(scope="module")
def expected(interleaved):
    return generate(interleaved.data, interleaved.checkpoint).lines("D")


def test_it_gives_what_generate_gives(interleaved, factored, corpus, sources, expected):
    assert translate(interleaved, corpus / "test.en") == expected
    assert translate(interleaved, corpus / "test.en.conllu") == expected
    translator = Translator(interleaved.checkpoint)
    assert translator.translate(sources) == expected
    assert translator.translate(sources[0]) == expected[0]
    assert translator.translate([]) == []
    by_generate = generate(factored.data, factored.checkpoint).lines("D")
    assert translate(factored, corpus / "test.en.conllu") == by_generate


def test_options_may_stand_between_the_files(interleaved, corpus, expected):
    assert translate(interleaved, "--beam", 5, corpus / "test.en") == expected
    reference = corpus / "test.de"
    scores = run("interleave", "score", f"a={reference}", "--ref", reference, f"b={reference}")
    assert [line.split()[0] for line in scores.out.splitlines() if "100.0" in line] == ["a", "b"]
    assert run_unchecked("interleave", "score", reference, "--ref", reference, "--typo").code == 2


def test_version_names_what_is_installed():
    versions = dict(map(str.split, run("interleave", "--version").out.splitlines()))
    assert versions["torch"].split("+")[0] == torch.__version__.split("+")[0]
    changelog = (PLUGIN.parent / "CHANGELOG.md").read_text(encoding="utf-8")
    assert f"## {versions['interleave_plugin']}\n" in changelog


def test_irregular_input_keeps_its_lines(interleaved, sources, expected, tmp_path):
    special_text = "a|b <NOUN> </s> <unk> @@ #1 ▁ &amp; Łódź 🙂"
    with_separators = sources[1].replace(" ", "\u2028", 1).replace(" ", "\t\x0c", 1)
    lines = [
        sources[0],
        "",
        with_separators,
        "  ",
        unicodedata.normalize("NFD", special_text),
        sources[2],
    ]
    path = tmp_path / "in, é.txt.gz"
    path.write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    translate(interleaved, path, "-o", tmp_path / "out")
    special_output = translate(interleaved, stdin=special_text + "\n")[0]
    expected_lines = [expected[0], "", expected[1], "", special_output, expected[2], ""]
    assert (tmp_path / "out").read_text().split("\n") == expected_lines


def test_keep_tags_writes_each_word_after_its_tag(interleaved, sources, expected):
    fields = translate(interleaved, "--keep-tags", stdin=sources[0])[0].split()
    assert all(tag.startswith("<") for tag in fields[::2])
    assert "".join(fields[1::2]) == expected[0].replace(" ", "")


def test_it_tags_the_source_itself_and_outlives_the_data(corpus, tiny_stanza, tmp_path):
    german, english = corpus / "valid.de", corpus / "valid.en"
    pair = [german, english]
    flags = ["-s", "de", "-t", "en", "--train", *pair, "--valid", *pair, "--source-tags", "pos"]
    run("interleave", "prepare", *flags, "--model", tiny_stanza, "--destdir", tmp_path / "bin")
    system = train(
        tmp_path / "bin",
        tmp_path,
        *TRANSFORMER,
        "--max-epoch",
        40,
        "--save-interval",
        40,
        "--disable-validation",
    )
    by_generate = generate(system.data, system.checkpoint, "--gen-subset", "valid")
    shutil.rmtree(system.data)
    assert translate(system, german, "--model", tiny_stanza) == by_generate.lines("D")
    assert len(set(by_generate.lines("D"))) > 5


def test_a_checkpoint_can_prepare_a_new_test_set(interleaved, corpus, expected, tmp_path):
    data = prepare(corpus, tmp_path / "bin", "--like", interleaved.checkpoint)
    assert generate(data, interleaved.checkpoint).lines("D") == expected


def test_bad_input_is_rejected_and_destroys_nothing(interleaved, factored, untagged, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    output.write_text("earlier")

    def get_rejection(content, *flags, checkpoint=interleaved.checkpoint, output_path=output):
        source.write_bytes(content)
        message = get_error_message(
            run_unchecked("interleave", "translate", checkpoint, source, "-o", output_path, *flags)
        )
        assert (output.read_text(), source.read_bytes()) == ("earlier", content)
        return message

    assert "line 2: has 2,001 tokens" in get_rejection(b"A dog.\n" + b"a " * 2000)
    assert "line 1: the limit" in get_rejection(b"a" * 1_000_000)
    assert "UTF-8" in get_rejection("Müller".encode("latin-1"))
    assert "also an input" in get_rejection(b"A dog.", output_path=source)
    assert "also an input" in get_rejection(b"A dog.", output_path=interleaved.checkpoint)
    assert "--pretokenized" in get_rejection(b"A dog.", "--pretokenized")
    assert "has learnt mt" in get_rejection(b"A dog.", "--decode-task", "ner")
    assert "--keep-tags" in get_rejection(b"A dog.", "--keep-tags", checkpoint=untagged.checkpoint)
    truncated = tmp_path / "half.pt"
    truncated.write_bytes(factored.checkpoint.read_bytes()[:50_000])
    assert "half.pt: not a whole" in get_rejection(b"A dog.", checkpoint=truncated)


def test_a_checkpoint_without_a_manifest_is_rejected(untagged, tmp_path):
    state = torch.load(untagged.checkpoint, weights_only=True)
    for task_state in ({}, {"interleave_foreign": {"digest": "0", "pattern": "<.*>"}}):
        torch.save({**state, "task_state": task_state}, tmp_path / "other.pt")
        with pytest.raises(InputError, match=r"other\.pt: has no subword model.*fairseq-generate"):
            Translator(tmp_path / "other.pt")


def test_labels_are_written_as_conllu(tagged_data, interleaved, corpus, tmp_path):
    flags = [*TRANSFORMER, "--max-update", 1, "--disable-validation"]
    system, source = (
        train(tagged_data, tmp_path, *flags, task="multitask"),
        corpus / "test.en.conllu",
    )
    translate(system, source, "--decode-task", "msd", "-o", tmp_path / "out.conllu")
    actual, original = (
        conllu.parse(path.read_text()) for path in (tmp_path / "out.conllu", source)
    )
    labels = Translator(system.checkpoint, task="msd").translate_file(source)
    assert len(actual) == 60
    for sentence, words, line in zip(actual, original, labels):
        assert [word["form"] for word in sentence] == [word["form"] for word in words]
        rows = [row.split("\t") for row in sentence.serialize().splitlines() if row[:1].isdigit()]
        assert [f"{row[3]}_{row[5]}" for row in rows] == line.split()
    arguments = [interleaved.checkpoint, source, "-o", tmp_path / "out.conllu"]
    assert "--decode-task" in get_error_message(
        run_unchecked("interleave", "translate", *arguments)
    )


def test_cpu_applies_to_the_tagger(factored):
    assert Translator(factored.checkpoint, cpu=True).encoder.options.cpu


def test_the_default_precision_is_fp32(interleaved, sources):
    def get_scores(**options):
        results = Translator(interleaved.checkpoint, **options).translate_nbest(sources)
        return [best.score for (best,) in results]

    assert get_scores() == get_scores(compute_dtype="fp32") != get_scores(compute_dtype="bf16")


def test_int16_changes_scores_slightly_and_no_output(interleaved, factored, corpus):
    for system in (interleaved, factored):
        expected, actual = (
            [result.translations[0] for result in translator.decode_file(corpus / "test.en.conllu")]
            for translator in (
                Translator(system.checkpoint, compute_dtype=name) for name in ("fp32", "int16")
            )
        )
        assert [each.text for each in actual] == [each.text for each in expected]
        assert 0 < max(abs(a.score - b.score) for a, b in zip(actual, expected)) < 0.01


def test_a_paragraph_is_split_and_stays_one_line(interleaved, sources, expected, tmp_path):
    paragraph, report = " ".join(sources[:6]), tmp_path / "report.json"
    outputs = translate(
        interleaved, "--decoding-report", report, stdin=f"\n{paragraph}\n{sources[7]}"
    )
    assert outputs == ["", " ".join(expected[:6]), expected[7]]
    assert json.loads(report.read_text()) == {
        "sentences": 3,
        "length_limit": [],
        "word_limit": [],
        "retried": [],
        "split": [2],
    }
    assert (
        Translator(interleaved.checkpoint, split_sentences="never").translate(paragraph)
        != outputs[1]
    )


def test_nbest_lists_distinct_texts_with_scores(interleaved, sources, expected):
    lines = [sources[0], " ".join(sources[1:7])]
    rows = [row.split("\t") for row in translate(interleaved, "--nbest", 3, stdin="\n".join(lines))]
    for number, best in (("1", expected[0]), ("2", " ".join(expected[1:7]))):
        scores, texts = zip(*((float(row[1]), row[2]) for row in rows if row[0] == number))
        assert texts[0] == best
        assert len(set(texts)) == len(texts) == 3
        assert list(scores) == sorted(scores, reverse=True)


def test_sampling_depends_on_the_seed_alone(interleaved, sources):
    def sample(**options):
        return Translator(interleaved.checkpoint, sampling=True, **options).translate(sources[:9])

    flags = ["--sampling", "--temperature", 2, "--sampling-topp", 0.9, "--seed", 7]
    outputs = translate(interleaved, *flags, stdin="\n".join(sources[:9]))
    assert outputs == sample(temperature=2, sampling_topp=0.9, seed=7)
    assert outputs != sample(temperature=2, sampling_topp=0.9, seed=8)
    greedy = Translator(interleaved.checkpoint, beam=1).translate(sources[:9])
    assert sample(temperature=2, sampling_topk=1) == greedy


def test_average_is_the_mean_and_translates(untagged_data, interleaved, sources, tmp_path):
    flags = [*TRANSFORMER, "--max-update", 3, "--save-interval-updates", 1]
    train(untagged_data, tmp_path, *flags)
    paths = [tmp_path / f"checkpoint_1_{update}.pt" for update in (1, 2, 3)]
    run("interleave", "average", *paths, "-o", tmp_path / "mean.pt")
    parts = list(map(load_weights, paths))
    mean = {name: sum(part[name] for part in parts) / 3 for name in parts[0]}
    torch.testing.assert_close(load_weights(tmp_path / "mean.pt"), mean)
    assert Translator(tmp_path / "mean.pt", beam=1).translate(sources[0])
    for index, path in enumerate(paths, 9):
        path.rename(tmp_path / f"checkpoint{index}.pt")
    run("interleave", "average", tmp_path, "--last", 1, "-o", tmp_path / "last.pt")
    torch.testing.assert_close(load_weights(tmp_path / "last.pt"), parts[-1])
    mixed = [tmp_path / "mean.pt", interleaved.checkpoint, "-o", tmp_path / "mixed.pt"]
    assert "another architecture" in get_error_message(
        run_unchecked("interleave", "average", *mixed)
    )


@pytest.mark.parametrize(("quantization", "min_matches"), [("float32", 60), ("int8", 50)])
def test_an_export_translates_alike(
    interleaved, sources, expected, tmp_path, quantization, min_matches
):
    pytest.importorskip("ctranslate2")
    flags = ["-o", tmp_path / "model", "--quantization", quantization]
    run("interleave", "export", interleaved.checkpoint, *flags)
    translator = ExportedTranslator(tmp_path / "model")
    actual = translator.translate(["", *sources])
    assert translator.translate(sources[0]) == actual[1]
    assert translator.translate([" ".join(sources[:6])]) == [" ".join(actual[1:7])]
    with pytest.raises(InputError, match="line 2: has 2,001 tokens"):
        translator.translate(["", "a " * 2000])
    assert actual[0] == ""
    assert sum(map(str.__eq__, actual[1:], expected)) >= min_matches


def test_an_export_keeps_its_position_limit(untagged_data, tmp_path):
    pytest.importorskip("ctranslate2")
    flags = [*TRANSFORMER, "--max-update", 1, "--max-target-positions", 40, "--disable-validation"]
    export(train(untagged_data, tmp_path, *flags).checkpoint, tmp_path / "model")
    translator = ExportedTranslator(tmp_path / "model")
    # This untrained model does not stop, and the default limit for the long line is above 40.
    outputs = translator.translate(["the dog " * 30, "A dog."], beam=1)
    assert outputs[0] and outputs[1] == translator.translate("A dog.", beam=1)


def test_export_says_why_it_cannot(factored, tmp_path):
    pytest.importorskip("ctranslate2")
    result = run_unchecked("interleave", "export", factored.checkpoint, "-o", tmp_path / "model")
    assert "one token a step" in get_error_message(result)
    assert not list(tmp_path.iterdir())
