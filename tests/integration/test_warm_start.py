"""`--warm-start` from stock checkpoints: sentencepiece, subword-nmt and mBART."""

import re
import shutil
from statistics import fmean

import pytest
import sentencepiece
import torch
from fairseq import checkpoint_utils
from subword_nmt import apply_bpe, learn_bpe
from support.commands import generate, get_error_message, run, run_unchecked
from support.model_builders import configure_task, load_weights
from support.stock_models import SIZES, preprocess, train_stock
from support.trained_models import get_training_flags, prepare, train

from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.data.bpe_dropout import apply_bpe_dropout
from interleave_plugin.data.dictionaries import TaskDictionaries
from interleave_plugin.vocabulary.special_symbols import PAD

# The one update changes no weight.
NO_TRAINING = ["--lr", 1e-12, "--max-update", 1, "--disable-validation"]
LANGUAGES = "fr,de,en"
MBART_SIZES = [*SIZES, "--encoder-normalize-before", "--decoder-normalize-before"]


def make_segmenter(model_path):
    processor = sentencepiece.SentencePieceProcessor(str(model_path))
    return lambda sentence, _: " ".join(processor.encode(sentence.text, out_type=str))


def load_dictionaries(data):
    dictionaries = TaskDictionaries(str(data), None, None)
    dictionaries.load_from_directory(None, None)
    return dictionaries


def get_coverage(log):
    return [float(value) for value in re.findall(r"--warm-start: ([\d.]+)% of the", log)]


def get_start_error(data, directory, *flags):
    arguments = get_training_flags(data, directory, *flags, *NO_TRAINING)
    return get_error_message(run_unchecked("fairseq-train", *arguments))


def assert_rows_are_kept(stock, warm):
    """Every piece of the stock dictionaries has its embedding in `warm`."""
    old, new = load_weights(stock.checkpoint), load_weights(warm.checkpoint)
    before, after = load_dictionaries(stock.data), load_dictionaries(warm.data)
    sides = {"encoder.embed_tokens": before.source, "decoder.output_projection": before.target}
    for module, dictionary in sides.items():
        symbols = [symbol for symbol in dictionary.symbols if not symbol.startswith("madeupword")]
        assert len(symbols) > 50
        indices = [after.source.indices[symbol] for symbol in symbols]
        expected = old[f"{module}.weight"][[dictionary.indices[symbol] for symbol in symbols]]
        torch.testing.assert_close(new[f"{module}.weight"][indices], expected)
    name = "decoder.layers.0.fc1.weight"
    torch.testing.assert_close(new[name], old[name])


def test_a_sentencepiece_model_keeps_its_rows(corpus, sentencepiece_model, tmp_path):
    stock_data = preprocess(corpus, tmp_path, make_segmenter(sentencepiece_model))
    stock = train_stock(stock_data, tmp_path, "--max-update", 2)
    subword_flags = ["--spm-model", sentencepiece_model]
    data = prepare(corpus, tmp_path / "tagged", *subword_flags, "--target-tags", "pos")
    flags = ["--arch", "interleave_transformer", *SIZES, "--warm-start", stock.checkpoint]
    warm = train(data, tmp_path / "warm", *flags, *NO_TRAINING)
    assert_rows_are_kept(stock, warm)
    assert min(get_coverage(warm.log)) > 99 and "WARNING" not in warm.log

    mismatches = {
        "encoder.layers.1": ["--encoder-layers", 2],
        "--decoder-attention-heads 4, not 2": ["--decoder-attention-heads", 2],
        "this model ties them": ["--share-decoder-input-output-embed"],
    }
    for expected, extra_flags in mismatches.items():
        assert expected in get_start_error(data, tmp_path / "invalid", *flags, *extra_flags)


def test_a_subword_nmt_model_keeps_its_rows_only_with_its_codes(corpus, untagged_data, tmp_path):

    def tokenize(sentence):
        return " ".join(word.form for word in sentence.words)

    paths = [corpus / f"train.{language}.conllu" for language in ("en", "de")]
    lines = [tokenize(sentence) for path in paths for sentence in read_sentences(path)]
    with open(tmp_path / "codes", "w", encoding="utf-8") as file:
        learn_bpe.learn_bpe(lines, file, 100)
    with open(tmp_path / "codes", encoding="utf-8") as file:
        bpe = apply_bpe.BPE(file)
    stock_data = preprocess(corpus, tmp_path, lambda sentence, _: bpe.segment(tokenize(sentence)))
    stock = train_stock(stock_data, tmp_path, "--max-update", 2)
    flags = ["--arch", "interleave_transformer", *SIZES, "--warm-start", stock.checkpoint]

    for path in corpus.glob("*.??.conllu"):
        text = re.sub(r"# text = .*\n", "", path.read_text()).replace("SpaceAfter=No", "_")
        (tmp_path / path.name).write_text(text)
    subword_flags = ["--bpe-codes", tmp_path / "codes"]
    data = prepare(tmp_path, tmp_path / "tagged", *subword_flags, "--target-tags", "pos")
    warm = train(data, tmp_path / "warm", *flags, *NO_TRAINING)
    assert_rows_are_kept(stock, warm)
    assert get_coverage(warm.log) == [100, 100]

    task, _ = configure_task(data, *flags[:2])
    task.load_dataset("valid")
    original = task.dataset("valid")
    resegmented = apply_bpe_dropout(original, 0.5, (1024, 1024), [1])
    assert resegmented.tgt_sizes.sum() > 1.1 * original.tgt_sizes.sum()
    decode_words = task.tgt_dict.vocabulary.decode_words
    for index in range(len(original)):
        assert decode_words(resegmented.tgt[index].tolist()) == decode_words(
            original.tgt[index].tolist()
        )

    log = train(untagged_data, tmp_path / "other", *flags, *NO_TRAINING).log
    assert max(get_coverage(log)) < 50
    assert re.search(r"WARNING.*--bpe-codes\n.*done training", log)


