"""CRFsuite's trainer, with the weights returned as plain data.

CRFsuite's binary model files are temporary: its reader does not validate them, and decoding with
arrays lets several CRFs share one pass over the features.
"""

from __future__ import annotations

import ctypes
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pycrfsuite
from scipy import sparse

# SGD reaches L-BFGS's accuracy in a quarter of the time. Calibration picks its learning rate.
_SGD_SETTINGS = {"max_iterations": 8, "calibration.samples": 50, "calibration.candidates": 3}
_CLASSIFIER_SETTINGS = {"max_iterations": 50, "feature.possible_states": True}


class CrfWeights(NamedTuple):
    emissions: sparse.csr_array
    """Shape (features, labels)."""
    transitions: np.ndarray
    """Shape (labels, labels), indexed by the previous label and then the next."""


def train_crf(
    features: sparse.csr_array, labels: np.ndarray, sequences: Iterable[slice], l2_penalty: float
) -> CrfWeights:
    """Fit a linear-chain CRF.

    Args:
        features: Shape (words, features), without duplicate entries.
        labels: Shape (words,); label indices from 0.
        sequences: The rows of each training sequence.
        l2_penalty: The coefficient of L2 regularisation.
    """
    names = np.arange(features.shape[1]).astype(bytes).astype(object)
    trainer = pycrfsuite.Trainer("l2sgd", _SGD_SETTINGS, verbose=False)
    for rows in sequences:
        offsets = features.indptr[rows.start : rows.stop + 1]
        items = [
            dict(zip(names[features.indices[start:end]], features.data[start:end].tolist()))
            for start, end in zip(offsets, offsets[1:])
        ]
        trainer.append(items, labels[rows].astype(str).tolist())
    model = _fit_model(trainer, l2_penalty)
    label_count = int(labels.max()) + 1
    return CrfWeights(
        _build_matrix(model.state_features, (features.shape[1], label_count)),
        _build_matrix(model.transitions, (label_count, label_count)).toarray(),
    )


def train_classifier(
    examples: Iterable[tuple[Sequence[str], bool]], l2_penalty: float
) -> dict[str, float]:
    """Fit logistic regression to (feature names, class) pairs; return each feature's log-odds."""
    # CRFsuite's text dump does not escape names, so it sees only indices.
    indices: dict[str, str] = {}
    trainer = pycrfsuite.Trainer("lbfgs", _CLASSIFIER_SETTINGS, verbose=False)
    # CRFsuite needs an example of each class.
    trainer.append([[], []], ["0", "1"])
    for names, is_positive in examples:
        item = [indices.setdefault(name, str(len(indices))) for name in names]
        trainer.append([item], [str(int(is_positive))])
    weights = _fit_model(trainer, l2_penalty).state_features
    return {
        name: round(weights.get((index, "1"), 0.0) - weights.get((index, "0"), 0.0), 4)
        for name, index in indices.items()
    }


def _fit_model(trainer: Any, l2_penalty: float) -> Any:
    trainer.set_params(
        {
            "c2": l2_penalty,
            "feature.possible_transitions": True,
            # The default of 0 drops a real-valued feature whose sum is negative.
            "feature.minfreq": -1e30,
        }
    )
    # CRFsuite shuffles with the C library's generator, and has no seed option.
    ctypes.CDLL(None).srand(1)
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "model.crfsuite")
        trainer.train(path)
        tagger = pycrfsuite.Tagger()
        with tagger.open(path):
            return tagger.info()


def _build_matrix(
    weights: Mapping[tuple[str, str], float], shape: tuple[int, int]
) -> sparse.csr_array:
    coordinates = np.array([(int(row), int(column)) for row, column in weights], int).reshape(-1, 2)
    values = np.fromiter(weights.values(), np.float32)
    return sparse.csr_array((values, tuple(coordinates.T)), shape=shape)
