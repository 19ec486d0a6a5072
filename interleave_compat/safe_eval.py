"""fairseq passes settings such as `[(512, 3)] * 20` to `eval`, even those of a checkpoint."""

from __future__ import annotations

import ast
import sys
from typing import Any

_LITERAL_NODES = (ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Load)
_UNARY_NODES = (ast.UnaryOp, ast.UAdd, ast.USub)
_BINARY_NODES = (ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv)


def enable_safe_eval() -> None:
    """Shadow the built-in `eval` in fairseq's modules."""
    for name, module in list(sys.modules.items()):
        if name.startswith("fairseq."):
            module.eval = evaluate_setting  # type: ignore[attr-defined]


def evaluate_setting(source: object, *_: Any) -> Any:
    """Return the value of `source`, which may hold only literals and arithmetic."""
    if not isinstance(source, str):
        # As the built-in does; fairseq's `eval_bool` relies on it.
        raise TypeError(f"a setting to evaluate must be a string, not {type(source).__name__}")
    tree = ast.parse(source.strip(), mode="eval")
    allowed_nodes = _LITERAL_NODES + _UNARY_NODES + _BINARY_NODES
    if not all(isinstance(node, allowed_nodes) for node in ast.walk(tree)):
        raise ValueError(f"a setting must be plain data, and this one is code: {source[:80]!r}")
    return eval(compile(tree, "<setting>", "eval"), {"__builtins__": {}})
