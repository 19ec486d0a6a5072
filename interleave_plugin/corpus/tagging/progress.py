"""Progress bars on standard error that do not flood a log file."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm

_LOG_INTERVAL_SECONDS = 30


def create_progress_bar(**tqdm_options: Any) -> tqdm:
    """Return a bar that refreshes often on a terminal, and otherwise every 30 seconds."""
    interval = 0 if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS
    return tqdm(
        delay=interval,
        mininterval=interval or 0.1,
        maxinterval=max(interval, 10),
        leave=False,
        **tqdm_options,
    )
