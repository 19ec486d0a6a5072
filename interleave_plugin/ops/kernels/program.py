"""A recorded sequence of kernel calls, which runs as one call outside the interpreter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Union

import numpy as np
import torch
from torch import Tensor

from interleave_plugin.ops.kernels.builder import KernelBuilder, Pointer, Value
from interleave_plugin.ops.kernels.compiler import Emitter, Kernel, compile_kernel

# A table row has a kernel's address and then its arguments.
_TABLE_WIDTH = 24
# Strides are a multiple of the widest matmul panel, so that no kernel needs a partial store.
_STRIDE_MULTIPLE = 32
_FP32_BYTES = 4


@dataclass(frozen=True, eq=False)
class Placeholder:
    """An integer or an int64 array that each run supplies."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """An fp32 matrix of `width` columns. Unless each run supplies it, it is in the workspace."""

    width: int
    is_input: bool = False

    @property
    def stride(self) -> int:
        """Of a buffer in the workspace."""
        return -(-self.width // _STRIDE_MULTIPLE) * _STRIDE_MULTIPLE


ROW_COUNT = Placeholder()
"""The rows of every buffer in the workspace."""

Argument = Union[int, Tensor, Buffer, Placeholder]
"""A tensor is a constant matrix of 4-byte elements, with a column stride of 1."""
Call = tuple[Kernel, tuple[Argument, ...]]


class ProgramBuilder:
    """Collects the calls of a `Program`."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def add_call(self, emit: Emitter, *arguments: Argument, **constants: Any) -> None:
        """Append a call of the kernel of `emit`."""
        self.calls.append((compile_kernel(emit, **constants), arguments))


class Program:
    """Runs `calls` and returns `output`. Several threads may run one program at once."""

    def __init__(self, calls: list[Call], output: Buffer) -> None:
        self._calls, self._output = calls, output  # `calls` keeps the constant tensors alive.
        self._run_table = compile_kernel(_emit_table_loop).run
        offsets, self._workspace_width = _allocate_buffers(calls, output)
        self._output_offset = offsets[output]
        self._byte_offsets = _FP32_BYTES * np.array(list(offsets.values()))
        arguments = dict.fromkeys(
            x for _, row in calls for x in row if isinstance(x, (Buffer, Placeholder))
        )
        self._inputs = [x for x in arguments if x not in offsets and x is not ROW_COUNT]
        # A run concatenates the buffers' addresses, the row count, the inputs and the constants.
        # `_table` holds indices into that array.
        indices: dict[Any, list[int]] = {}
        count = 0
        for variable in [*offsets, ROW_COUNT, *self._inputs]:
            size = 2 if isinstance(variable, Buffer) and variable.is_input else 1
            indices[variable], count = list(range(count, count + size)), count + size
        constants: list[int] = []

        def add_constants(values: list[int]) -> list[int]:
            constants.extend(values)
            return list(range(count + len(constants) - len(values), count + len(constants)))

        self._table = np.zeros((len(calls), _TABLE_WIDTH), dtype=np.int64)
        for table_row, (kernel, row) in zip(self._table, calls):
            cells = add_constants([kernel.address])
            for argument in row:
                if isinstance(argument, (int, Tensor)):
                    cells += add_constants(_encode_argument(argument))
                    continue
                cells += indices[argument]
                if isinstance(argument, Buffer) and not argument.is_input:
                    cells += add_constants([argument.stride])
            table_row[: len(cells)] = cells
        self._constants = np.array(constants, dtype=np.int64)

    def run(self, row_count: int, inputs: Mapping[Any, int | Tensor | np.ndarray]) -> Tensor:
        """Return (row_count, output.width).

        Args:
            inputs: a value for each `Placeholder` and input `Buffer`. Kernels check no bounds.
        """
        workspace = torch.empty(row_count * self._workspace_width, dtype=torch.float32)
        values = [row_count]
        for variable in self._inputs:
            values += _encode_argument(inputs[variable])
        addresses = workspace.data_ptr() + row_count * self._byte_offsets
        table = np.concatenate([addresses, values, self._constants]).take(self._table)
        self._run_table([*_encode_argument(table), len(table)])
        shape, strides = (row_count, self._output.width), (self._output.stride, 1)
        return workspace.as_strided(shape, strides, row_count * self._output_offset)


def run_kernel(emit: Emitter, *arguments: int | Tensor | np.ndarray) -> None:
    """Run the kernel of `emit` once, outside a program."""
    compile_kernel(emit).run([cell for each in arguments for cell in _encode_argument(each)])


def _encode_argument(argument: int | Tensor | np.ndarray) -> list[int]:
    if isinstance(argument, int):
        return [argument]
    if isinstance(argument, np.ndarray):
        if argument.dtype != np.int64 or not argument.flags.c_contiguous:
            raise ValueError("a kernel's index array must be contiguous int64")
        return [argument.ctypes.data]
    row_stride, column_stride = argument.stride()
    if column_stride != 1 or argument.element_size() != _FP32_BYTES or not argument.is_cpu:
        raise ValueError("a kernel's matrix must be on the CPU, with 4-byte contiguous columns")
    return [argument.data_ptr(), row_stride]


def _allocate_buffers(calls: list[Call], output: Buffer) -> tuple[dict[Buffer, int], int]:
    """Return each buffer's offset in the workspace and the workspace's size, per row.

    A buffer reuses the memory of a dead one of the same stride, which is still in the cache.
    """
    buffers = [[x for x in row if isinstance(x, Buffer) and not x.is_input] for _, row in calls]
    last_uses = {buffer: index for index, row in enumerate(buffers) for buffer in row}
    last_uses[output] = len(calls)
    offsets: dict[Buffer, int] = {}
    free_offsets: dict[int, list[int]] = {}
    size = 0
    for index, row in enumerate(buffers):
        for buffer in row:
            if buffer in offsets:
                continue
            if free := free_offsets.get(buffer.stride):
                offsets[buffer] = free.pop()
            else:
                offsets[buffer], size = size, size + buffer.stride
        for buffer in dict.fromkeys(row):
            if last_uses[buffer] == index:
                free_offsets.setdefault(buffer.stride, []).append(offsets[buffer])
    return offsets, size


def _emit_table_loop(code: KernelBuilder, table: Pointer, call_count: Value) -> None:
    with code.loop(0, call_count) as index:
        row = table + index * _TABLE_WIDTH
        code.call_kernel(row.load(), row + 1)
