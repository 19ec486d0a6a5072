"""Segmentation with BPE codes, against subword-nmt's own."""

import io
import pickle
import random

import pytest
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from interleave_plugin.errors import InputError
from interleave_plugin.vocabulary.subword_nmt import SubwordNmtModel, join_bpe_pieces

MARKUP = ["@@", "@", "<unk>", "</w>", "<0x41>", "<X>", "▁", "ab", "a"]
VERSION_1_CODES = "a b\nab </w>\nc </w>\nab c</w>\nb a\n"


def make_random_tokens(units, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(units, k=rng.randint(1, 4))) for _ in range(500)]


def learn_codes(tokens):
    codes = io.StringIO()
    learn_bpe(io.StringIO(" ".join(tokens)), codes, 80)
    return codes.getvalue()


@pytest.fixture
def load(tmp_path):
    def write_and_load(codes):
        (tmp_path / "codes").write_bytes(codes.encode())
        return SubwordNmtModel.load(tmp_path / "codes")

    return write_and_load


@pytest.mark.parametrize("variant", ["0.2", "0.1", "fastBPE", "windows", "no version line"])
def test_pieces_equal_those_of_subword_nmt(load, variant):
    codes = VERSION_1_CODES if variant == "0.1" else learn_codes(make_random_tokens("abcä", 0))
    merges = codes.partition("\n")[2]
    content = {
        "fastBPE": merges.replace("\n", " 7\n"),
        "windows": "\ufeff" + codes.replace("\n", "\r\n") + "\r\n",
        "no version line": merges,
    }.get(variant, codes)
    model = pickle.loads(pickle.dumps(load(content).add_characters(["äz"])))
    reference = BPE(io.StringIO(codes))
    for token in make_random_tokens("abcäz", 1):
        assert list(model.split(" " + token)) == reference.segment_tokens([token])
        assert set(model.split(token)) <= set(model.pieces)


@pytest.mark.parametrize("training_units", [MARKUP, "abc"], ids=["seen", "unseen"])
def test_any_token_round_trips(load, training_units):
    model = load(learn_codes(make_random_tokens(training_units, 0)))
    tokens = make_random_tokens([*MARKUP, "ł", "🙂"], 1)
    pieces = [piece for token in tokens for piece in model.split(" " + token)]
    assert join_bpe_pieces(pieces) == " ".join(tokens)
    assert set(pieces) <= set(model.pieces) - {"<unk>", "<X>"}


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "no merge ends in"), ("the 512\nca@@ 7\n", "no merge ends in"), ("a b\nc\n", "line 2")],
)
def test_other_files_are_rejected(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)
