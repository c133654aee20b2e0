"""The loss: weighted mean lengths of the energy, force and stress errors."""

import torch
from torch import Tensor

from minidp.config import TrainingConfig
from minidp.data import Batch
from minidp.potential import Output

STRESS_WEIGHT = 3.0
_ROUNDING = 1e-4  # of the corner at zero error, where a length has no gradient


def label_errors(output: Output, batch: Batch) -> dict[str, Tensor]:
    """Prediction minus label, one row for each frame or atom that has the label."""
    predicted = {"energy": output.energy, "forces": output.forces, "stress": output.strain_gradient}
    return {name: label.errors(predicted[name]) for name, label in batch.labels.items()}


def lengths(errors: Tensor) -> Tensor:
    return torch.sqrt(errors.reshape(errors.shape[0], -1).square().sum(1) + _ROUNDING**2)


def loss_weights(config: TrainingConfig, share: float = 1.0) -> dict[str, float]:
    """The labels that count, with their weights when this share of the run is done."""
    stress = STRESS_WEIGHT if config.stress_weight is None else config.stress_weight
    weights = {"energy": config.energy_weight, "forces": config.forces_weight, "stress": stress}
    weights = {name: weight for name, weight in weights.items() if weight}
    # While the steps are large, the energy error is mostly a wandering offset, and its gradient
    # is noise that slows the learning of forces.
    if "energy" in weights and "forces" in weights:
        weights["energy"] *= share**2
    return weights


def batch_loss(output: Output, batch: Batch, weights: dict[str, float]) -> Tensor:
    """The batch must hold at least one label that counts."""
    errors = label_errors(output, batch)
    terms = [weights[name] * lengths(errors[name]).mean() for name in errors if name in weights]
    return sum(terms[1:], terms[0])
