"""The loss: weighted means over each target's errors."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from minidp.data import Batch
from minidp.data.dataset import Label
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


def label_errors(output: Output, batch: Batch) -> dict[str, Tensor]:
    """Prediction minus label, one row for each frame or atom that has the label."""
    return {
        name: label.errors(predicted)
        for name, label in batch.labels.items()
        if (predicted := getattr(output, label.target.output)) is not None
    }


def summed_loss(errors: Tensor, label: Label, kind: str) -> Tensor:
    """One label's loss, summed over its rows."""
    if kind == "length":
        corner = label.target.rounding
        rows = torch.sqrt(errors.reshape(len(errors), -1).square().sum(1) + corner**2) - corner
    else:  # of whole energies and virials, over the number of atoms
        errors = errors if label.divisor is None else errors * label.divisor
        rows = errors.reshape(len(errors), -1).square().mean(1)
        rows = rows if label.atoms is None else rows / label.atoms
    return rows.sum() if label.weights is None else rows @ label.weights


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
