"""Converts a checkpoint to a CTranslate2 model."""

from __future__ import annotations

import json
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from interleave_plugin.corpus.paths import get_dictionary_path
from interleave_plugin.corpus.prepare import binarize
from interleave_plugin.errors import InputError
from interleave_plugin.inference.exported_translator import POSITIONS_FILE
from interleave_plugin.inference.loading import load_models
from interleave_plugin.io.atomic import create_directory_atomically
from interleave_plugin.io.lines import PathLike
from interleave_plugin.models.transformer.model import InterleaveTransformer
from interleave_plugin.names import TRANSLATION
from interleave_plugin.vocabulary.manifest import MANIFEST_FILE, Manifest


def export(checkpoint: PathLike, output_directory: PathLike, quantization: str = "float32") -> None:
    """Write the translation model of `checkpoint`, with its manifest and subword model."""
    try:
        from ctranslate2.converters import FairseqConverter
    except ImportError:
        raise InputError("export needs CTranslate2: pip install ctranslate2") from None
    with (
        create_directory_atomically(output_directory) as directory,
        tempfile.TemporaryDirectory() as scratch_directory,
    ):
        task, (model,) = load_models([checkpoint], cpu=True)
        manifest = task.dictionaries.manifest
        assert manifest is not None
        if reason := _get_unsupported_reason(model, task.tasks):
            raise InputError(f"{checkpoint}: cannot be exported: {reason}")
        stock_checkpoint = _write_stock_checkpoint(model, manifest, Path(scratch_directory))
        converter = FairseqConverter(str(stock_checkpoint), scratch_directory)
        # The converter insists on creating its output directory.
        converted = directory / "converted"
        try:
            converter.convert(str(converted), None, quantization)
        except ValueError as error:
            raise InputError(f"{checkpoint}: {' '.join(str(error).split())}") from None
        for path in converted.iterdir():
            path.rename(directory / path.name)
        converted.rmdir()
        (directory / MANIFEST_FILE).write_text(manifest.to_json(), encoding="utf-8")
        (directory / POSITIONS_FILE).write_text(json.dumps(model.max_positions()))
        manifest.subwords.save(directory)


def _get_unsupported_reason(model: Any, tasks: list[str]) -> str | None:
    if TRANSLATION not in tasks:
        return "it was not trained to translate"
    if not isinstance(model, InterleaveTransformer):
        return "CTranslate2 runs only transformers"
    if type(model) is not InterleaveTransformer:
        return "CTranslate2 does not add the language symbols of an mBART model"
    if model.is_factored():
        return "CTranslate2 predicts one token a step, and a factored decoder a tag and a piece"
    if model.has_factored_encoder():
        return "CTranslate2's fairseq models cannot add tag embeddings to the source pieces"
    if model.encoder.convolutions:
        return "CTranslate2 has no convolutions over embeddings; train with --convolutions 0"
    if model.encoder.word_embedding is not None:
        return "CTranslate2 embeds only pieces; train with --word-embeddings 0"
    return None


def _write_stock_checkpoint(model: Any, manifest: Manifest, directory: Path) -> Path:
    """Save `model` as fairseq's own `transformer`, the only kind that the converter accepts."""
    for lang in (manifest.source_lang, manifest.target_lang):
        binarize.write_dictionary(get_dictionary_path(directory, lang), manifest.symbols)
    architecture = {"arch": "transformer", "_name": "transformer", "user_dir": None}
    task = {
        "_name": "translation",
        "data": str(directory),
        "source_lang": manifest.source_lang,
        "target_lang": manifest.target_lang,
    }
    args = Namespace(**{**vars(model.settings), **task, **architecture, "task": "translation"})
    weights = {k: v for k, v in model.state_dict().items() if not k.startswith("labellers.")}
    state: dict[str, Any] = {
        "args": None,
        "cfg": {"model": args, "task": task},
        "model": weights,
        "optimizer_history": [
            {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
        ],
        "extra_state": {"train_iterator": {}},
    }
    torch.save(state, directory / "stock.pt")
    return directory / "stock.pt"
