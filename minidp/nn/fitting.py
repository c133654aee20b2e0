"""A read-out: from an atom's last features to one number, such as its energy."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.nn.activation import Activation
from minidp.nn.linear import Linear, scale_vector


class FittingLayer(nn.Module):
    """φ(L(x)); where the width stays or doubles, that × gate + x."""

    def __init__(self, inputs: int, outputs: int, gated: bool, phi: Activation) -> None:
        super().__init__()
        self.linear, self.phi = Linear([inputs], outputs), phi
        self.copies = {inputs: 1, 2 * inputs: 2}.get(outputs, 0)
        self.gate = scale_vector(outputs, 0.1) if gated and self.copies else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.phi(self.linear(x))
        if self.gate is not None:
            y = y * self.gate
        return y + torch.cat([x] * self.copies, 1) if self.copies else y


class FittingNet(nn.Module):
    parameter_mean: Tensor
    parameter_scale: Tensor
    head: Tensor  # constant inputs

    def __init__(self, model: Architecture, first: bool = True) -> None:
        """The `first` makes the conditions for all of a model's read-outs."""
        super().__init__()
        phi = Activation.named(model.fitting_activation)
        widths = [model.node_dim + model.condition_dim, *model.fitting_dims]
        layers = (FittingLayer(a, b, model.fitting_gates, phi) for a, b in pairwise(widths))
        self.hidden = nn.Sequential(*layers)
        self.output = Linear([widths[-1]], 1)
        if model.condition_dim and first:
            self.register_buffer("parameter_mean", torch.zeros(model.frame_parameters))
            self.register_buffer("parameter_scale", torch.ones(model.frame_parameters))
            self.register_buffer("head", torch.zeros(model.condition_dim - model.frame_parameters))

    def conditions(self, parameters: Tensor) -> Tensor:
        """What the net reads beside an atom's features, from each frame's parameters."""
        scaled = (parameters - self.parameter_mean) * self.parameter_scale
        return torch.cat([scaled, self.head.expand(len(scaled), -1)], 1).to(self.head.dtype)

    def forward(self, nodes: Tensor, conditions: Tensor | None) -> Tensor:
        x = nodes if conditions is None else torch.cat([nodes, conditions], 1)
        return self.output(self.hidden(x))[:, 0]
