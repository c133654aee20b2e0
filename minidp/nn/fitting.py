"""From an atom's last features to its energy."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.nn.linear import Linear, scale_vector
from minidp.ops.activation import Activation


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
    head: Tensor

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        phi = Activation.named(model.fitting_activation)
        widths = [model.node_dim + model.condition_dim, *model.fitting_dims]
        self.hidden = nn.Sequential(
            *(
                FittingLayer(inputs, outputs, model.fitting_gates, phi)
                for inputs, outputs in pairwise(widths)
            )
        )
        self.output = Linear([widths[-1]], 1)
        if model.condition_dim:
            self.register_buffer("parameter_mean", torch.zeros(model.frame_parameters))
            self.register_buffer("parameter_scale", torch.ones(model.frame_parameters))
            self.register_buffer("head", torch.zeros(model.head_dim))

    def conditions(self, parameters: Tensor) -> Tensor:
        """What the net reads beside an atom's features, from each frame's parameters."""
        scaled = (parameters - self.parameter_mean.cpu()) * self.parameter_scale.cpu()
        return torch.cat([scaled, self.head.cpu().expand(len(scaled), -1)], 1)

    def forward(self, nodes: Tensor, conditions: Tensor | None) -> Tensor:
        x = nodes if conditions is None else torch.cat([nodes, conditions], 1)
        return self.output(self.hidden(x))[:, 0]