@pytest.fixture(scope="module")
def mbart(corpus, sentencepiece_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mbart")
    segment = make_segmenter(sentencepiece_model)
    data = preprocess(corpus, directory, segment, "--joined-dictionary")
    flags = ["--task", "translation_from_pretrained_bart", "--langs", LANGUAGES]
    flags += ["--arch", "mbart_large", *MBART_SIZES, "--max-epoch", 2]
    return train_stock(data, directory, *flags)


def compute_log_probs(checkpoint, symbols):
    """Return (tokens, symbols) for the validation set, normalised over `symbols`."""
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)])
    task.load_dataset("valid")
    dataset = task.dataset("valid")
    sample = dataset.collater([dataset[index] for index in range(len(dataset))])
    order = sample["id"].argsort()
    with torch.no_grad():
        logits = model.eval()(**sample["net_input"])[0][order]
    # Stock fairseq also predicts the language symbol that ends its target.
    targets = sample["target"][order]
    is_text = (targets != PAD) & (targets != task.target_dictionary.indices.get("[de]", PAD))
    indices = [task.target_dictionary.indices[symbol] for symbol in symbols]
    return logits[is_text][:, indices].log_softmax(1)


@pytest.mark.parametrize("is_trimmed", [False, True])
def test_mbart_scores_equal_stock_before_any_update(
    mbart, corpus, sentencepiece_model, tmp_path, is_trimmed
):
    pair = [corpus / "valid.en", corpus / "valid.de"]
    flags = ["--train", *pair, "--valid", *pair, "--spm-model", sentencepiece_model]
    flags += ["--destdir", tmp_path / "bin"] + ["--trim-spm-model"] * is_trimmed
    run("interleave", "prepare", "-s", "en", "-t", "de", *flags)
    flags = ["--arch", "interleave_mbart", *MBART_SIZES, "--warm-start", mbart.checkpoint]
    warm = train(tmp_path / "bin", tmp_path, *flags, *NO_TRAINING, "--compute-dtype", "fp32")
    assert "translating [en] to [de]" in warm.log

    stock_symbols = load_dictionaries(mbart.data).target.symbols
    pieces = {symbol for symbol in stock_symbols[4:] if not symbol.startswith("madeupword")}
    shared = pieces & set(load_dictionaries(warm.data).target.symbols)
    assert (shared < pieces) == is_trimmed
    expected, actual = (
        compute_log_probs(system.checkpoint, ["</s>", *sorted(shared)]) for system in (mbart, warm)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)

    # The 256 byte pieces, which the stock dictionary lacks, take little probability.
    flags = ["--gen-subset", "valid", "--score-reference", "--compute-dtype", "fp32"]
    scores = " ".join(generate(warm.data, warm.checkpoint, *flags).lines("P")).split()
    flags = ["--task", "translation_from_pretrained_bart", "--langs", LANGUAGES, "-s", "en"]
    flags += ["-t", "de", "--gen-subset", "valid", "--score-reference", "--num-workers", 0]
    lines = run("fairseq-generate", mbart.data, "--path", mbart.checkpoint, *flags).lines("P")
    stock_scores = [float(score) for line in lines for score in line.split()[:-1]]
    assert len(scores) == len(stock_scores) == len(actual)
    assert fmean(map(float, scores)) == pytest.approx(fmean(stock_scores), abs=0.06)


def test_a_published_mbart_layout_learns_tags_and_translates(
    mbart, corpus, sentencepiece_model, tmp_path
):
    """Such a checkpoint has `dict.txt` beside it, regional codes and no output projection."""
    state = torch.load(mbart.checkpoint)
    vars(state["cfg"]["task"]).update(data="/nonexistent", langs="fr_XX,de_DE,en_XX")
    del state["model"]["decoder.output_projection.weight"]
    torch.save(state, tmp_path / "model.pt")
    shutil.copy(mbart.data / "dict.en.txt", tmp_path / "dict.txt")
    tag_flags = ["--source-tags", "pos", "--target-tags", "pos"]
    data = prepare(corpus, tmp_path / "bin", "--spm-model", sentencepiece_model, *tag_flags)
    flags = ["--arch", "interleave_mbart", *MBART_SIZES, "--warm-start", tmp_path / "model.pt"]
    flags += ["--tag-encoder", "factored"]
    warm = train(data, tmp_path / "warm", *flags, "--max-update", 60, "--warmup-updates", 10)
    assert "translating [en_XX] to [de_DE]" in warm.log
    assert generate(data, warm.checkpoint, "--beam", 1).bleu > 0

    mismatches = {
        "needs --arch interleave_mbart": ["--arch", "interleave_transformer"],
        "choose two of fr_XX, de_DE, en_XX": ["--warm-start-pair", "en_XX,hsb"],
        "check sizes and dictionaries": ["--warm-start-langs", "de_DE,en_XX"],
    }
    for expected, extra_flags in mismatches.items():
        assert expected in get_start_error(data, tmp_path / "invalid", *flags, *extra_flags)
