"""CPU kernels, written in Python and compiled in memory by LLVM (llvmlite).

In decoding, each output row depends on its own input row alone, in a fixed order of operations. So
results are bitwise independent of the batch.
"""

from importlib.util import find_spec

# An existing setup may have an older release, through numba, without the new pass manager.
_MIN_LLVMLITE_VERSION = 0, 45


def _has_recent_llvmlite() -> bool:
    if find_spec("llvmlite") is None:
        return False
    # Unlike its subpackages, this does not load LLVM.
    import llvmlite

    return tuple(map(int, llvmlite.__version__.split(".")[:2])) >= _MIN_LLVMLITE_VERSION


HAS_LLVM = _has_recent_llvmlite()
"""Whether the other modules of this package can be imported."""
