"""Errors over a whole data set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from ase import units

from minidp.config.schema import LabelKeys
from minidp.data import Dataset, read_frames, require_label
from minidp.data.frame import LABELS
from minidp.errors import InputError
from minidp.files import PathLike
from minidp.potential import Potential, load, voigt
from minidp.training.loss import label_errors, lengths

# For people: the unit, and its size in ASE's.
UNITS = {"energy": ("meV/atom", 1e-3), "forces": ("meV/Å", 1e-3), "stress": ("GPa", units.GPa)}

Metrics = dict[str, float | None]


@dataclass
class _Totals:
    rows: int = 0
    length: float = 0.0
    components: int = 0
    absolute: float = 0.0
    squared: float = 0.0


@dataclass
class Errors:
    """Sums over all batches, so that the result does not depend on the batching."""

    frames: int
    totals: dict[str, _Totals] = field(default_factory=dict)

    def metrics(self) -> Metrics:
        result: Metrics = {"frames": self.frames}
        for name in LABELS:
            total = self.totals.get(name)
            result[f"{name}_mae"] = total.absolute / total.components if total else None
            result[f"{name}_rmse"] = (total.squared / total.components) ** 0.5 if total else None
        return result

    def loss(self, weights: Mapping[str, float]) -> float:
        return sum(weights.get(name, 0) * t.length / t.rows for name, t in self.totals.items())


def measure(potential: Potential, data: Dataset) -> Errors:
    result = Errors(len(data))
    for batch in data.in_order(potential):
        for name, errors in label_errors(potential.evaluate(batch.graph), batch).items():
            components = errors.cpu().numpy()
            components = voigt(components) if name == "stress" else components
            if not np.isfinite(components).all():
                raise InputError(
                    f"the predicted {name} is not finite on one of: {batch.names}. "
                    "Check these frames; in training, lower training.learning_rate."
                )
            total = result.totals.setdefault(name, _Totals())
            total.rows += len(errors)
            total.length += float(lengths(errors).sum())
            total.components += components.size
            total.absolute += float(np.abs(components).sum())
            total.squared += float(np.square(components).sum())
    return result


def summary(metrics: Mapping[str, float | None], kind: str = "rmse") -> str:
    return "  ".join(
        f"{name} {value / size:.4g} {unit}"
        for name, (unit, size) in UNITS.items()
        if (value := metrics[f"{name}_{kind}"]) is not None
    )


def test(
    model: PathLike | Potential,
    data: PathLike | Sequence[PathLike],
    *,
    energy_key: str | None = None,
    forces_key: str | None = None,
    stress_key: str | None = None,
) -> Metrics:
    """`frames`, and the MAE and RMSE of each label in ASE's units; None for an absent label."""
    potential = model if isinstance(model, Potential) else load(model)
    keys = LabelKeys(energy_key=energy_key, forces_key=forces_key, stress_key=stress_key)
    frames = read_frames([data] if isinstance(data, str | os.PathLike) else data, keys)
    if not frames:
        raise InputError("no data was given. Name at least one file or folder.")
    if not any(frame.keys_used for frame in frames):
        require_label(frames, "energy", "Name the labels with --energy-key and --forces-key.")
    return measure(potential, Dataset(frames, potential.architecture, cache=False)).metrics()


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it where it is imported
