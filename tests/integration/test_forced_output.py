"""`--force-tags` and `--constraints`, through `translate`, `Translator` and fairseq-interactive."""

import re

import pytest
from support.commands import get_error_message, get_plugin_flags, run, run_unchecked
from support.model_builders import make_batch

from interleave_plugin import Translator
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.decoding.inputs import unpack_sample
from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError
from interleave_plugin.inference.loading import load_models

TAG = re.compile(r"<\S+>")


@pytest.fixture(scope="module")
def sources(corpus):
    return (corpus / "test.en").read_text().splitlines()


@pytest.fixture(scope="module")
def translator(interleaved):
    return Translator(interleaved.checkpoint, keep_tags=True)


def run_interactive(system, *flags, stdin):
    common = [*get_plugin_flags(), "--path", system.checkpoint, "--buffer-size", 8]
    return run("fairseq-interactive", system.data, *common, "--batch-size", 3, *flags, stdin=stdin)


@pytest.mark.parametrize("name", ["interleaved", "factored"])
def test_edited_tags_change_the_words(request, name, corpus, tmp_path):
    checkpoint, source = request.getfixturevalue(name).checkpoint, corpus / "test.en.conllu"
    free = list(Translator(checkpoint, keep_tags=True).translate_file(source))
    # Change the number of one noun, and leave every other line free.
    noun = re.compile(r"<NOUN_\S*Number=Sing\S*>")
    edited = [noun.sub("<NOUN_Number=Plur>", line, 1) * (n % 2) for n, line in enumerate(free)]
    (tmp_path / "tags").write_text("\n".join(edited) + "\n", encoding="utf-8")
    flags = ["--keep-tags", "--force-tags", tmp_path / "tags"]
    forced = run("interleave", "translate", checkpoint, source, *flags).out.splitlines()
    assert forced[::2] == free[::2]
    changed_forms = []
    for before, pattern, after in zip(free[1::2], edited[1::2], forced[1::2]):
        assert len(after.split()) == len(pattern.split())
        for index, item in list(enumerate(pattern.split()))[::2]:
            if item == "<NOUN_Number=Plur>":
                assert re.fullmatch(r"<NOUN_.*Number=Plur.*>", after.split()[index])
                changed_forms.append(after.split()[index + 1] != before.split()[index + 1])
            else:
                assert after.split()[index] == item
    # The source and the determiner contradict the tag. This small model follows the tag in about
    # half of the cases, depending on rounding in its training; an ignored tag would change none.
    assert sum(changed_forms) > len(changed_forms) / 4 and len(changed_forms) > 10


def test_interactive_forces_the_tags_of_each_line(interleaved, translator, sources, tmp_path):
    lines = [sources[0], sources[1], sources[0], sources[2], sources[0]] * 2
    patterns = ["<NOUN>", "", "<DET> <*> <VERB>", "<*> <*>", "<VERB> word <NOUN>"] * 2
    expected = list(map(TAG.findall, translator.translate(lines, force_tags=patterns)))
    assert [len(tags) for tags in expected[2:5]] == [3, 2, 2]
    assert [tag.partition("_")[0] for tag in expected[4]] == ["<VERB", "<NOUN"]
    (tmp_path / "tags").write_text("\n".join(patterns))
    result = run_interactive(interleaved, "--force-tags", tmp_path / "tags", stdin="\n".join(lines))
    assert [re.findall(r"<[A-Z]\S+>", line) for line in result.lines("H")] == expected


@pytest.mark.parametrize(
    ("lines", "patterns", "message"),
    [
        (["A dog.", "A cat."], ["<*>"], "has 1 line.* has 2 sentence"),
        (["A dog."], ["<*>", "<*>"], "has 2 line.* has 1 sentence"),
        (["A dog.", ""], ["", "<*>"], "line 2: is empty"),
        (["A dog."], ["<*> " * 600], "line 1: has 600 tags.* 511"),
    ],
)
def test_tags_that_do_not_fit_the_input_are_rejected(translator, lines, patterns, message):
    with pytest.raises(InputError, match=message):
        translator.translate(lines, force_tags=patterns)


def test_an_unknown_tag_is_an_error_with_the_nearest_tags(interleaved, untagged, tmp_path):
    (tmp_path / "tags").write_text("\n<DET> <NOUN_Number=Plural>\n")
    flags = ["--force-tags", tmp_path / "tags"]
    result = run_unchecked("interleave", "translate", interleaved.checkpoint, *flags, stdin="a\nb")
    assert re.search(r"tags, line 2: .*nearest: <NOUN_\S*Number=Plur>", get_error_message(result))
    assert result.out == ""
    with pytest.raises(InputError, match="needs a translation model with target tags"):
        Translator(untagged.checkpoint).translate("A dog.", force_tags="<*>")


def test_constraints_and_alignments_in_interactive(interleaved, corpus, sources):
    references = (corpus / "test.de").read_text(encoding="utf-8").splitlines()
    phrases = [[" ".join(line.split()[:2]), "Łódź"] for line in references[10:16]]
    stdin = "\n".join("\t".join([line, *each]) for line, each in zip(sources, [*phrases, []]))
    flags = ["--constraints", "--print-alignment", "--no-repeat-ngram-size", 3]
    result = run_interactive(interleaved, *flags, stdin=stdin)
    assert len(result.lines("D")) == 7
    for output, (first, second) in zip(result.lines("D"), phrases):
        assert re.search(f"{first}.*{second}", output)
    for symbols, alignment in zip(result.lines("H"), result.lines("A")):
        pieces = [n for n, symbol in enumerate(symbols.split()) if not re.match("<[A-Z]", symbol)]
        assert [int(pair.partition("-")[2]) for pair in alignment.split()] == pieces


def test_constraints_with_a_factored_decoder(factored):
    task, models = load_models(
        factored.checkpoint, TaskDictionaries(str(factored.data), None, None)
    )
    inputs, vocabulary = unpack_sample(make_batch(task, 8)), task.tgt_dict.vocabulary
    pieces = [[t for t in item.reference.tolist() if t not in vocabulary.tags] for item in inputs]
    inputs = [item._replace(phrases=[other[:4]]) for item, other in zip(inputs, pieces[::-1])]
    generator = task.create_generator(models, SearchOptions(constraints="unordered"))
    for item, (best,) in zip(inputs, generator.search(inputs)):
        assert vocabulary.decode_text(item.phrases[0]) in vocabulary.decode_text(best.tokens)
        assert generator.builder.automaton.accepts(best.tokens) and not best.at_length_limit
