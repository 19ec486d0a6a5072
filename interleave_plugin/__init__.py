"""Linguistic annotation for low-resource translation, as a fairseq plugin."""

import sys
from typing import Any


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and several commands do without it.
    if name == "Translator":
        from interleave_plugin.inference.translator import Translator

        return Translator
    if name == "ExportedTranslator":
        from interleave_plugin.inference.exported_translator import ExportedTranslator

        return ExportedTranslator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def register() -> None:
    """Register the tasks, criteria and architectures with fairseq. Idempotent."""
    import interleave_plugin.registry  # noqa: F401
    from interleave_plugin.inference.checkpoint_tagger import register_checkpoint_backend

    register_checkpoint_backend()


# fairseq imports this package for `--user-dir`.
if "fairseq.tasks" in sys.modules:
    register()
