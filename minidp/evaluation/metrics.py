"""A model's errors: on a batch, and summed over a data set."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ase.stress import full_3x3_to_voigt_6_stress as voigt
from torch import Tensor

from minidp.core.errors import DivergenceError
from minidp.core.memory import explained_memory_errors
from minidp.core.targets import TARGETS
from minidp.data import Batch, Dataset
from minidp.data.frame import names
from minidp.evaluation.loss import labelled_outputs, summed_loss
from minidp.potential import Output, Potential


def evaluate_batch(
    potential: Potential, batch: Batch, training: bool = False, table_noise: Tensor | None = None
) -> Output:
    """At the batch's head, with dipoles only where there are labels for them."""
    potential = potential.with_head(batch.head)
    output = potential.evaluate(batch.graph, training, table_noise=table_noise)
    if "dipole" not in batch.labels or not potential.has_dipoles:
        return output
    structures = [frame.structure for frame in batch.frames]
    return replace(output, dipole=potential.dipoles(batch.graph, structures, training, table_noise))


def require_learnt(potential: Potential, batch: Batch) -> None:
    potential = potential.with_head(batch.head)
    potential.require_learnt(batch.graph, [frame.structure for frame in batch.frames])
    for frame in batch.frames:
        if "dipole" in frame.labels and potential.has_dipoles:
            potential.require_learnt_dipole(frame.structure)


Metrics = dict[str, Any]
Observer = Callable[[Batch, dict[str, np.ndarray]], None]


class Errors:
    """Sums over all batches, so that the result does not depend on the batching."""

    def __init__(self) -> None:
        self.frames = 0
        # For each label: components, their absolute values, their squares; rows, their loss.
        self.sums = {name: np.zeros(5) for name in TARGETS}
        self.heads: dict[str, Errors] = {}  # where the model has several

    def add(self, name: str, errors: np.ndarray, loss: float = 0.0) -> None:
        absolute, squared = np.abs(errors).sum(), np.square(errors).sum()
        self.sums[name] += errors.size, absolute, squared, len(errors), loss

    @property
    def labels(self) -> list[str]:
        return [name for name, (count, *_) in self.sums.items() if count]

    def metrics(self) -> Metrics:
        result: Metrics = {"frames": self.frames}
        for name, (count, absolute, squared, _, _) in self.sums.items():
            if count or not TARGETS[name].extra:
                result[f"{name}_mae"] = float(absolute / count) if count else None
                result[f"{name}_rmse"] = float(squared / count) ** 0.5 if count else None
        if self.heads:
            result["heads"] = {head: errors.metrics() for head, errors in self.heads.items()}
        return result

    def loss(self, weights: Mapping[str, float]) -> float:
        terms = [(name, loss / rows) for name, (*_, rows, loss) in self.sums.items() if rows]
        return float(sum(weights.get(name, 0) * mean for name, mean in terms))


@explained_memory_errors("Measuring the errors")
def measure(
    potential: Potential,
    data: Dataset,
    loss: str = "length",
    part: int = 0,
    parts: int = 1,
    observer: Observer | None = None,
) -> Errors:
    """On all the frames, or on one of several parts of them."""
    result, heads = Errors(), {head: Errors() for head in data.frames.heads}
    for head, own in data.frames.heads.items():
        heads[head].frames = len(own)
    for batch in data.in_order(potential, part, parts):
        require_learnt(potential, batch)
        found = {}
        for name, predicted in labelled_outputs(evaluate_batch(potential, batch), batch).items():
            errors = batch.labels[name].errors(predicted)
            components = torch.as_tensor(errors, device="cpu").numpy()
            found[name] = voigt(components) if TARGETS[name].rank == 2 else components
            if not np.isfinite(components).all():
                raise DivergenceError(
                    f"the predicted {name} is not finite on one of: {names(batch.frames)}. "
                    "Check these frames; in training, lower training.learning_rate."
                )
            summed = float(summed_loss(errors, batch.labels[name], loss)[0])
            for sums in (result, heads[batch.head]):
                sums.add(name, found[name], summed)
        if observer:
            observer(batch, found)
    result.frames = len(data)
    if len(potential.heads) > 1:
        result.heads = {head: errors for head, errors in heads.items() if head}
    return result


def shown(error: float | None, name: str) -> str:
    """A label's error, in the unit that `with_unit` names."""
    return "-" if error is None else f"{error / TARGETS[name].shown[1]:.4g}"


def with_unit(name: str, measure: str = "") -> str:
    return f"{name}{measure} ({TARGETS[name].shown[0]})"


def summary(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(
        f"{name} {shown(value, name)} {target.shown[0]}"
        for name, target in TARGETS.items()
        if (value := metrics.get(f"{name}_rmse")) is not None
    )
