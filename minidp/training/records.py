"""What a finished model records of its training data, for `novelty` and for `minidp check`."""

from collections import Counter
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from minidp.data import Dataset, Frame, Frames
from minidp.potential import Potential
from minidp.potential.novelty import fit_novelty
from minidp.training.setup.statistics import sampled_frames

MOST_ATOMS, ATOMS_PER_FEATURE = 100_000, 10
EXAMPLES, SMALL_EXAMPLE, LARGEST_EXAMPLE = 3, 128, 1000  # structures, and their atoms


def record_novelty(potential: Potential, data: Dataset, atoms: float) -> None:
    """From a sample of about so many atoms, in which every element is."""
    least = ATOMS_PER_FEATURE * potential.architecture.node_dim
    sample = data.sample(min(max(atoms, least), MOST_ATOMS)).tolist()
    seen = {number for index in sample for number in data.frames[index].structure.numbers.tolist()}
    for index, frame in enumerate(data.frames):
        if len(seen) == len(data.frames.elements):
            break
        if not seen.issuperset(numbers := frame.structure.numbers.tolist()):
            sample.append(index)
            seen.update(numbers)
    features, types, any_head = [], [], potential.with_head(potential.heads[0])
    for batch in data.batches(np.array(sample), potential):
        found = any_head.evaluate(batch.graph, descriptors=True).descriptors
        assert found is not None
        features.append(found.cpu().numpy())
        types.append(batch.graph.types.numpy())
    elements = len(potential.elements)
    potential.novelty_maps = fit_novelty(np.concatenate(features), np.concatenate(types), elements)


def record_examples(potential: Potential, frames: Frames, pinned: bool) -> None:
    """`pinned` says that every lone atom's energy was given."""
    each_head = {head or potential.heads[0]: _examples(own) for head, own in frames.by_head.items()}
    lone = potential.elements if pinned else _lone_elements(frames)
    potential.origin |= {"examples": each_head, "lone_elements": lone}


def _examples(frames: Frames) -> list[dict[str, Any]]:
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


def _lone_elements(frames: Frames) -> list[str]:
    """Those that every head has a lone atom of."""
    found: dict[str | None, set[str]] = {head: set() for head in frames.heads}
    for frame in frames.select(frames.sizes == 1):
        if frame.energy is not None and not _is_crystal(frame):
            found[frame.head].add(chemical_symbols[frame.structure.numbers[0]])
    return sorted(set.intersection(*found.values()))
