"""Loading of references and systems: plain text, CoNLL-U or fairseq's raw output."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from interleave_plugin.analysis.generate_output import extract_sentences, is_generate_output
from interleave_plugin.analysis.residual_markup import reject_residual_markup
from interleave_plugin.analysis.systems import Document, System, check_parallel, get_all_runs
from interleave_plugin.corpus.formats.readers import read_sentences
from interleave_plugin.errors import InputError
from interleave_plugin.io.lines import PathLike, get_display_name, make_line_error

Parsed = TypeVar("Parsed")

_PREFIX_BY_ROLE = {"source": "S", "reference": "T", "hypothesis": "D"}


def read_document(path: PathLike, role: str = "hypothesis") -> Document:
    """Read a file. If it is fairseq's output, `role` selects its S-, T- or D- lines."""
    was_normalized = False

    def check_line(line: str) -> None:
        nonlocal was_normalized
        was_normalized = was_normalized or not unicodedata.is_normalized("NFC", line)

    sentences = list(read_sentences(path, on_line=check_line))
    document = Document(get_display_name(path), sentences, was_normalized)
    if not document.has_words and is_generate_output(document.sentences):
        return extract_sentences(document, _PREFIX_BY_ROLE[role])
    return document


def load_systems(
    reference_paths: Sequence[PathLike],
    system_paths: Mapping[str, Sequence[PathLike]],
    as_is: bool = False,
) -> tuple[list[Document], list[System]]:
    """Read and validate the files of a comparison.

    Args:
        reference_paths: One file for each reference translation.
        system_paths: For each system name, one file for each run. The first is the baseline.
        as_is: Whether to accept text that looks like tags or subword pieces.

    Returns:
        The references and the systems.
    """
    references = [read_document(path, "reference") for path in reference_paths]
    systems = [
        System(name, [read_document(path) for path in paths])
        for name, paths in system_paths.items()
    ]
    check_parallel(references[0], [*references[1:], *get_all_runs(systems)])
    if not as_is:
        reject_residual_markup(references, get_all_runs(systems))
    return references, systems


def read_json_file(path: PathLike, parse: Callable[[Any], Parsed], hint: str) -> Parsed:
    """Return `parse` of the JSON in `path`. An error names `path` and ends with `hint`."""
    try:
        return parse(json.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not valid UTF-8; UTF-8 is needed") from None
    except json.JSONDecodeError as error:
        raise make_line_error(path, error.lineno, f"not JSON ({error.msg}); {hint}") from None
    except KeyError as error:
        raise InputError(f"{path}: the key {error} is missing; {hint}") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path}: unexpected content ({error}); {hint}") from None
