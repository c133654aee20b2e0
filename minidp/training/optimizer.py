"""One update of the weights: clipping, Muon and Adam, and the moving average.

All weights live in one flat tensor, and so does each kind of state. On a small batch, torch.optim's
work for each tensor took a third as long as the kernels, and importing it takes over a second.
Where the native kernels run, `cpp/muon/muon.cpp` does the same in one call.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from minidp.config import TrainingConfig
from minidp.core.errors import InputError
from minidp.models.network import Network
from minidp.native.binding import Update
from minidp.native.library import call
from minidp.training.muon import ITERATIONS, QUINTIC, orthogonalize
from minidp.training.ranks import Ranks

ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.97
LEAST_SCALE = 0.2
_HIDDEN, _OTHER, _TABLE = range(3)  # their order in the flat tensors


def _kinds(network: Network[Any]) -> dict[Tensor, int]:
    kinds: dict[Tensor, int] = dict.fromkeys(network.parameters(), _OTHER)
    hidden = network.hidden_matrices()
    return (
        kinds
        | dict.fromkeys(hidden, _HIDDEN)
        | dict.fromkeys(network.type_embedding.tables(), _TABLE)
    )


def _unfrozen(network: Network[Any], freeze: list[str]) -> dict[str, Tensor]:
    named: dict[str, Tensor] = dict(network.named_parameters())
    frozen = set[str]()
    for part in freeze:
        if not (inside := {name for name in named if f"{name}.".startswith(f"{part}.")}):
            parts = (re.sub(r"\.\D.*", "", name) for name in named)  # with a layer's number
            raise InputError(
                f"training.freeze: the model has no part '{part}'. "
                f"Choose from {', '.join(dict.fromkeys(parts))}."
            )
        frozen |= inside
    if frozen == named.keys():
        raise InputError("training.freeze: nothing is left to learn. Remove a part from the list.")
    return {name: weight for name, weight in named.items() if name not in frozen}


def _stacks(flat: Tensor, shapes: list[torch.Size]) -> list[Tensor]:
    """Views of these shapes, with neighbouring stacks of like matrices joined into one."""
    joined: list[list[int]] = []
    for shape in map(list, shapes):
        if len(shape) == 3 and joined and joined[-1][1:] == shape[1:]:
            joined[-1][0] += shape[0]
        else:
            joined.append(shape)
    parts = flat.split([math.prod(shape) for shape in joined])
    return [part.view(shape) for part, shape in zip(parts, joined, strict=True)]


class Optimizer:
    def __init__(
        self, network: Network[Any], config: TrainingConfig, native: str | None = None
    ) -> None:
        """`native` is the instruction set of the kernels, where they are in use."""
        self.config, named = config, _unfrozen(network, config.freeze)
        self.decay, network.joined = config.weight_decay or 0.0, None
        kind_of = _kinds(network)
        kinds = {name: kind_of[weight] for name, weight in named.items()}
        self.weights = {name: named[name] for name in sorted(named, key=kinds.__getitem__)}
        self.flat = torch.cat([weight.detach().flatten() for weight in self.weights.values()])
        for name, view in self._views(self.flat).items():
            self.weights[name].data = view
        self.first, self.second, self.gradient = (torch.zeros_like(self.flat) for _ in range(3))
        self.flat_average = self.flat.clone()

        hidden = (w for name, w in self.weights.items() if kinds[name] == _HIDDEN)
        shapes = list(map(network.muon_shape, hidden))
        self.hidden_end = sum(shape.numel() for shape in shapes)
        self.hidden = _stacks(self.flat[: self.hidden_end], shapes)
        self.hidden_gradients = _stacks(self.gradient[: self.hidden_end], shapes)
        self.table_start = sum(w.numel() for name, w in named.items() if kinds[name] != _TABLE)
        self.scales = torch.ones_like(self.flat)  # of each weight's steps
        self.rest = self.flat.new_zeros(self.hidden_end)  # what hidden weights decay towards
        self.tethers: list[tuple[Tensor, Tensor]] = []  # Adam's weights, and the parent's
        self.hidden_scales = _stacks(self.scales[: self.hidden_end], shapes)
        self.states = self.flat, self.first, self.second, self.gradient, self.scales
        views = [self._views(state) for state in self.states]
        self.tables = [[v[name] for v in views] for name in named if kinds[name] == _TABLE]
        self.adam_start = self.hidden_end if config.optimizer == "muon" else 0

        self.leaves, self.gradients = list(self.weights.values()), list(views[3].values())
        self._library = f"muon_{native}_{network.model.precision}"
        self._update = self._describe(network.model.embedding_dim) if native else None
        body = [name for name in self.weights if kinds[name] != _TABLE]
        if native and (joined := network.join(body, self.flat[: self.table_start])) is not None:
            self.leaves[: len(body)] = [joined]
            self.gradients[: len(body)] = [self.gradient[: self.table_start]]

    def _describe(self, table_width: int) -> Update:
        stacks = [w.view(-1, *w.shape[-2:]) for w in self.hidden if self.adam_start]
        self._matrices = torch.tensor([(m.storage_offset(), *m.shape) for w in stacks for m in w])
        arrays = *self.states, self.rest, self.flat_average, self._matrices
        sizes = len(self._matrices), self.adam_start, self.table_start, table_width, len(self.flat)
        update = Update(*(x.data_ptr() for x in arrays), *sizes)
        update.momentum, update.iterations, update.quintic = MUON_MOMENTUM, ITERATIONS, QUINTIC
        (update.beta1, update.beta2), update.epsilon = self.config.adam_betas, ADAM_EPSILON
        return update

    def follow(self, parent: Network[Any]) -> None:
        """Scale the steps to a parent's tensors, whose sizes may differ a thousandfold. With
        replay, all but the tables decay towards the parent's: Adam's few can overfit alone."""
        old = {name: weight.detach() for name, weight in parent.named_parameters()}
        sizes = {name: weight.square().mean().sqrt() for name, weight in old.items()}
        usual = torch.stack(list(sizes.values())).median()
        for name, view in self._views(self.scales).items():
            view.fill_((sizes.get(name, usual) / usual).clamp(min=LEAST_SCALE))
        if self.config.replay:
            flat = torch.cat([old[name].flatten() for name in self.weights if name in old])
            self.rest.copy_(flat[: self.hidden_end])
            kinds = _kinds(parent)
            self.tethers = [
                (self.weights[name], weight.detach().to(self.flat))
                for name, weight in parent.named_parameters()
                if kinds[weight] == _OTHER and name in self.weights
            ]

    def _views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([weight.numel() for weight in self.weights.values()])
        return {n: p.view(w.shape) for (n, w), p in zip(self.weights.items(), parts, strict=True)}

    @property
    def average(self) -> dict[str, Tensor]:
        return self._views(self.flat_average)

    @torch.no_grad()
    def step(self, loss: Tensor | None, rate: float, steps_done: int, ranks: Ranks) -> Tensor:
        """The loss over all ranks and its gradient's norm, which stay on the device. If either is
        not finite, the weights are spoilt. A rank that had no frame gives no loss.
        """
        config, step = self.config, steps_done + 1
        if loss is None:
            self.gradient.zero_()
            loss = self.flat.new_zeros((), dtype=torch.float64)
        else:
            found = torch.autograd.grad(loss, self.leaves, materialize_grads=True)
            torch._foreach_copy_(
                self.gradients, [g.to_dense() if g.is_sparse else g for g in found]
            )
        norm = torch.linalg.vector_norm(ranks.add_up(self.gradient)).double()
        outcome = torch.stack([ranks.add_up(loss.detach()), norm])
        # A short memory at first, or the random start would linger in a short run's average.
        share = 1 - min(config.average_decay, steps_done / (steps_done + 10))
        for weight, rest in self.tethers:
            weight.lerp_(rest, min(1, rate * self.decay))
        if update := self._update:
            update.clip = min(1, (config.clip_norm or math.inf) / (float(norm) or 1))
            update.rate, update.step, update.average_share = rate, step, share
            update.muon_decay, update.threads = min(1, rate * self.decay), torch.get_num_threads()
            update.adam_decay = rate * self.decay * (config.optimizer == "adamw")
            call("update", update, library=self._library)
        else:
            self._update_in_torch(norm, rate, step)
            self.flat_average.lerp_(self.flat, share)
        # A change through `flat` does not count as theirs, and the kernels go by that count.
        torch.autograd.graph.increment_version(self.weights.values())
        return outcome

    def _update_in_torch(self, norm: Tensor, rate: float, step: int) -> None:
        if limit := self.config.clip_norm:
            self.gradient *= (torch.full_like(norm, limit) / norm).clamp_(max=1)
        if self.adam_start:
            self._muon(rate)
        self._adam([state[self.adam_start : self.table_start] for state in self.states], rate, step)
        for table in self.tables:  # only the batch's rows move, so an absent element keeps its own
            moves, before = table[3].any(1, keepdim=True), torch.stack(table[:3])
            self._adam(table, rate, step)
            for state, old in zip(table, before, strict=False):
                torch.where(moves, state, old, out=state)

    def _adam(self, states: list[Tensor], rate: float, step: int) -> None:
        (weight, first, second, gradient, scale), betas = states, self.config.adam_betas
        if self.config.optimizer == "adamw":
            weight *= 1 - rate * self.decay
        first.lerp_(gradient, 1 - betas[0])
        second.lerp_(gradient.square_(), 1 - betas[1])
        spread = torch.div(second, 1 - betas[1] ** step, out=gradient).sqrt_().add_(ADAM_EPSILON)
        weight.addcdiv_(first, spread.div_(scale), value=-rate / (1 - betas[0] ** step))

    def _muon(self, rate: float) -> None:
        gradient, momentum = self.gradient[: self.hidden_end], self.first[: self.hidden_end]
        self.flat[: self.hidden_end].lerp_(self.rest, min(1, rate * self.decay))
        momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
        gradient.lerp_(momentum, MUON_MOMENTUM)  # Nesterov's look ahead
        updates = orthogonalize(self.hidden_gradients)
        for weight, update, scale in zip(self.hidden, updates, self.hidden_scales, strict=True):
            # Scaled to the size of Adam's steps, so that one learning rate serves both.
            weight.addcmul_(update, scale, value=-rate * 0.2 * max(weight.shape[-2:]) ** 0.5)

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
