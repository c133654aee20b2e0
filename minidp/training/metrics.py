"""Errors over a whole data set."""

from collections.abc import Callable, Mapping

import numpy as np

from minidp.data import Batch, Dataset
from minidp.data.frame import LABELS, UNITS, names
from minidp.errors import InputError
from minidp.potential import Potential, voigt
from minidp.training.loss import label_errors, summed_loss
from minidp.training.ranks import Ranks

Metrics = dict[str, float | None]
Observer = Callable[[Batch, dict[str, np.ndarray]], None]


class Errors:
    """Sums over all batches, so that the result does not depend on the batching."""

    def __init__(self) -> None:
        self.frames = 0
        # For each label: components, their absolute values, their squares; rows, their loss.
        self.sums = {name: np.zeros(5) for name in LABELS}

    def add(self, name: str, errors: np.ndarray, loss: float = 0.0) -> None:
        absolute, squared = np.abs(errors).sum(), np.square(errors).sum()
        self.sums[name] += errors.size, absolute, squared, len(errors), loss

    def metrics(self) -> Metrics:
        result: Metrics = {"frames": self.frames}
        for name, (count, absolute, squared, _, _) in self.sums.items():
            result[f"{name}_mae"] = float(absolute / count) if count else None
            result[f"{name}_rmse"] = float(squared / count) ** 0.5 if count else None
        return result

    def loss(self, weights: Mapping[str, float]) -> float:
        terms = [(name, loss / rows) for name, (*_, rows, loss) in self.sums.items() if rows]
        return float(sum(weights.get(name, 0) * mean for name, mean in terms))


def measure(
    potential: Potential,
    data: Dataset,
    loss: str = "length",
    ranks: Ranks | None = None,
    observer: Observer | None = None,
) -> Errors:
    """With `ranks`, each measures a part, and all get the whole result."""
    result, ranks = Errors(), ranks or Ranks(potential.ops.device)
    for batch in data.in_order(potential, ranks.rank, ranks.size):
        found = {}
        for name, errors in label_errors(potential.evaluate(batch.graph), batch).items():
            components = errors.cpu().numpy()
            found[name] = voigt(components) if name == "stress" else components
            if not np.isfinite(components).all():
                raise InputError(
                    f"the predicted {name} is not finite on one of: {names(batch.frames)}. "
                    "Check these frames; in training, lower training.learning_rate."
                )
            result.add(name, found[name], summed_loss(errors, batch.labels[name], loss).item())
        if observer:
            observer(batch, found)
    result.frames = len(data)
    result.sums = {name: np.array(ranks.sums(sums.tolist())) for name, sums in result.sums.items()}
    return result


def summary(metrics: Mapping[str, float | None]) -> str:
    return "  ".join(
        f"{name} {value / size:.4g} {unit}"
        for name, (unit, size) in UNITS.items()
        if (value := metrics[f"{name}_rmse"]) is not None
    )
