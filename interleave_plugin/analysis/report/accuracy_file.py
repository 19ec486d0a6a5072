"""Reading of the JSON that `interleave accuracy` prints."""

from __future__ import annotations

from interleave_plugin.analysis.accuracy.result import AccuracyResult
from interleave_plugin.analysis.loading import read_json_file
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike

_HINT = "give what `interleave accuracy --json` prints"


def read_accuracy(path: PathLike) -> AccuracyResult:
    """Read and validate the result in `path`."""
    result = read_json_file(path, AccuracyResult.from_json, _HINT)
    if not any(result.forced.values()) and not result.labels:
        raise InputError(f"{path}: holds no accuracies; {_HINT}")
    return result
