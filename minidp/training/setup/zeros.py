"""A fine-tuned model's energy zeros: which of the parent's move to the data's, and which stay."""

import warnings
from collections.abc import Sequence, Set
from contextlib import suppress
from itertools import compress

import numpy as np
import torch
from ase import Atoms
from scipy.linalg import qr

from minidp.core import log
from minidp.core.errors import StructureError
from minidp.data import Dataset
from minidp.data.composition import fit_composition
from minidp.potential import Potential
from minidp.training.records import lone_elements
from minidp.training.setup.element_energies import LoneAtoms, energy_gaps

# In eV/atom. A smaller gap may be only the parent's error: on its own elements, and on any.
KNOWN_ERROR, OTHER_ZERO = 0.03, 0.3
LONE_ERROR = 10.0  # on a lone atom that it was never given: up to a cohesive energy
Gaps = Sequence[tuple[np.ndarray, float]]


def given_lone_energies(parent: Potential, kept: Set[str]) -> dict[str, float]:
    """Of the lone atoms that it was given, at its present head."""
    data = parent.origin.get("data")
    pinned = isinstance(data, dict) and data.get("element_energies", "fit") != "fit"
    given, found = parent.origin.get("lone_elements", parent.elements if pinned else ()), {}
    for symbol in sorted(kept & set(given)):
        with suppress(StructureError):
            found[symbol] = parent.predict(Atoms(symbol)).energy
    return found


def _telling_gaps(model: Potential, data: Dataset, guessed: np.ndarray) -> Gaps:
    """Without those of the lone atoms whose energies the parent has only `guessed`."""
    found = list(energy_gaps(model, data))
    bonded = {kind for types, _, lone in found if not lone for kind in types.tolist()}
    return [
        (types, gap)
        for types, gap, lone in found
        if not (lone and guessed[types[0]] and (types[0] in bonded or abs(gap) < LONE_ERROR))
    ]


def _shifts(gaps: Gaps, known: np.ndarray, refit: bool) -> np.ndarray:
    """The `known` elements move as little as they can. Where compositions hardly differ, a plain
    fit would turn a small error into a large shift."""
    shifts = np.zeros(len(known))

    def fit(free: np.ndarray | None) -> np.ndarray:
        return fit_composition(((t, gap - shifts[t].sum()) for t, gap in gaps), len(known), free)

    if refit and (familiar := [(t, gap / len(t)) for t, gap in gaps if known[t].all()]):
        shifts[np.concatenate([t for t, _ in familiar])] = np.mean([gap for _, gap in familiar])
    shifts += fit(~known)
    rest, error = fit(None), KNOWN_ERROR if all(known[t].all() for t, _ in gaps) else OTHER_ZERO
    return shifts + rest if refit and any(abs(rest[t].mean()) > error for t, _ in gaps) else shifts


def _announce(model: Potential, counts: np.ndarray, moved: np.ndarray, known: np.ndarray) -> None:
    """No data tells where the other zeros would be, so the user must know which they are."""

    def names(mask: np.ndarray) -> str:
        return ", ".join(compress(model.elements, mask))

    unfixed = np.diag(np.linalg.pinv(counts, 1e-9) @ counts) < 1 - 1e-6
    present = counts.any(0)
    if moved.any() and (doubtful := names(unfixed & (known | present))):
        warnings.warn(
            f"the data's energy zeros differ from the parent's, and it does not fix those of "
            f"{doubtful}. Energies at other compositions than the data's will mix two zeros: "
            "compare them only with this model's own, or add frames of each pure element.",
            stacklevel=2,
        )
    elif (unfixed & present & ~known).any() and (kept := names(unfixed & present & known)):
        log.info(f"The parent's energy zeros stay for {kept}: the new elements take up the rest.")


def _spanning(counts: np.ndarray, elements: list[str]) -> list[dict[str, int]]:
    """The fewest of these formulas whose mixtures give them all; none, if they give any formula."""
    rank, order = np.linalg.matrix_rank(counts), qr(counts.T, pivoting=True, mode="r")[1]
    rows = counts[order[:rank]].tolist() if rank < len(elements) else []
    return [{s: count for s, count in zip(elements, row, strict=True) if count} for row in rows]


def refit_zeros(
    model: Potential, parent: Potential | None, data: Dataset, given: LoneAtoms | None, refit: bool
) -> None:
    """At one head. The `parent`, which a new head lacks, moves with it. `given` has the config's
    lone atoms, which decide what the compositions do not."""
    before, learnt = model.element_energies, parent.head_elements if parent else []
    known = np.isin(model.elements, learnt) | (before != 0).cpu().numpy()
    if given:
        given.pin(model)
    lone = parent.origin["lone"][parent.chosen_head] if parent else {}
    guessed = np.isin(model.elements, list({*learnt} - lone.keys()))
    if (known.all() and not refit) or not (gaps := _telling_gaps(model, data, guessed)):
        return
    shifts = _shifts(gaps, known, refit) + (model.element_energies - before).cpu().numpy()
    moved = known & (abs(shifts) > OTHER_ZERO)
    for symbol in [*compress(model.elements, moved), *lone_elements(data.frames)]:
        lone.pop(symbol, None)  # it is on the old scale, or the data has its own
    shifts[np.isin(model.elements, list(lone))] = 0
    model.element_energies = before + torch.from_numpy(shifts).to(before)
    if parent:
        parent.element_energies = model.element_energies[: len(parent.elements)].clone()
        pinned = np.flatnonzero(np.isin(model.elements, list(given.energies if given else ())))
        fixed = [*(types for types, _ in gaps), *pinned[:, None]]
        counts = np.array([np.bincount(types, minlength=len(known)) for types in fixed])
        _announce(model, counts, moved := known & (abs(shifts) > KNOWN_ERROR), known)
        zeros, head = parent.origin["zeros"], parent.chosen_head
        # Where no zero has moved, the parent's formulas are on this data's scale too.
        kept = [x for x in zeros.get(head, ()) if not moved.any() and x.keys() <= {*model.elements}]
        old = [[formula.get(symbol, 0) for symbol in model.elements] for formula in kept]
        if moved.any() or zeros.get(head):
            zeros[head] = _spanning(np.array([*counts, *old]), model.elements)
