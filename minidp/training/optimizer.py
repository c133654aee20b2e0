"""One update of the weights: clipping, Muon and Adam, and the moving average.

All weights live in one flat tensor, and so does each kind of state. On a small batch, torch.optim's
work for each tensor took a third as long as the kernels, and importing it takes over a second.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from minidp.config import TrainingConfig
from minidp.nn import Network
from minidp.training.muon import orthogonalize

ADAM_BETAS = (0.9, 0.99)
ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.97


def _adam(weight: Tensor, first: Tensor, second: Tensor, g: Tensor, rate: float, step: int) -> None:
    first.lerp_(g, 1 - ADAM_BETAS[0])
    second.lerp_(g.square(), 1 - ADAM_BETAS[1])
    spread = (second / (1 - ADAM_BETAS[1] ** step)).sqrt_().add_(ADAM_EPSILON)
    weight.addcdiv_(first, spread, value=-rate / (1 - ADAM_BETAS[0] ** step))


def _is_hidden_matrix(name: str, weight: Tensor) -> bool:
    return weight.dim() == 2 and name.startswith(("layers.", "fitting.hidden."))


class Optimizer:
    def __init__(self, network: Network, config: TrainingConfig) -> None:
        self.config = config
        table, named = network.type_embedding.table, dict(network.named_parameters())
        # In the flat tensors: the hidden matrices, the other weights, and last the element table.
        order = sorted(named, key=lambda n: (named[n] is table, not _is_hidden_matrix(n, named[n])))
        self.weights: dict[str, Tensor] = {name: named[name] for name in order}
        self.flat = torch.cat([weight.detach().flatten() for weight in self.weights.values()])
        for name, view in self._views(self.flat).items():
            self.weights[name].data = view
        self.first, self.second, self.gradient = (torch.zeros_like(self.flat) for _ in range(3))
        self.flat_average = self.flat.clone()

        hidden = [name for name in order if _is_hidden_matrix(name, named[name])]
        self.hidden_end = sum(named[name].numel() for name in hidden)
        self.table_start = self.flat.numel() - table.numel()
        self.hidden = [named[name].data for name in hidden]
        self.dense_gradients = list(self._views(self.gradient).values())[:-1]
        self.table_state = [self._views(x)[order[-1]] for x in (self.flat, self.first, self.second)]

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([weight.numel() for weight in self.weights.values()])
        return {n: p.view(w.shape) for (n, w), p in zip(self.weights.items(), parts, strict=True)}

    @property
    def average(self) -> dict[str, Tensor]:
        return self._views(self.flat_average)

    @torch.no_grad()
    def step(self, loss: Tensor, rate: float, steps_done: int) -> bool:
        """Returns False, with nothing changed, if the gradient is not finite."""
        config, step = self.config, steps_done + 1
        *dense, table = torch.autograd.grad(
            loss, list(self.weights.values()), materialize_grads=True
        )
        torch._foreach_copy_(self.dense_gradients, dense)
        # Only the rows of the batch's elements move, so an absent element keeps its row.
        if table.is_sparse:
            table = table.coalesce()
            rows, values = table.indices()[0], table.values()
        else:
            rows = table.any(1).nonzero()[:, 0]
            values = table[rows]

        norm = math.hypot(self.gradient.norm().item(), values.norm().item())
        if not math.isfinite(norm):
            return False
        if config.clip_norm and norm > config.clip_norm:
            self.gradient *= config.clip_norm / norm
            values = values * (config.clip_norm / norm)

        self.flat[: self.hidden_end] *= 1 - rate * config.weight_decay
        if config.optimizer == "muon":
            self._muon(rate)
        span = slice(self.hidden_end if config.optimizer == "muon" else 0, self.table_start)
        _adam(self.flat[span], self.first[span], self.second[span], self.gradient[span], rate, step)
        weight, first, second = (state[rows] for state in self.table_state)
        _adam(weight, first, second, values, rate, step)
        for state, part in zip(self.table_state, (weight, first, second), strict=True):
            state.index_copy_(0, rows, part)

        # A short memory at first, or the random start would linger in a short run's average.
        decay = min(config.average_decay, steps_done / (steps_done + 10))
        self.flat_average.lerp_(self.flat, 1 - decay)
        return True

    def _muon(self, rate: float) -> None:
        gradient, momentum = self.gradient[: self.hidden_end], self.first[: self.hidden_end]
        momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
        gradient.lerp_(momentum, MUON_MOMENTUM)  # Nesterov's look ahead
        updates = orthogonalize(self.dense_gradients[: len(self.hidden)])
        for weight, update in zip(self.hidden, updates, strict=True):
            # Scaled to the size of Adam's steps, so that one learning rate serves both.
            weight.add_(update, alpha=-rate * 0.2 * max(weight.shape) ** 0.5)

    def state(self) -> dict[str, Tensor]:
        """Views by the weights' names, so that a checkpoint does not depend on their order."""
        kinds = {"average": self.flat_average, "first": self.first, "second": self.second}
        return {
            f"{kind}/{name}": view
            for kind, flat in kinds.items()
            for name, view in self._views(flat).items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, view in self.state().items():
            view.copy_(state[name].view_as(view))
