"""The loss, with its derivative written out: autograd's took a tenth of a small training step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.data import Batch
from minidp.data.dataset import Array, Label
from minidp.potential import Output


def labelled_outputs(output: Output, batch: Batch) -> dict[str, Tensor]:
    """The predictions, one row for each frame or atom that has the label."""
    return {
        name: label.own(predicted)
        for name, label in batch.labels.items()
        if (predicted := getattr(output, label.target.output)) is not None
    }


def summed_loss(errors: Array, label: Label, kind: str, weight: float = 1.0) -> tuple[Array, Array]:
    """One label's loss, summed over its rows, and its derivative by the predictions."""
    flat = errors.reshape(len(errors), -1)
    divisor = 1 if label.divisor is None else label.divisor.reshape(-1)
    weights = weight if label.weights is None else weight * label.weights
    squares, corner = (flat * flat).sum(1), label.target.rounding
    if kind == "length":
        lengths = (squares + corner**2) ** 0.5
        rows, slopes = lengths - corner, 1 / lengths
    else:  # of whole energies and virials, over the number of atoms
        scale = divisor**2 / flat.shape[1] / (1 if label.atoms is None else label.atoms)
        rows, slopes = scale * squares, 2 * scale
    derivative = (flat.T * (slopes * weights / divisor)).T
    return (rows * weights).sum(), derivative.reshape(errors.shape)


class _Known(torch.autograd.Function):
    """A number whose derivatives by `inputs` are known."""

    @staticmethod
    def forward(ctx: Any, value: Array, derivatives: list[Array], *inputs: Tensor) -> Tensor:
        ctx.derivatives = [torch.as_tensor(x, device=inputs[0].device) for x in derivatives]
        return torch.as_tensor(value, device=inputs[0].device)

    @staticmethod
    def backward(ctx: Any, by_value: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(by_value * x for x in ctx.derivatives)


@np.errstate(all="ignore")  # the trainer reports a loss that is not finite
def batch_loss(
    output: Output, batch: Batch, kind: str, weights: Mapping[str, float], rows: Mapping[str, int]
) -> Tensor:
    """`rows` counts each label over all ranks, so that their losses add up to the step's.

    The batch must hold at least one label that counts.
    """
    total, derivatives, inputs = 0, [], []
    for name, own in labelled_outputs(output, batch).items():
        if name in weights:
            label, weight = batch.labels[name], weights[name] / rows[name]
            loss, derivative = summed_loss(label.errors(own), label, kind, weight)
            total += loss
            derivatives.append(derivative)
            inputs.append(own)
    return _Known.apply(total, derivatives, *inputs)
