"""Novelty: how far an atom's last features lie from those of its element in the training data.

It is their Mahalanobis distance, whose square is their leverage, over the training data's largest.
`cpp/library/engine.h` computes the same.
"""

from typing import Any

import numpy as np

UNSEEN = 1000.0  # the novelty of an element that the statistics lack
_RIDGE = 1e-4  # of the mean variance, for directions in which the training data does not vary
CURE = (
    "has no statistics for novelty, which come from a finished run's data. Use a committee. Or add "
    "them, and change nothing else: run `minidp train` on frames that are to count as known, with "
    "training.init_from=MODEL training.steps=0 training.refit=false."
)


def fit_novelty(features: np.ndarray, types: np.ndarray, elements: int) -> np.ndarray:
    """(elements, width + 1, width): each element's map from [features, 1] to a vector whose length
    is the novelty."""
    features, width = features.astype(np.float64), features.shape[1]
    maps = np.zeros((elements, width + 1, width), np.float32)
    maps[:, -1, 0] = UNSEEN
    means = {row: features[types == row].mean(0) for row in np.unique(types)}
    spreads = {row: features[types == row] - mean for row, mean in means.items()}
    scatters = {row: x.T @ x for row, x in spreads.items()}
    pooled = sum(scatters.values()) / len(features)
    for row, x in spreads.items():
        # An element with few atoms borrows the others' spread.
        variances, axes = np.linalg.eigh((scatters[row] + pooled) / (len(x) + 1))
        whitening = axes / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-12)
        whitening /= max(1, 1.001 * np.linalg.norm(x @ whitening, axis=1).max())
        maps[row] = np.vstack([whitening, -means[row] @ whitening])
    return maps


def novelties(maps: Any, features: Any, types: np.ndarray, repulsion: np.ndarray) -> np.ndarray:
    scores = np.empty(len(types))
    for row in np.flatnonzero(np.bincount(types)):
        own = types == row
        x = features[own] @ maps[row, :-1] + maps[row, -1]
        scores[own] = np.sqrt(np.einsum("ax,ax->a", x, x))
    # The network is shown a tamer geometry there, so its features would not tell.
    return np.where(repulsion > 0, np.maximum(scores, 1) + repulsion, scores)
