"""Load a stanza pipeline. The network is used only if the models on disk fail to load."""

from __future__ import annotations

import logging
import os
from typing import Any

import stanza
from stanza.resources import common

from interleave_compat.safe_loading import allow_legacy_format
from interleave_plugin.corpus.tagging.backend import BackendConfig, is_local_model, summarize_error
from interleave_plugin.corpus.tagging.languages import list_lookup_codes
from interleave_plugin.errors import InputError

logger = logging.getLogger(__name__)
DEFAULT_PACKAGE = "default"


def load_pipeline(config: BackendConfig) -> Any:
    """Load `config.model`: a directory of models, or a package in stanza's resources directory."""
    if config.model is not None and is_local_model(config.model):
        return _load_from_directory(config, config.model)
    directory, package = common.DEFAULT_MODEL_DIR, config.model or DEFAULT_PACKAGE
    try:
        return _create_pipeline(config, directory, package, download=False)
    except Exception as error:
        # Missing, truncated and outdated files raise many different exceptions.
        logger.debug("stanza's models did not load from %s: %s", directory, error)
    return _refresh_and_load(config, directory, package)


def _refresh_and_load(config: BackendConfig, directory: str, package: str) -> Any:
    """Download resources.json again, then each model whose checksum differs from it."""
    subject = f"stanza's {package!r} models for {config.lang!r}"
    refresh_message = ""
    try:
        common.download_resources_json(directory, resources_url=common.DEFAULT_RESOURCES_URL)
    except Exception as error:
        advice = "check the connection, or give a directory of models with --model"
        if not _has_resources(directory):
            raise InputError(
                f"could not download {subject} ({summarize_error(error)}); {advice}"
            ) from error
        refresh_message = (
            f"; resources.json could not be refreshed ({summarize_error(error)}); {advice}"
        )
    try:
        return _create_pipeline(config, directory, package, download=True)
    except InputError as error:
        raise InputError(f"{error}{refresh_message}") from error
    except Exception as error:
        raise InputError(
            f"{directory}: could not load {subject} ({summarize_error(error)}){refresh_message}"
        ) from error


def _load_from_directory(config: BackendConfig, directory: str) -> Any:
    if not _has_resources(directory):
        raise InputError(f"{directory}: not a directory of stanza models; it has no resources.json")
    try:
        return _create_pipeline(config, directory, DEFAULT_PACKAGE, download=False)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{directory}: could not load stanza's models ({summarize_error(error)})"
        ) from error


def _has_resources(directory: str) -> bool:
    return os.path.isfile(os.path.join(directory, "resources.json"))


@allow_legacy_format()
def _create_pipeline(config: BackendConfig, directory: str, package: str, download: bool) -> Any:
    resources = common.load_resources_json(directory)
    codes = [
        code for code in list_lookup_codes(config.lang) if isinstance(resources.get(code), dict)
    ]
    if not codes:
        raise InputError(
            f"{directory}: stanza has no models for the language {config.lang!r}; "
            "`interleave train-tagger` trains a tagger from a treebank"
        )
    models = common.get_language_resources(resources, codes[0])
    processors = _select_processors(models, package, config.with_tags)
    # stanza itself only logs a warning for an unknown package.
    for name in ("tokenize", "pos") if config.with_tags else ("tokenize",):
        if name not in processors:
            raise InputError(
                f"{directory}: stanza has no {name} model for {config.lang!r} in a package "
                f"{package!r}; --model takes a package name or a path"
            )
    if download:
        logger.info("Downloading stanza's models for %r to %s", codes[0], directory)
    return stanza.Pipeline(
        codes[0],
        dir=directory,
        package=package,
        processors=processors,
        tokenize_no_ssplit=True,
        use_gpu=False if config.cpu else None,
        download_method=stanza.DownloadMethod.REUSE_RESOURCES if download else None,
        logging_level="ERROR",
    )


def _select_processors(models: dict[str, Any], package: str, with_tags: bool) -> list[str]:
    """Return the processors that are needed and that `package` provides."""
    bundle = models.get("packages", {}).get(package, {})
    names = ("tokenize", "pos", "lemma") if with_tags else ("tokenize",)
    return [name for name in names if name in bundle or package in models.get(name, {})]
