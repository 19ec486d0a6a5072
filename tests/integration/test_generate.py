"""Training and decoding through fairseq's own commands."""

import dataclasses
import json
import math
import re
from argparse import Namespace

import pytest
import sacrebleu
from fairseq.dataclass.configs import GenerationConfig
from support.commands import (
    PLUGIN,
    generate,
    get_error_message,
    get_plugin_flags,
    run,
    run_unchecked,
)
from support.trained_models import TRANSFORMER, get_training_flags, train

from interleave_plugin.decoding.options import SearchOptions
from interleave_plugin.errors import InputError

FP32 = ["--compute-dtype", "fp32"]
TAG = re.compile(r"<[A-Z+]+_\S+>")


def read_references(corpus, split="test"):
    return (corpus / f"{split}.de").read_text(encoding="utf-8").splitlines()


def parse_validation_logs(log):
    return [
        json.loads(line[line.index("{") :]) for line in log.splitlines() if '"valid_loss"' in line
    ]


@pytest.fixture(params=["interleaved", "factored"])
def system(request):
    return request.getfixturevalue(request.param)


def test_a_model_learns_the_grammar_and_bleu_never_counts_a_tag(system, corpus):
    result = generate(system.data, system.checkpoint)
    assert result.lines("T") == read_references(corpus)
    assert all(TAG.match(line) and "▁" in line for line in result.lines("H"))
    expected_bleu = sacrebleu.corpus_bleu(result.lines("D"), [read_references(corpus)]).score
    assert result.bleu == round(expected_bleu, 2)
    assert expected_bleu > 70
    assert "tokenized period" not in result.out + result.err
    last = parse_validation_logs(system.log)[-1]
    assert float(last["valid_tag_accuracy"]) > 90
    assert {"valid_tag_loss", "valid_word_loss"} <= last.keys()


def test_results_do_not_depend_on_the_batch(system):
    flags = ["--nbest", 3, "--force", "pos"]
    unbatched = generate(system.data, system.checkpoint, *flags, "--batch-size", 1)
    batched = generate(system.data, system.checkpoint, *flags, "--post-process", "sentencepiece")
    for one, other in zip(unbatched.fields("H"), batched.fields("H")):
        assert [text for _, text in one] == [text for _, text in other]
        assert len({text for _, text in one}) == 3
    assert unbatched.scores() == pytest.approx(batched.scores(), abs=1e-4)


def test_a_forced_hypothesis_scores_as_when_given_as_a_reference(system):
    scored = generate(system.data, system.checkpoint, *FP32, "--score-reference")
    for force in ("tags", "words"):
        forced = generate(system.data, system.checkpoint, *FP32, "--force", force)
        equal_indices = [
            n for n, line in enumerate(forced.lines("H")) if line == scored.lines("H")[n]
        ]
        assert len(equal_indices) > 20
        expected = [scored.scores()[n] for n in equal_indices]
        assert [forced.scores()[n] for n in equal_indices] == pytest.approx(expected, abs=1e-4)
    assert forced.lines("D") == forced.lines("T")


def test_prefix_and_ensemble(interleaved):
    expected = generate(interleaved.data, interleaved.checkpoint, "--score-reference").lines("H")
    pair = f"{interleaved.checkpoint}:{interleaved.checkpoint.with_name('checkpoint_best.pt')}"
    result = generate(
        interleaved.data, pair, "--prefix-size", 15, "--sampling", "--nbest", 5, "--temperature", 5
    )
    assert result.lines("H") != expected
    assert [line.split()[:15] for line in result.lines("H")] == [w.split()[:15] for w in expected]


def test_unconstrained_output_is_counted_and_a_length_limit_is_reported(interleaved):
    result = generate(interleaved.data, interleaved.checkpoint, "--unconstrained", "--max-len-b", 3)
    # Three tokens fit just one word.
    one_word = re.compile(rf"{TAG.pattern} (▁ ?)?[^\s<▁]+( [^\s<▁]+)?")
    malformed = sum(not one_word.fullmatch(line) for line in result.lines("H"))
    assert malformed > 10
    assert f"malformed: {malformed} of 60" in result.out + result.err
    limit_counts = re.findall(
        r"(\d+) output\(s\) reached the length limit", result.out + result.err
    )
    assert (
        sum(map(int, limit_counts))
        == sum(len(line.split()) == 3 for line in result.lines("H"))
        > 50
    )


def test_a_stock_criterion_gives_the_same_loss(tagged_data, tmp_path):
    flags = [*TRANSFORMER, *FP32, "--max-update", 3, "--label-smoothing", 0.1]
    plugin = train(tagged_data, tmp_path / "plugin", *flags)
    stock = train(
        tagged_data, tmp_path / "stock", *flags, "--criterion", "label_smoothed_cross_entropy"
    )
    assert (
        parse_validation_logs(plugin.log)[0]["valid_loss"]
        == parse_validation_logs(stock.log)[0]["valid_loss"]
    )


