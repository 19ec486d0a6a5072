"""Operators and loops over llvmlite's `IRBuilder`, so that a kernel reads as vectorised Python."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Union

from llvmlite import ir

FLOAT = ir.FloatType()
INT8, INT16, INT32, INT64 = map(ir.IntType, (8, 16, 32, 64))
POINTER = ir.PointerType()
KERNEL_TYPE = ir.FunctionType(ir.VoidType(), [POINTER])
"""Every kernel takes the address of an array of int64 arguments."""
LANES = 8
"""The vector length of all kernels but the matmul. LLVM splits it for narrower registers."""
ROUNDING_OFFSET = 1.5 * 2**23
"""Added to a small fp32 number, it leaves the nearest integer in the sum's low bits."""

_FP32_EXPONENT_BIAS, _FP32_MANTISSA_BITS = 127, 23
# The Taylor series of 2**x, highest degree first. For |x| <= 0.5 its error is below fp32's.
_EXP2_COEFFICIENTS = [math.log(2) ** degree / math.factorial(degree) for degree in range(7, -1, -1)]

Operand = Union["Value", float]


@dataclass(frozen=True)
class Value:
    """A scalar or a vector. A right operand may be a number or a scalar, and is broadcast."""

    builder: ir.IRBuilder
    node: Any

    @property
    def lanes(self) -> int | None:
        return self.node.type.count if isinstance(self.node.type, ir.VectorType) else None

    @property
    def is_float(self) -> bool:
        return (self.node.type.element if self.lanes else self.node.type) == FLOAT

    def __add__(self, other: Operand) -> Value:
        return self._apply(self.builder.fadd if self.is_float else self.builder.add, other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply(self.builder.fsub if self.is_float else self.builder.sub, other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply(self.builder.fmul if self.is_float else self.builder.mul, other)

    def __rtruediv__(self, numerator: float) -> Value:
        return self._wrap(self.builder.fdiv(self._coerce(numerator), self.node))

    def __lshift__(self, other: Operand) -> Value:
        return self._apply(self.builder.shl, other)

    def __lt__(self, other: Operand) -> Value:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._wrap(compare("<", self.node, self._coerce(other)))

    def __gt__(self, other: Operand) -> Value:
        return self._wrap(self._coerce(other)) < self

    def __and__(self, other: Operand) -> Value:
        return self._apply(self.builder.and_, other)

    def __or__(self, other: Operand) -> Value:
        return self._apply(self.builder.or_, other)

    def any(self) -> Value:
        """Return whether any lane of a comparison's result is true."""
        bits = self.builder.bitcast(self.node, ir.IntType(self.lanes))
        return self._wrap(self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def where(self, condition: Value, other: Operand) -> Value:
        """Return `self` where `condition` holds, and `other` elsewhere."""
        return self._wrap(self.builder.select(condition.node, self.node, self._coerce(other)))

    def clamp_min(self, bound: Operand) -> Value:
        """Return the larger of the two. A NaN in `self` is kept."""
        return self._wrap(self._coerce(bound)).where(self < bound, self)

    def clamp_max(self, bound: Operand) -> Value:
        return self.where(self < bound, bound)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        """Return `self * factor + addend`, fused if the CPU can."""
        return self._call_intrinsic("fmuladd", factor, addend)

    def abs(self) -> Value:
        return self._call_intrinsic("fabs")

    def sqrt(self) -> Value:
        return self._call_intrinsic("sqrt")

    def exp2(self) -> Value:
        """Return `2**self` for `self <= 0`. Results below the normal range become 0."""
        exponent = self.clamp_min(-_FP32_EXPONENT_BIAS)
        offset = ROUNDING_OFFSET + _FP32_EXPONENT_BIAS
        rounded = exponent + offset
        fraction = exponent - (rounded - offset)
        series = self._wrap(self._coerce(_EXP2_COEFFICIENTS[0]))
        for coefficient in _EXP2_COEFFICIENTS[1:]:
            series = series.multiply_add(fraction, coefficient)
        return series * (rounded.view(INT32) << _FP32_MANTISSA_BITS).view(FLOAT)

    def view(self, element: Any, lanes: int | None = None) -> Value:
        """Reinterpret a vector's bits as `lanes` values of type `element`."""
        target = ir.VectorType(element, lanes or self.lanes)
        return self._wrap(self.builder.bitcast(self.node, target))

    def convert(self, element: Any) -> Value:
        """Convert a vector of signed integers to FLOAT, or to a wider or narrower integer."""
        convert = self.builder.sitofp
        if element != FLOAT:
            is_wider = element.width > self.node.type.element.width
            convert = self.builder.sext if is_wider else self.builder.trunc
        return self._wrap(convert(self.node, ir.VectorType(element, self.lanes)))

    def broadcast(self, lanes: int) -> Value:
        undefined = ir.VectorType(self.node.type, lanes)(ir.Undefined)
        vector = self.builder.insert_element(undefined, self.node, INT32(0))
        return self._wrap(vector).shuffle([0] * lanes)

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """Select `indices` of the concatenation of `self` and `other`."""
        mask = ir.VectorType(INT32, len(indices))(list(indices))
        return self._wrap(self.builder.shuffle_vector(self.node, (other or self).node, mask))

    def reduce_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Return a vector in which every lane holds the reduction of all lanes by `combine`."""
        result, lanes = self, self.node.type.count
        for level in range(lanes.bit_length() - 1):
            result = combine(result, result.shuffle([lane ^ 1 << level for lane in range(lanes)]))
        return result

    def _wrap(self, node: Any) -> Value:
        return Value(self.builder, node)

    def _coerce(self, operand: Operand) -> Any:
        if not isinstance(operand, Value):
            return self.node.type([operand] * self.lanes if self.lanes else operand)
        return (operand.broadcast(self.lanes) if self.lanes and not operand.lanes else operand).node

    def _apply(self, instruction: Callable, other: Operand) -> Value:
        return self._wrap(instruction(self.node, self._coerce(other)))

    def _call_intrinsic(self, name: str, *others: Operand) -> Value:
        module, nodes = self.builder.module, [self.node, *map(self._coerce, others)]
        name = f"llvm.{name}.v{self.lanes}f32"
        signature = ir.FunctionType(self.node.type, [node.type for node in nodes])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self._wrap(self.builder.call(function, nodes))


@dataclass(frozen=True)
class Pointer:
    """The address of an array of `element`. Offsets count elements, and are not checked."""

    builder: ir.IRBuilder
    node: Any
    element: Any

    def __add__(self, offset: Value | int) -> Pointer:
        index = offset.node if isinstance(offset, Value) else INT64(offset)
        node = self.builder.gep(self.node, [index], source_etype=self.element)
        return Pointer(self.builder, node, self.element)

    def load(self, offset: Value | int = 0, lanes: int | None = None) -> Value:
        """Return the element at `offset`, or a vector of `lanes` elements from there."""
        loaded_type = ir.VectorType(self.element, lanes) if lanes else self.element
        return Value(
            self.builder, self.builder.load((self + offset).node, typ=loaded_type, align=1)
        )

    def store(self, offset: Value | int, value: Value) -> None:
        self.builder.store(value.node, (self + offset).node, align=1)

    def prefetch(self, offset: Value | int) -> None:
        """Request the cache line at `offset`. The address need not be valid."""
        module, name = self.builder.module, "llvm.prefetch.p0"
        signature = ir.FunctionType(ir.VoidType(), [POINTER, INT32, INT32, INT32])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        # The flags: for reading, into all cache levels, as data.
        self.builder.call(function, [(self + offset).node, INT32(0), INT32(3), INT32(1)])

    def view(self, element: Any) -> Pointer:
        return Pointer(self.builder, self.node, element)


@dataclass(frozen=True)
class Matrix:
    """fp32 rows that lie `stride` elements apart. Indexing returns a row's address."""

    start: Pointer
    stride: Value

    def __getitem__(self, row: Value) -> Pointer:
        return self.start + row * self.stride


class Variable:
    """A mutable `Value`, for state that a loop carries. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = builder = initial.builder
        with builder.goto_entry_block():
            self._address = builder.alloca(initial.node.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._address))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.node, self._address)


class KernelBuilder:
    """Emits one kernel. A Python loop is unrolled, and `loop` runs in the compiled code."""

    def __init__(self, name: str) -> None:
        self.module = ir.Module(name)
        function = ir.Function(self.module, KERNEL_TYPE, name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._next_argument = Pointer(self.builder, function.args[0], INT64)

    def read_integer(self) -> Value:
        """Return the next argument."""
        argument = self._next_argument.load()
        self._next_argument += 1
        return argument

    def read_pointer(self, element: Any) -> Pointer:
        """Return the next argument, as the address of an array of `element`."""
        node = self.builder.inttoptr(self.read_integer().node, POINTER)
        return Pointer(self.builder, node, element)

    def create_constant(self, element: Any, value: float | Sequence[float]) -> Value:
        """Return a scalar or, for a sequence, a vector."""
        if isinstance(value, Sequence):
            return Value(self.builder, ir.VectorType(element, len(value))(list(value)))
        return Value(self.builder, element(value))

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Emit `for index in range(start, stop, step)` around the body of the `with` statement."""
        builder = self.builder
        index = Variable(start if isinstance(start, Value) else self.create_constant(INT64, start))
        body, end = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch((index.value < stop).node, body, end)
        builder.position_at_end(body)
        yield index.value
        index.value += step
        builder.cbranch((index.value < stop).node, body, end)
        builder.position_at_end(end)

    def run_if(self, condition: Value) -> AbstractContextManager:
        """Emit `if condition` around the body of the `with` statement."""
        return self.builder.if_then(condition.node)

    def call_kernel(self, address: Value, arguments: Pointer) -> None:
        """Emit a call of the kernel at `address`."""
        function = self.builder.inttoptr(address.node, ir.PointerType(KERNEL_TYPE))
        self.builder.call(function, [arguments.node])


def reduce_pairwise(values: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Reduce `values` as a balanced tree, whose branches the CPU can compute in parallel."""
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    halves = values[:middle], values[middle:]
    return combine(*(reduce_pairwise(half, combine) for half in halves))
