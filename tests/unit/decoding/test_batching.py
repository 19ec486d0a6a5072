"""Batches by padded size, and the packed transfers between host and device."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from interleave_plugin.decoding.batching import make_batches
from interleave_plugin.ops.transfer import pack_tensors, unpack_tensors


def test_one_long_sentence_does_not_pad_the_short_ones():
    batches = make_batches([5] * 900 + [931], batch_tokens=16_000, thread_count=1)
    assert batches[0][0] == 900 and len(batches[0]) * 931 <= 32_000


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 1024), min_size=1), st.integers(1, 4000), st.integers(1, 4))
def test_batches_partition_the_sentences_within_the_budget(lengths, batch_tokens, thread_count):
    batches = make_batches(lengths, batch_tokens, thread_count)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        padded_size = len(batch) * max(lengths[index] for index in batch)
        assert len(batch) == 1 or padded_size <= 2 * batch_tokens


def test_packed_tensors_keep_their_values_shapes_and_dtypes():
    tensors = [
        torch.tensor([[True], [False], [True]]),
        torch.arange(6).view(2, 3).t(),
        torch.empty(3, 0, dtype=torch.bool),
        torch.tensor([1.5, -torch.inf, 3.0]),
        torch.empty(0, dtype=torch.long),
        torch.arange(3, dtype=torch.int32),
    ]
    torch.testing.assert_close(unpack_tensors(pack_tensors(tensors), tensors), tensors)