def test_interactive_takes_raw_text(interleaved, corpus, tmp_path):
    expected = generate(interleaved.data, interleaved.checkpoint, *FP32).lines("D")
    sources = (corpus / "test.en").read_text().splitlines()[:5]
    flags = [*get_plugin_flags(), *FP32, "--path", interleaved.checkpoint]
    result = run("fairseq-interactive", tmp_path, *flags, stdin="\n".join(["", *sources, ""]))
    assert result.lines("D") == ["", *expected[:5]]
    assert result.lines("S") == ["", *sources]
    # A carriage return inside a line does not end it.
    (tmp_path / "input").write_text("\n".join(sources).replace(" ", "\r", 1), newline="")
    from_file = run("fairseq-interactive", tmp_path, *flags, "--input", tmp_path / "input")
    assert from_file.lines("D") == expected[:5]
    forced = run_unchecked(
        "fairseq-interactive", tmp_path, *flags, "--force", "tags", stdin="A dog.\n"
    )
    assert "needs references" in get_error_message(forced)


def test_validate_repeats_the_loss_of_training(interleaved):
    flags = ["--path", interleaved.checkpoint, "--max-tokens", 640, "--log-format", "json"]
    result = run("fairseq-validate", interleaved.data, *get_plugin_flags(), *flags)
    last = parse_validation_logs(interleaved.log)[-1]
    assert parse_validation_logs(result.out)[-1]["valid_tag_loss"] == last["valid_tag_loss"]


def test_invalid_flags_are_rejected(interleaved, untagged, both_tagged_data, tmp_path):
    def get_rejection(data, checkpoint, *flags):
        return get_error_message(generate(data, checkpoint, *flags, runner=run_unchecked))

    data, checkpoint, _ = interleaved
    without_task = run_unchecked(
        "fairseq-generate", data, "--user-dir", PLUGIN, "--path", checkpoint
    )
    assert "--task interleaved_translation" in get_error_message(without_task)
    assert "target tags" in get_rejection(untagged.data, untagged.checkpoint, "--force", "tags")
    assert "another dictionary" in get_rejection(both_tagged_data, checkpoint)
    assert "no split named dev" in get_rejection(data, checkpoint, "--gen-subset", "dev")
    assert "use --sampling" in get_rejection(data, checkpoint, "--diverse-beam-groups", 5)
    assert "use it with fairseq-interactive" in get_rejection(data, checkpoint, "--constraints")
    assert "see --force tags" in get_rejection(data, checkpoint, "--force-tags", "tags.txt")
    assert "--bpe" in get_rejection(data, checkpoint, "--bpe", "subword_nmt")
    assert re.search(
        r"sentence \d+ .* limit", get_rejection(data, checkpoint, "--max-source-positions", 6)
    )
    resumed = get_training_flags(
        both_tagged_data, tmp_path, *TRANSFORMER, "--restore-file", checkpoint
    )
    assert "another dictionary" in get_error_message(run_unchecked("fairseq-train", *resumed))
    forced = get_training_flags(data, tmp_path, *TRANSFORMER, "--force", "tags")
    assert "--force" in get_error_message(run_unchecked("fairseq-train", *forced))


def test_every_generation_flag_is_used_or_rejected_by_name():
    without_effect = {"_name", "no_beamable_mm", "no_seed_provided", "sacrebleu"}
    by_fairseq = {"prefix_size", "score_reference"}
    for field in dataclasses.fields(GenerationConfig):
        if field.name in without_effect | by_fairseq:
            continue
        value = {"constraints": "ordered", "print_alignment": "hard", "sampling_topp": 0.5}.get(
            field.name, 3 if field.default != 3 else 4
        )
        args = Namespace(**{"sampling": field.name != "constraints", field.name: value})
        if hasattr(SearchOptions, field.name):
            assert getattr(SearchOptions.from_fairseq(args, "none", False), field.name) == value
        else:
            with pytest.raises(InputError, match=f"--{field.name.replace('_', '-')} .*; .+"):
                SearchOptions.from_fairseq(args, "none", False)


def test_positional_scores_add_up(factored):
    result = generate(factored.data, factored.checkpoint, "--lenpen", 0.5)
    for score, tokens, parts in zip(result.scores(), result.lines("H"), result.lines("P")):
        values = list(map(float, parts.split()))
        assert len(values) == len(tokens.split()) + 1
        assert score == pytest.approx(sum(values) / math.sqrt(len(values)), abs=2e-3)


@pytest.mark.parametrize("task", ["interleaved", "multitask"])
def test_shards_divide_the_test_set(interleaved, task):
    flags = ["--batch-size", 8, "--beam", 1, "--num-shards", 2, "--shard-id"]
    outputs = [generate(*interleaved[:2], *flags, shard, task=task).out for shard in (0, 1)]
    first, second = (list(map(int, re.findall(r"(?m)^D-(\d+)", out))) for out in outputs)
    assert first and second and sorted(first + second) == list(range(60))
