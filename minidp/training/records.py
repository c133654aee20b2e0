"""What a run records of its training data, for `novelty` and for `minidp check`."""

from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from minidp.data import Dataset, Frame, Frames
from minidp.evaluation.examples import bare_atoms, write_examples
from minidp.potential import Potential
from minidp.potential.novelty import fit_novelty
from minidp.training.setup.statistics import sampled_frames

MOST_ATOMS, ATOMS_PER_FEATURE = 100_000, 10
EXAMPLES, MOST_EXAMPLES = 3, 6
SMALL_EXAMPLE, LARGEST_EXAMPLE = 128, 1000  # atoms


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


def record_examples(path: Path, potential: Potential, frames: Frames) -> None:
    """In a file of their own, so that the model's can be published."""
    each_head = {potential.with_head(h).head_index: _examples(x) for h, x in frames.by_head.items()}
    write_examples(path, each_head)


def _examples(frames: Frames) -> list[Atoms]:
    """A small frame of low energy for each of the commonest compositions, and for those that add
    an element, or else a pair of elements."""

    def rank(frame: Frame) -> tuple[int, float]:
        return max(len(frame), SMALL_EXAMPLE), (frame.energy or 0) / len(frame)

    counts, best = Counter[Any](), dict[Any, Frame]()
    for frame in map(frames.__getitem__, sampled_frames(frames)):
        s = frame.structure
        if len(s) <= LARGEST_EXAMPLE and (len(s) > 1 or _is_crystal(frame)):
            numbers, amounts = np.unique(s.numbers, return_counts=True)
            kind = tuple(numbers), tuple(amounts // np.gcd.reduce(amounts)), bool(s.pbc.all())
            counts[kind] += 1
            best[kind] = min(best.get(kind, frame), frame, key=rank)
    kinds = [kind for kind, _ in counts.most_common()]
    chosen = kinds[:EXAMPLES]
    for size in (1, 2):
        seen = {group for kind in chosen for group in combinations(kind[0], size)}
        for kind in kinds:
            if len(chosen) < MOST_EXAMPLES and (new := set(combinations(kind[0], size)) - seen):
                chosen.append(kind)
                seen |= new
    return [bare_atoms(best[kind].structure) for kind in chosen]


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
