"""Data-bins and checkpoints made by stock fairseq, and common fairseq workflows."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
import sentencepiece
from support.commands import (
    PLUGIN,
    generate,
    get_error_message,
    get_plugin_flags,
    run,
    run_unchecked,
)
from support.model_builders import load_weights
from support.stock_models import preprocess, train_stock
from support.trained_models import (
    TRANSFORMER,
    get_training_flags,
    train,
)
from torch.testing import assert_close

from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.data.dictionaries import TaskDictionaries

ONE_FORMAT = pytest.mark.parametrize("external", ["subword_nmt"], indirect=True)
PATTERN = ["--tag-pattern", r"(?P<pos>[A-Z+]+)_\S+"]


@pytest.fixture(scope="module", params=["subword_nmt", "sentencepiece"])
def external(request, corpus, sentencepiece_model, tmp_path_factory):
    """A stock system with another tool's tags and separate dictionaries, and its format flags."""
    processor = sentencepiece.SentencePieceProcessor(str(sentencepiece_model))

    def segment(form):
        if request.param == "sentencepiece":
            return " ".join(processor.encode(form, out_type=str))
        return "@@ ".join(re.findall(".{1,5}", form))

    def format_line(sentence, language):
        tags = (f"{word.upos}_{word.features} " * (language == "de") for word in sentence.words)
        return " ".join(tag + segment(word.form) for tag, word in zip(tags, sentence.words))

    directory = tmp_path_factory.mktemp("external")
    data = preprocess(corpus, directory, format_line)
    system = train_stock(data, directory, "--max-epoch", 2, "--validate-interval", 2)
    return system, ["--post-process", request.param]


def test_a_stock_checkpoint_decodes_under_force(external, corpus):
    (data, checkpoint, _), subword_format = external
    words = [sentence.words for sentence in read_sentences(corpus / "test.de.conllu")]
    result = generate(data, checkpoint, *PATTERN, *subword_format, "--force", "pos")
    texts = [" ".join(word.form for word in sentence) for sentence in words]
    assert sum(map(str.__eq__, result.lines("T"), texts)) > 55
    for line, text, reference_words in zip(result.lines("H"), result.lines("D"), words):
        assert re.findall(r"([A-Z+]+)_\S+", line) == [word.upos for word in reference_words]
        assert "@@" not in text and "▁" not in text and "_" not in text
    bleu = sacrebleu.corpus_bleu(result.lines("D"), [result.lines("T")], force=True)
    assert result.bleu == round(bleu.score, 2)

    flags = [data, checkpoint, *PATTERN, *subword_format, "--json"]
    measured = json.loads(run("interleave", "accuracy", *flags).out)
    assert measured["force_pos"]["all"]["total"] == sum(map(len, words))
    assert measured["force_pos"]["all"]["total"] > measured["force_pos"]["infrequent"]["total"] > 0
    assert measured["force_words"]["pos"]["accuracy"] > 80


def test_without_a_pattern_it_is_the_translation_task(external):
    (data, checkpoint, _), subword_format = external
    flags = [*subword_format, "--no-repeat-ngram-size", 3, "--beam", 2, "--max-len-b", 30]
    stock = run("fairseq-generate", data, "--path", checkpoint, *flags)
    ours = generate(data, checkpoint, *flags)
    assert (ours.fields("H"), ours.bleu) == (stock.fields("H"), stock.bleu)


@ONE_FORMAT
def test_unconstrained_with_a_pattern_finds_what_stock_finds(external):
    (data, checkpoint, _), _ = external
    stock = run("fairseq-generate", data, "--path", checkpoint, "--max-len-b", 30)
    ours = generate(data, checkpoint, *PATTERN, "--unconstrained", "--max-len-b", 30)
    assert ours.lines("H") == stock.lines("H")
    assert ours.scores() == pytest.approx(stock.scores(), abs=1e-4)


@ONE_FORMAT
def test_a_warm_start_keeps_the_factored_weights_of_a_pattern(external, tmp_path):
    (data, _, _), _ = external
    flags = [*TRANSFORMER, *PATTERN, "--tag-decoder", "factored", "--max-update", 1]
    flags += ["--eval-bleu-remove-bpe", "--disable-validation"]
    parent = train(data, tmp_path / "parent", *flags).checkpoint
    warm = train(
        data, tmp_path / "warm", *flags, "--lr", 1e-12, "--seed", 7, "--warm-start", parent
    )
    assert_close(load_weights(warm.checkpoint), load_weights(parent))


@ONE_FORMAT
def test_patterns_that_cannot_work_are_rejected(external, interleaved):
    def get_error(system, *flags):
        return get_error_message(generate(*system[:2], *flags, runner=run_unchecked))

    assert "(?P<pos>" in get_error(external[0], "--tag-pattern", "[A-Z]+_.*", "--force", "pos")
    assert "matches no" in get_error(external[0], "--tag-pattern", "interleaved_.*")
    assert "not a regular" in get_error(external[0], "--tag-pattern", "(")
    assert "records its tags" in get_error(interleaved, *PATTERN)
    assert "another dictionary" in get_error((interleaved.data, external[0].checkpoint))


def test_our_checkpoint_runs_as_a_stock_transformer(untagged):
    overrides = json.dumps({"arch": "transformer", "_name": "transformer"})
    flags = ["--path", untagged.checkpoint, "--model-overrides", overrides]
    stock = run("fairseq-generate", untagged.data, *flags)
    assert stock.lines("H") == generate(*untagged[:2], "--compute-dtype", "fp32").lines("H")


