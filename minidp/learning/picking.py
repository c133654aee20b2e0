"""Choosing frames that are both novel and unlike each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist


def summary(numbers: np.ndarray, descriptors: Any) -> dict[int, np.ndarray]:
    """Of a frame: the mean and the spread of each element's last features."""
    parts = {number: descriptors[numbers == number] for number in set(numbers.tolist())}
    return {number: np.concatenate([x.mean(0), x.std(0)]) for number, x in parts.items()}


def diverse(summaries: Sequence[dict[int, np.ndarray]], scores: Any, count: int) -> list[int]:
    """The highest score first. Then, each time, the highest score × distance from those chosen."""
    if not summaries:
        return []
    columns = []
    for number in sorted({number for each in summaries for number in each}):
        own = np.array([each[number] for each in summaries if number in each])
        block = np.zeros((len(summaries), own.shape[1] + 1), np.float32)
        standard = (own - own.mean(0)) / (own.std(0) + 1e-6 + 0.1 * own.std(0).mean())
        present = np.full((len(own), 1), own.shape[1] ** 0.5)
        block[[number in each for each in summaries]] = np.hstack([standard, present])
        columns.append(block)
    points, chosen = np.hstack(columns), [int(np.argmax(scores))]
    gaps = np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        gaps = np.minimum(gaps, cdist(points, points[chosen[-1], None])[:, 0])
        merits = gaps * scores
        merits[chosen] = -1
        chosen.append(int(merits.argmax()))
    return chosen
