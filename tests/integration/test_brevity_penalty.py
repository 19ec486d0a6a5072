"""`--brevity-penalty`, against the formula applied to the plain text of n-best lists."""

import pytest
import torch
from support.commands import generate, get_error_message, get_plugin_flags, run, run_unchecked
from support.stock_models import SIZES, preprocess
from support.trained_models import RNN, TINY_TRANSFORMER, TRANSFORMER, get_training_error, train

from interleave_plugin import Translator
from interleave_plugin.decoding.brevity_penalty import BREVITY_STATE_KEY
from interleave_plugin.io.checkpoint import read_checkpoint

FACTORED = ["--tag-encoder", "factored", "--tag-decoder", "factored"]
SETUPS = {
    "untagged-rnn": ("untagged_data", RNN),
    "interleaved": ("both_tagged_data", TRANSFORMER),
    "factored": ("both_tagged_data", [*TRANSFORMER, *FACTORED]),
}
SAMPLING = ["--sampling", "--beam", 1]
WEIGHT = 2


@pytest.fixture(params=SETUPS)
def system(request, get_or_build_shared):
    """Undertrained, so that the hypotheses of a sentence differ in length."""
    data, flags = SETUPS[request.param]
    data, flags = request.getfixturevalue(data), [*flags, "--brevity-penalty", WEIGHT]
    return get_or_build_shared(
        f"brevity-{request.param}",
        lambda directory: train(data, directory, *flags, "--max-update", 80),
    )


single_system = pytest.mark.parametrize("system", ["factored"], indirect=True)


def count_characters(*lines):
    return sum(len(line) + 1 for line in lines)


def translate(system, corpus, *flags):
    arguments = system.checkpoint, corpus / "test.en.conllu", *flags
    return run("interleave", "translate", *arguments).out.splitlines()


def test_scores_follow_the_formula(system, corpus):
    source_length, target_length = (
        count_characters(*(corpus / f"train.{lang}").read_text(encoding="utf-8").splitlines())
        for lang in ("en", "de")
    )
    sources = (corpus / "test.en").read_text(encoding="utf-8").splitlines()
    plain, penalized = (
        Translator(system.checkpoint, nbest=5, brevity_penalty=weight).decode_file(
            corpus / "test.en.conllu"
        )
        for weight in (0, None)
    )
    changed_count = 0
    for source, before, after in zip(sources, plain, penalized):
        expected_length = count_characters(source) * target_length / source_length
        expected = {
            each.text: each.score
            - WEIGHT * max(0, expected_length / count_characters(each.text) - 1)
            for each in before.translations
        }
        actual = {each.text: each.score for each in after.translations}
        assert actual == pytest.approx(expected, abs=0.02)
        if not any(each.at_length_limit or each.at_word_limit for each in after.translations):
            assert list(actual.values()) == sorted(actual.values(), reverse=True)
        changed_count += before.translations[0].text != after.translations[0].text
    assert changed_count > 0


@single_system
def test_both_commands_use_the_stored_weight_unless_given_another(system, corpus):
    outputs = []
    for flags in ([], ["--brevity-penalty", 0], ["--brevity-penalty", WEIGHT]):
        outputs.append(translate(system, corpus, *flags))
        assert generate(system.data, system.checkpoint, *flags).lines("D") == outputs[-1]
    assert outputs[0] == outputs[2] != outputs[1]


@single_system
@pytest.mark.parametrize(
    "flags",
    [["--lenpen", 2], ["--unnormalized"], ["--unconstrained"], ["--force", "tags"], SAMPLING],
    ids=lambda flags: flags[0],
)
def test_another_ranking_replaces_the_stored_weight(system, flags):
    actual, expected = (
        generate(system.data, system.checkpoint, *flags, *extra).scores()
        for extra in ([], ["--brevity-penalty", 0])
    )
    assert actual == expected


@single_system
def test_the_saved_config_has_no_explicit_weight(system):
    """`from_pretrained` builds its task from that config, and must still be able to sample."""
    state = read_checkpoint(system.checkpoint)
    assert state["cfg"].task.brevity_penalty is None
    assert state["task_state"][BREVITY_STATE_KEY]["weight"] == WEIGHT


def test_validation_bleu_may_use_another_ranking(tiny_data, tmp_path):
    flags = ["--eval-bleu", "--eval-bleu-args", '{"beam": 1, "sampling": true}', "--max-update", 1]
    system = train(tiny_data, tmp_path, *TINY_TRANSFORMER, *flags, "--brevity-penalty", WEIGHT)
    assert "valid_bleu" in system.log


@single_system
def test_forced_tags_are_not_penalized(system, corpus, tmp_path):
    (tmp_path / "tags").write_text("<*> <*>\n" * 60)
    flags = ["--force-tags", tmp_path / "tags", "--nbest", 1]
    expected = translate(system, corpus, *flags, "--brevity-penalty", 0)
    assert translate(system, corpus, *flags) == expected


@single_system
def test_a_checkpoint_without_the_ratio_averages_but_rejects_the_flag(system, corpus, tmp_path):
    state, old = read_checkpoint(system.checkpoint), tmp_path / "old.pt"
    del state["task_state"][BREVITY_STATE_KEY]
    torch.save(state, old)
    source = corpus / "test.en.conllu"
    result = run_unchecked("interleave", "translate", old, source, "--brevity-penalty", 1)
    assert "length ratio" in get_error_message(result)
    averaged = system._replace(checkpoint=tmp_path / "averaged.pt")
    run("interleave", "average", system.checkpoint, old, "-o", averaged.checkpoint)
    assert translate(averaged, corpus) == translate(system, corpus)


@single_system
@pytest.mark.parametrize("flags", [SAMPLING, ["--force", "tags"], ["--score-reference"]])
def test_an_explicit_weight_is_rejected_where_it_does_not_apply(system, flags):
    arguments = [system.data, *get_plugin_flags(), "--path", system.checkpoint, *flags]
    result = run_unchecked("fairseq-generate", *arguments, "--brevity-penalty", 1)
    assert "--brevity-penalty cannot be combined" in get_error_message(result)


def test_a_stock_model_on_a_stock_data_bin_uses_the_stored_weight(corpus, tmp_path):
    data = preprocess(corpus, tmp_path, lambda sentence, _: sentence.text)
    flags = ["--arch", "transformer", *SIZES, "--criterion", "cross_entropy", "--max-update", 30]
    system = train(data, tmp_path / "model", *flags, "--brevity-penalty", WEIGHT)
    plain, penalized = (
        count_characters(*generate(data, system.checkpoint, *flags).lines("D"))
        for flags in (["--brevity-penalty", 0], [])
    )
    assert penalized > plain


@pytest.mark.parametrize("weight", ["-1", "nan", "inf"])
def test_an_invalid_weight_fails_before_training(tiny_data, tmp_path, weight):
    message = get_training_error(tiny_data, tmp_path, f"--brevity-penalty={weight}")
    assert "expected a finite number" in message
