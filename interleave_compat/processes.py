"""Start processes as fairseq expects: by forking, which Linux did until Python 3.14."""

import multiprocessing
import sys
from typing import Any


def fork_by_default() -> None:
    """Without `fork`, each DataLoader worker imports torch and locks need a resource tracker."""
    if sys.version_info >= (3, 14) and sys.platform == "linux":
        # Unlike `set_start_method`, this does not override a program's own start method.
        default: Any = multiprocessing.context._default_context
        default._default_context = multiprocessing.get_context("fork")
