"""Patches that let fairseq run on current Python and torch.

`interleave_compat.pth` calls `install` when Python starts, because some patches must come before
`import fairseq`, long before `--user-dir` is read. Nothing else happens until fairseq is imported.
"""

import sys


class _FairseqFinder:
    """A meta path finder that wraps the loaders of the fairseq modules that need a patch."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in ("fairseq", "fairseq.dataclass.utils", "fairseq_cli"):
            return None
        from interleave_compat.importing import find_patched_spec

        return find_patched_spec(
            name, path, (finder for finder in sys.meta_path if finder is not self)
        )


def install() -> None:
    """Add the import hook, unless it is present."""
    if not any(isinstance(finder, _FairseqFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _FairseqFinder())  # type: ignore[arg-type]
