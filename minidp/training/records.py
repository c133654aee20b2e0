"""What a finished model records of its training data, for `novelty` and for `minidp check`."""

from collections import Counter
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from minidp.data import Dataset, Frame, Frames
from minidp.graph import PREDICT_ATOMS, group_by_atoms
from minidp.potential import Potential
from minidp.potential.novelty import fit_novelty
from minidp.training.setup.statistics import sampled_frames

MOST_ATOMS, ATOMS_PER_FEATURE = 100_000, 10
EXAMPLES, SMALL_EXAMPLE, LARGEST_EXAMPLE = 3, 128, 1000  # structures, and their atoms


def record_novelty(potential: Potential, data: Dataset, atoms: float) -> None:
    """From a sample of about so many atoms, in which every element is."""
    least = ATOMS_PER_FEATURE * potential.architecture.node_dim
    order, sizes = np.random.default_rng(0).permutation(len(data)), data.frames.sizes
    count = 1 + np.searchsorted(np.cumsum(sizes[order]), min(max(atoms, least), MOST_ATOMS))
    sample, seen = [], set[int]()
    for place, index in enumerate(order.tolist()):
        if place >= count and len(seen) == len(data.frames.elements):
            break
        numbers = set(data.frames[index].structure.numbers.tolist())
        if place < count or not numbers <= seen:
            sample.append(index)
            seen |= numbers
    features, types = [], []
    for run in group_by_atoms(sizes[sample], PREDICT_ATOMS):
        graph = data.batch(sample[run], potential).graph
        found = (
            potential.with_head(potential.heads[0]).evaluate(graph, descriptors=True).descriptors
        )
        assert found is not None
        features.append(found.cpu().numpy())
        types.append(graph.types.numpy())
    elements = len(potential.elements)
    potential.novelty_maps = fit_novelty(np.concatenate(features), np.concatenate(types), elements)


def examples(frames: Frames) -> list[dict[str, Any]]:
    """For each of the commonest compositions, a small frame of low energy."""

    def rank(frame: Frame) -> tuple[int, float]:
        return max(len(frame), SMALL_EXAMPLE), (frame.energy or 0) / len(frame)

    counts, best = Counter[Any](), dict[Any, Frame]()
    for frame in map(frames.__getitem__, sampled_frames(frames)):
        s = frame.structure
        if len(s) <= LARGEST_EXAMPLE and (len(s) > 1 or _is_crystal(frame)):
            numbers, amounts = np.unique(s.numbers, return_counts=True)
            kind = bool(s.pbc.all()), *numbers, *amounts // np.gcd.reduce(amounts)
            counts[kind] += 1
            best[kind] = min(best.get(kind, frame), frame, key=rank)
    return [
        {key: getattr(s, key).tolist() for key in ("numbers", "positions", "cell", "pbc")}
        | {"info": {key: x.tolist() for key, x in s.inputs.items() if np.isfinite(x).all()}}
        for s in (best[kind].structure for kind, _ in counts.most_common(EXAMPLES))
    ]


def _is_crystal(frame: Frame) -> bool:
    """Of one atom: whether it meets its own images."""
    s = frame.structure
    return bool(s.pbc.any() and np.linalg.norm(s.cell[s.pbc], axis=1).min() < 7)


def lone_elements(frames: Frames) -> list[str]:
    """Those that every head has a lone atom of."""
    found: dict[str | None, set[str]] = {head: set() for head in frames.heads}
    for frame in frames.select(frames.sizes == 1):
        if frame.energy is not None and not _is_crystal(frame):
            found[frame.head].add(chemical_symbols[frame.structure.numbers[0]])
    return sorted(set.intersection(*found.values()))
