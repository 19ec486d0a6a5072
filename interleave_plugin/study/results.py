"""Symbolic links with readable names to the job outputs of the current study file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from interleave_plugin.study.directory import StudyDirectory
from interleave_plugin.study.planning.jobs import JOBS_DIRECTORY, Artifact

RESULTS_DIRECTORY = "results"


def link_results(directory: StudyDirectory, results: Mapping[str, Artifact]) -> None:
    """Link the existing `results` and remove stale links. Other files are left untouched."""
    root = directory.root
    expected = {
        root / RESULTS_DIRECTORY / name: root / artifact.path
        for name, artifact in results.items()
        # Link a running training, for monitoring. Other unfinished outputs may be partial.
        if artifact.job.step == "train" or directory.is_done(artifact.job)
    }
    links = {
        link: os.path.relpath(target, link.parent)
        for link, target in expected.items()
        if target.exists()
    }
    for parent, subdirectories, files in os.walk(root / RESULTS_DIRECTORY, topdown=False):
        paths = [Path(parent, name) for name in (*subdirectories, *files)]
        for link in filter(Path.is_symlink, paths):
            target = os.readlink(link)
            if target.lstrip("./").startswith(f"{JOBS_DIRECTORY}/") and target != links.get(link):
                link.unlink()
        with suppress(OSError):
            os.rmdir(parent)
    for link, target in links.items():
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
