"""The loss: weighted means over the energy, force and stress errors."""

from collections.abc import Mapping

import torch
from torch import Tensor

from minidp.config import TrainingConfig
from minidp.data import Batch
from minidp.data.dataset import Label
from minidp.data.frame import LABELS
from minidp.potential import Output
from minidp.training.schedule import learning_rate

STRESS_WEIGHT = 3.0
# A length has a corner at zero error, rounded this much. One energy is a whole step's, so its
# corner is wider: frames that are already right should not push.
_ROUNDING, _ENERGY_ROUNDING = 1e-4, 3e-3


def label_errors(output: Output, batch: Batch) -> dict[str, Tensor]:
    """Prediction minus label, one row for each frame or atom that has the label."""
    predicted = {"energy": output.energy, "forces": output.forces, "stress": output.strain_gradient}
    return {name: label.errors(predicted[name]) for name, label in batch.labels.items()}


def summed_loss(errors: Tensor, label: Label, kind: str) -> Tensor:
    """One label's loss, summed over its rows."""
    if kind == "length":
        corner = _ENERGY_ROUNDING if errors.dim() == 1 else _ROUNDING
        rows = torch.sqrt(errors.reshape(len(errors), -1).square().sum(1) + corner**2) - corner
    else:  # of whole energies and virials, over the number of atoms
        errors = errors if label.divisor is None else errors * label.divisor
        rows = errors.reshape(len(errors), -1).square().mean(1)
        rows = rows if label.atoms is None else rows / label.atoms
    return rows.sum() if label.weights is None else rows @ label.weights


def loss_weights(config: TrainingConfig, share: float | None = None) -> dict[str, float]:
    """The labels that count, with their weights when this share of the run is done."""
    stress = STRESS_WEIGHT if config.stress_weight is None else config.stress_weight
    final = dict(zip(LABELS, (config.energy_weight, config.forces_weight, stress), strict=True))
    weights = {name: weight for name, weight in final.items() if weight}
    if share is None:
        return weights
    if config.start_weights:
        early = learning_rate(config, share) / config.learning_rate
        start = dict(zip(LABELS, config.start_weights, strict=True))
        return {name: weight + (start[name] - weight) * early for name, weight in weights.items()}
    # While the steps are large, the energy error is mostly a wandering offset, and its gradient
    # is noise that slows the learning of forces.
    if "energy" in weights and "forces" in weights:
        weights["energy"] *= share**2
    return weights


def batch_loss(
    output: Output, batch: Batch, kind: str, weights: Mapping[str, float], rows: Mapping[str, int]
) -> Tensor:
    """`rows` counts each label over all ranks, so that their losses add up to the step's.

    The batch must hold at least one label that counts.
    """
    terms = [
        summed_loss(errors, batch.labels[name], kind) * (weights[name] / rows[name])
        for name, errors in label_errors(output, batch).items()
        if name in weights
    ]
    return sum(terms[1:], terms[0])
