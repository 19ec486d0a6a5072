"""Locations of the repository's files and of the optional public corpora."""

from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
PUBLIC_DATA = REPOSITORY.parent / "shared" / "data"
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="no ../shared/data")