def test_shards_workers_update_freq_and_tensorboard(corpus, interleaved, tmp_path):
    pytest.importorskip("tensorboardX")
    shards = []
    for split in ("valid", "test"):
        pair = [corpus / f"{split}.{lang}.conllu" for lang in ("en", "de")]
        like = ["--like", interleaved.data, "--destdir", tmp_path / split]
        run("interleave", "prepare", "--train", *pair, "--valid", *pair, *like)
        shards.append(str(tmp_path / split))
    flags = ["--num-workers", 2, "--update-freq", 2, "--tensorboard-logdir", tmp_path / "board"]
    log = train(":".join(shards), tmp_path, *TRANSFORMER, *flags, "--max-epoch", 2).log
    assert re.findall(r"train en-de (\d+) examples", log)[:2] == ["40", "60"]
    assert list((tmp_path / "board" / "valid").iterdir())


def test_the_hydra_example_trains_the_preset(tagged_data, tmp_path):
    command = [
        Path(sys.executable).with_name("fairseq-hydra-train"),
        "--config-name",
        "interleaved",
    ]
    command += ["--config-dir", PLUGIN.parent / "examples" / "hydra", f"common.user_dir={PLUGIN}"]
    (tmp_path / "bin").symlink_to(tagged_data)
    command += [f"task.data={tmp_path}/bin", f"checkpoint.save_dir={tmp_path}"]
    command += [
        "optimization.max_update=1",
        "dataset.max_tokens=200",
        "+model.tag_decoder=factored",
    ]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    stored = load_weights(tmp_path / "checkpoint_last.pt")
    assert stored["decoder.layers.3.fc1.weight"].shape == (256, 128)
    assert "decoder.factored.tree.edge_bias" in stored
    result = run(
        "interleave", "translate", tmp_path / "checkpoint_last.pt", "--beam", 1, stdin="A\n"
    )
    assert result.out.count("\n") == 1


def test_from_pretrained_takes_and_gives_plain_text(interleaved, corpus):
    from fairseq.models.transformer import TransformerModel

    directory, name = map(str, (interleaved.checkpoint.parent, interleaved.checkpoint.name))
    hub = TransformerModel.from_pretrained(
        directory, name, user_dir=str(PLUGIN), compute_dtype="fp32"
    )
    expected = generate(*interleaved[:2], "--compute-dtype", "fp32").lines("D")
    assert hub.translate((corpus / "test.en").read_text().splitlines()) == expected


def test_light_commands_import_neither_torch_nor_the_patches():
    script = (
        "import sys, dataclasses; from interleave_plugin.cli.main import parse_arguments; "
        "parse_arguments(['user-dir']); "
        "assert dataclasses._process_class.__module__ == 'dataclasses'; "
        "assert not {'torch', 'fairseq', 'interleave_compat.patches'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_options_of_the_translation_task(tagged_data, both_tagged_data, tmp_path):
    base = [*TRANSFORMER, "--compute-dtype", "fp32", "--max-update", 1, "--lr", 1e-12]

    def get_loss(name, *flags):
        log = train(tagged_data, tmp_path / name, *base, *flags).log
        return re.search(r'"valid_loss": "([\d.]+)', log)[1]

    padding = ["--left-pad-source", "--left-pad-target", "--required-seq-len-multiple", 8]
    assert get_loss("padded", *padding) == get_loss("plain")
    truncating = get_training_flags(both_tagged_data, tmp_path, *base, "--truncate-source")
    assert "--truncate-source" in get_error_message(run_unchecked("fairseq-train", *truncating))
    missing = run_unchecked(
        "fairseq-train", tmp_path / "none", *get_plugin_flags(), *base, "--max-tokens", 99
    )
    assert "not a data-bin" in get_error_message(missing)


def get_train_statistics(log):
    return json.loads(re.search(r"\| train \| (\{.*)", log)[1])


def test_upsample_primary_repeats_the_first_training_file(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "bin")
    for path in list(data.glob("train.en-de.*")):
        shutil.copy(path, data / path.name.replace("train", "train1"))
    flags = ["--upsample-primary", 3, "--max-tokens", 9999, "--max-epoch", 1]
    statistics = get_train_statistics(train(data, tmp_path, *TRANSFORMER, *flags).log)
    assert (statistics["train_num_updates"], statistics["train_bsz"]) == ("1", str(3 * 24 + 24))


def test_load_alignments_gives_the_alignment_loss_of_stock_fairseq(tmp_path):
    texts = {"en": "a b c\nb a\n", "de": "z y x\ny x\n", "align": "0-2 1-1 2-0\n0-0 1-1\n"}
    for suffix, text in texts.items():
        (tmp_path / f"text.{suffix}").write_text(text)
    flags = [
        "--trainpref",
        tmp_path / "text",
        "--align-suffix",
        "align",
        "--destdir",
        tmp_path / "bin",
    ]
    run("fairseq-preprocess", "-s", "en", "-t", "de", *flags)
    flags = ["--arch", "transformer_align", "--alignment-layer", 0, "--load-alignments"]
    flags += ["--criterion", "label_smoothed_cross_entropy_with_alignment", "--max-update", 1]
    flags += ["--valid-subset", "train", "--no-save"]
    stock, ours = (
        get_train_statistics(train_stock(tmp_path / "bin", tmp_path, *flags, *task_flags).log)
        for task_flags in ([], get_plugin_flags())
    )
    assert float(ours["train_alignment_loss"]) == float(stock["train_alignment_loss"]) > 0


def test_an_unknown_word_never_matches_in_bleu(external):
    dictionaries = TaskDictionaries(str(external[0].data), PATTERN[1], external[1][1])
    dictionaries.load_from_directory(None, None)
    tokens = [next(iter(dictionaries.target.vocabulary.tags)), dictionaries.target.unk()]
    assert dictionaries.target.string(tokens).text == "<unk>"
    assert dictionaries.target.string(tokens, escape_unk=True).text == "<<unk>>"
