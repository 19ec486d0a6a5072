"""The kernel of a masked top-k over each row."""

from __future__ import annotations

import torch
from torch import Tensor

from interleave_plugin.ops.kernels.builder import (
    FLOAT,
    INT8,
    INT64,
    LANES,
    KernelBuilder,
    Matrix,
    Pointer,
    Value,
    Variable,
)
from interleave_plugin.ops.kernels.program import run_kernel


def select_masked_top(
    values: Tensor, is_allowed: Tensor, columns: Tensor, count: int, fill_label: int
) -> tuple[Tensor, Tensor]:
    """Return the `count` largest allowed values of each row, in descending order, and their labels.

    Args:
        values: fp32 (rows, width), not negative. `width` is a multiple of `LANES`.
        is_allowed: boolean (rows, class_count).
        columns: int64 (2, width), each column's class and label.
        fill_label: a column with this label is never selected. Where a row has fewer than `count`
            allowed values, the result is filled with this label and the value -1.
    """
    (row_count, width), class_count = values.shape, is_allowed.size(1)
    if width % LANES or columns.shape != (2, width) or is_allowed.size(0) != row_count:
        raise ValueError(f"unequal shapes: {values.shape}, {is_allowed.shape}, {columns.shape}")
    top_values = torch.empty(row_count, count, dtype=torch.float32)
    top_labels = torch.empty(row_count, count, dtype=torch.int64)
    arrays = is_allowed.contiguous(), columns.contiguous(), top_labels
    sizes = row_count, width, class_count, count, fill_label
    run_kernel(_emit_top_k, values, top_values, *(each.data_ptr() for each in arrays), *sizes)
    return top_values, top_labels


def _emit_top_k(
    code: KernelBuilder,
    values: Matrix,
    top_values: Matrix,
    is_allowed: Pointer,
    classes: Pointer,
    top_labels: Pointer,
    row_count: Value,
    width: Value,
    class_count: Value,
    count: Value,
    fill_label: Value,
) -> None:
    """An insertion sort, which skips each vector that has no value above the current last one."""
    labels = classes + width
    with code.loop(0, row_count) as row:
        row_values, row_mask = values[row], is_allowed.view(INT8) + row * class_count
        best_values, best_labels = top_values[row], top_labels + row * count
        with code.loop(0, count) as rank:
            best_values.store(rank, code.create_constant(FLOAT, -1))
            best_labels.store(rank, fill_label)
        scanned_width = Variable(code.create_constant(INT64, 0))
        with code.loop(0, class_count) as index:
            scanned_width.value = width.where(row_mask.load(index) > 0, scanned_width.value)
        with (
            code.loop(0, scanned_width.value, LANES) as start,
            code.run_if((row_values.load(start, LANES) > best_values.load(count - 1)).any()),
            code.loop(start, start + LANES) as column,
        ):
            value = row_values.load(column)
            with code.run_if(value > best_values.load(count - 1)):
                label = labels.load(column)
                is_token = (label < fill_label) | (label > fill_label)
                with code.run_if(is_token & (row_mask.load(classes.load(column)) > 0)):
                    _emit_insertion(code, best_values, best_labels, count, value, label)


def _emit_insertion(
    code: KernelBuilder, values: Pointer, labels: Pointer, count: Value, value: Value, label: Value
) -> None:
    """Insert into the descending `values`, and drop the last. It has no data-dependent branch."""
    carried_value, carried_label = Variable(value), Variable(label)
    with code.loop(0, count) as rank:
        is_displaced = value > values.load(rank)
        for array, carried in ((values, carried_value), (labels, carried_label)):
            previous = array.load(rank)
            array.store(rank, carried.value.where(is_displaced, previous))
            carried.value = previous.where(is_displaced, carried.value)
