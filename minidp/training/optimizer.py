"""One update of the weights: clipping, the optimisers, and the moving average."""

from collections.abc import Mapping

import torch
from torch import Tensor

from minidp.config import TrainingConfig
from minidp.nn import Network
from minidp.training.muon import Muon

_BETAS = (0.9, 0.99)


class Optimizer:
    def __init__(self, network: Network, config: TrainingConfig) -> None:
        self.config = config
        self.weights: dict[str, Tensor] = dict(network.named_parameters())
        self.average = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self.table = network.type_embedding.table
        hidden, others = [], []
        for name, weight in self.weights.items():
            if weight.dim() == 2 and name.startswith(("layers.", "fitting.hidden.")):
                hidden.append(weight)
            elif weight is not self.table:
                others.append(weight)

        groups = [{"params": others, "weight_decay": 0.0}]
        # Only the rows of the batch's elements move, so an absent element keeps its row.
        self.parts: list[torch.optim.Optimizer] = [torch.optim.SparseAdam([self.table], betas=_BETAS)]
        if config.optimizer == "muon":
            self.parts.append(Muon(hidden, config.weight_decay))
        else:
            groups.append({"params": hidden, "weight_decay": config.weight_decay})
        self.parts.append(torch.optim.AdamW(groups, betas=_BETAS, fused=True))

    @torch.no_grad()
    def step(self, loss: Tensor, rate: float, steps_done: int) -> bool:
        """Returns False, with nothing changed, if the gradient is not finite."""
        weights = list(self.weights.values())
        gradients = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
        values = []
        for weight, gradient in zip(weights, gradients, strict=True):
            if weight is self.table:
                gradient = gradient.coalesce() if gradient.is_sparse else gradient.to_sparse(1)
                weight.grad = gradient
                values.append(gradient.values())
            else:
                weight.grad = gradient.contiguous()
                values.append(weight.grad)
        norm = float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(values))))
        if not norm < torch.inf:
            return False
        if self.config.clip_norm and norm > self.config.clip_norm:
            torch._foreach_mul_(values, self.config.clip_norm / norm)

        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate
            part.step()
        # A short memory at first, or the random start would linger in a short run's average.
        decay = min(self.config.average_decay, steps_done / (steps_done + 10))
        torch._foreach_lerp_(list(self.average.values()), weights, 1 - decay)
        return True

    def state(self) -> dict[str, Tensor]:
        """Everything by the weights' names, so that a checkpoint does not depend on their order."""
        state = {f"average/{name}": tensor for name, tensor in self.average.items()}
        for part in self.parts:
            for name, weight in self.weights.items():
                for key, value in part.state.get(weight, {}).items():
                    state[f"optimizer/{name}/{key}"] = torch.as_tensor(value)
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        owners = {w: part for part in self.parts for g in part.param_groups for w in g["params"]}
        for name, tensor in self.average.items():
            tensor.copy_(state[f"average/{name}"])
        for path, tensor in state.items():
            if path.startswith("optimizer/"):
                _, name, key = path.split("/")
                weight = self.weights[name]
                counter = weight is self.table and key == "step"  # SparseAdam's is a plain number
                owners[weight].state[weight][key] = int(tensor) if counter else tensor.to(weight.device)
