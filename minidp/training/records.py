"""What a run records of its training data, for `novelty` and for `minidp check`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from minidp.data import Dataset, Frame, Frames
from minidp.evaluation.examples import bare_atoms, write_examples
from minidp.potential import Potential
from minidp.potential.novelty import fit_novelty, novelties
from minidp.training.setup.statistics import sampled_frames

MOST_ATOMS, ATOMS_PER_FEATURE = 100_000, 10
EXAMPLES, MOST_EXAMPLES = 3, 6
SMALL_EXAMPLE, LARGEST_EXAMPLE = 128, 1000  # atoms


def record_novelty(
    potential: Potential,
    data: Dataset,
    atoms: float,
    parent: Potential | None,
    probes: Sequence[Dataset],
) -> None:
    """From a sample of about so many atoms, in which every element is, and from what a `parent`
    knew."""
    least = ATOMS_PER_FEATURE * potential.architecture.node_dim
    sample = data.sample(min(max(atoms, least), MOST_ATOMS)).tolist()
    seen = {number for index in sample for number in data.frames[index].structure.numbers.tolist()}
    for index, frame in enumerate(data.frames):
        if len(seen) == len(data.frames.elements):
            break
        if not seen.issuperset(numbers := frame.structure.numbers.tolist()):
            sample.append(index)
            seen.update(numbers)
    found = [_features(potential, data, np.array(sample))]
    if parent and parent.novelty_maps is not None:
        found += _inherited(potential, parent, probes)
    features, types = map(np.concatenate, zip(*found, strict=True))
    potential.novelty_maps = fit_novelty(features, types, len(potential.elements))


def _features(potential: Potential, data: Dataset, indices: np.ndarray) -> tuple[Any, Any]:
    """The atoms' last features, and their types."""
    features, types, any_head = [], [], potential.with_head(potential.heads[0])
    for batch in data.batches(indices, potential):
        found = any_head.evaluate(batch.graph, descriptors=True).descriptors
        assert found is not None
        features.append(found.cpu().numpy())
        types.append(batch.graph.types.numpy())
    return np.concatenate(features), np.concatenate(types)


def _inherited(potential: Potential, parent: Potential, probes: Sequence[Dataset]) -> Iterator[Any]:
    """Features that stand for the parent's data: the ends of the axes of each element's ellipsoid,
    moved as those of the more familiar atoms in `probes` have moved."""
    maps: Any = parent.novelty_maps
    moves: dict[int, list[np.ndarray]] = defaultdict(list)
    for data in probes:
        old, types = _features(parent, data, np.arange(len(data)))
        new, _ = _features(potential, data, np.arange(len(data)))
        scores = novelties(maps, old, types, np.zeros(len(old)))
        for atom in np.flatnonzero(scores <= max(1, np.median(scores))):
            moves[types[atom]].append(new[atom] - old[atom])
    for row, symbol in enumerate(parent.elements):
        if symbol in parent.trained_elements and maps[row, :-1].any():
            axes = np.linalg.inv(maps[row, :-1].astype(float))
            points = np.concatenate([axes, -axes]) - maps[row, -1] @ axes
            points += np.random.default_rng(0).choice(moves[row] or [np.zeros(1)], len(points))
            yield points, np.full(len(points), row)


def record_examples(path: Path, potential: Potential, frames: Frames) -> None:
    """In a file of their own, so that the model's can be published."""
    each_head = {
        potential.with_head(h).head_index: typical_structures(x) for h, x in frames.by_head.items()
    }
    write_examples(path, each_head)


def typical_structures(frames: Frames) -> list[Atoms]:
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
