"""The mean and standard deviation of a value over the runs of a system."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple


class RunStatistics(NamedTuple):
    """`runs` holds one value for each run."""

    runs: Sequence[float]

    @property
    def mean(self) -> float:
        """The mean. An integer count from a single run stays an integer."""
        return self.runs[0] if len(self.runs) == 1 else math.fsum(self.runs) / len(self.runs)

    @property
    def stdev(self) -> float | None:
        """The sample standard deviation, or None for a single run."""
        if len(self.runs) == 1:
            return None
        return math.dist(self.runs, [self.mean] * len(self.runs)) / math.sqrt(len(self.runs) - 1)

    def format(self, format_spec: str) -> str:
        """Return `mean ± stdev`, or the value of a single run."""
        mean = format(self.mean, format_spec)
        if self.stdev is None:
            return mean
        return f"{mean} ± {format(self.stdev, format_spec.lstrip('+'))}"
