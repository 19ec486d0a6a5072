"""Compiles kernels to machine code for this CPU. It needs no C compiler and writes no file."""

from __future__ import annotations

import ctypes
import threading
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from llvmlite import binding

from interleave_plugin.ops.capabilities import HAS_AVX512
from interleave_plugin.ops.kernels.builder import (
    FLOAT,
    INT64,
    KernelBuilder,
    Matrix,
    Pointer,
    Value,
)

Emitter = Callable[..., None]
"""A function that emits a kernel into its first argument, a `KernelBuilder`.

Its other positional parameters are run-time arguments: a `Value` is an int64, a `Pointer` an int64
array and a `Matrix` two arguments, an address and a stride. Keyword-only parameters are constants.
"""

_KERNEL_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_LOCK = threading.Lock()
_POST_AVX2_FEATURES = "avx512", "avx10", "avxvnni"


class Kernel(NamedTuple):
    address: int
    call: Callable[[int], None]
    """Takes the address of the arguments, and releases the GIL."""
    engine: Any
    """Owns the machine code."""

    def run(self, arguments: list[int]) -> None:
        """Call the kernel with `arguments`, in which arrays are their addresses."""
        cells = array("q", arguments)
        self.call(cells.buffer_info()[0])


def compile_kernel(emit: Emitter, **constants: Any) -> Kernel:
    """Return the kernel of `emit` for `constants`. Each is compiled once in a process."""
    with _LOCK:
        return _compile_kernel(emit, **constants)


@cache
def _compile_kernel(emit: Emitter, **constants: Any) -> Kernel:
    code = KernelBuilder(emit.__name__)
    readers = {
        Value: code.read_integer,
        Pointer: lambda: code.read_pointer(INT64),
        Matrix: lambda: Matrix(code.read_pointer(FLOAT), code.read_integer()),
    }
    emit(
        code,
        *(readers[kind]() for kind in get_type_hints(emit).values() if kind in readers),
        **constants,
    )
    code.builder.ret_void()
    module, machine = binding.parse_assembly(str(code.module)), _create_target_machine()
    module.verify()
    # Kernels are already vectorised and unrolled, so the full pipeline would only cost time.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    address = engine.get_function_address(emit.__name__)
    return Kernel(address, _KERNEL_FUNCTION(address), engine)


def _create_target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    if not HAS_AVX512:
        # The CPU may have it, and the environment have capped torch at AVX2.
        features.update({name: False for name in features if name.startswith(_POST_AVX2_FEATURES)})
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), features.flatten(), jit=True)
