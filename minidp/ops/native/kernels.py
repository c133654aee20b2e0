"""The kernels as an operation on tensors, with the training pass as its backward pass."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.config import Architecture
from minidp.graph import Graph
from minidp.memory import available_bytes, require_memory
from minidp.ops.native import binding
from minidp.ops.native.binding import array
from minidp.ops.native.library import load_library

# Above this many bytes of angle features, keep only every fourth layer's and rebuild the rest.
# The results are the same, bit for bit.
LEAN_ABOVE = 256 << 20
LEAN_STRIDE = 4
# Up to this many bytes (twice that in training), keep the forward sweep's products for the backward
# sweep instead of computing them again. That changes no bit either.
KEEP_BELOW = 384 << 20


class _Weights:
    """One state of the weights. The workspace remembers which state it has packed."""

    def __init__(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> None:
        self.tensors = [tensor.contiguous() for tensor in tensors]
        self.arrays = binding.weight_arrays(self.tensors, dtype)


class NativeKernels:
    """Runs one architecture, and keeps its workspace from call to call."""

    def __init__(self, model: Architecture) -> None:
        self.instruction_set, self._library = load_library(model.precision)
        self._architecture, self._dtype = model, getattr(torch, model.precision)
        self._fitting_dims = torch.tensor(model.fitting_dims, dtype=torch.int64, device="cpu")
        self._model = binding.describe_model(model, self._fitting_dims)
        self._order = list(binding.weight_order(model))
        self._lock = threading.Lock()  # ctypes lets other Python threads run during a call
        self._keep_below = min(KEEP_BELOW, available_bytes() // 8)
        self._workspace = np.empty(0, np.uint8)
        self._packed: _Weights | None = None
        self._frozen: tuple[list[Any], _Weights] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeKernels, (self._architecture,)

    def frozen(
        self,
        graph: Graph,
        nodes: Tensor,
        weights: Callable[[], Mapping[str, Tensor]],
        revision: Iterable[Any],
        descriptors: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Energies and gradient. `weights` is read only when `revision` has changed."""
        revision = list(revision)
        if self._frozen is None or self._frozen[0] != revision:
            self._frozen = revision, _Weights(self._ordered(weights()), self._dtype)
        wanted = {} if descriptors is None else {"descriptors": array(descriptors, self._dtype)}
        return self.force_pass(graph, nodes, self._frozen[1], **wanted)

    def differentiable(
        self, graph: Graph, nodes: Tensor, weights: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The same, differentiable once by `nodes` and `weights`."""
        self._frozen = None  # the optimiser changes weights without counting a revision
        return _Passes.apply(self, graph, nodes, *self._ordered(weights))

    def _ordered(self, weights: Mapping[str, Tensor]) -> list[Tensor]:
        return [weights[name] for name in self._order if name in weights]

    def force_pass(
        self, graph: Graph, nodes: Tensor, weights: _Weights, **outputs: Any
    ) -> tuple[Tensor, Tensor]:
        energies = nodes.new_empty(graph.atom_count, dtype=torch.float64)
        gradient = nodes.new_empty((graph.edge_count, 3), dtype=torch.float64)
        function = self._library.minidp_force_pass
        self._run(function, graph, nodes, weights, energies, gradient, **outputs)
        return energies, gradient

    def training_pass(
        self, graph: Graph, nodes: Tensor, weights: _Weights, energies: Tensor, gradient: Tensor
    ) -> list[Tensor]:
        """From a loss's gradients by the force pass's outputs, to those by its inputs."""
        results = [tensor.new_empty(tensor.shape) for tensor in (nodes, *weights.tensors)]
        self._run(
            self._library.minidp_training_pass,
            *(graph, nodes, weights, energies.contiguous(), gradient.contiguous()),
            node_gradient=array(results[0], self._dtype),
            weight_gradients=binding.weight_arrays(results[1:], self._dtype),
        )
        return results

    def _run(
        self,
        function: Any,
        graph: Graph,
        nodes: Tensor,
        weights: _Weights,
        energies: Tensor,
        gradient: Tensor,
        **outputs: Any,
    ) -> None:
        indices = [
            t.contiguous() for t in (graph.edge_offsets, graph.close_counts, graph.neighbors)
        ]
        vectors, nodes = graph.vectors.contiguous(), nodes.contiguous()
        model = self._architecture
        conditions = None if graph.conditions is None else graph.conditions.to(self._dtype)
        angles, size = graph.angle_count, nodes.element_size()
        angle_bytes = angles * model.angle_dim * model.layers * size
        products = graph.edge_count * (model.node_dim + model.edge_dim) * model.layers
        products += angles * (model.edge_dim + model.angle_dim) * max(model.layers - 2, 0)
        call = binding.Call(
            ctypes.pointer(self._model),
            len(weights.arrays),
            weights.arrays,
            *(array(tensor, torch.int64) for tensor in indices),
            array(vectors, torch.float64),
            array(nodes, self._dtype),
            binding.Array() if conditions is None else array(conditions, self._dtype),
            array(energies, torch.float64),
            array(gradient, torch.float64),
            threads=torch.get_num_threads(),
            angle_stride=LEAN_STRIDE if angle_bytes > LEAN_ABOVE else 1,
            keep_products=products * size < self._keep_below,
            **outputs,
        )
        with self._lock:
            while True:
                call.workspace = binding.Array(self._workspace.ctypes.data, self._workspace.size, 1)
                call.weights_packed, self._packed = self._packed is weights, None
                status = function(ctypes.byref(call))
                if status != binding.WORKSPACE_TOO_SMALL:
                    break
                self._grow(call.workspace_needed, graph.atom_count)
            if status == binding.INVALID:
                raise ValueError(f"the native kernels refused their input: {call.error.decode()}")
            self._packed = weights

    def _grow(self, size: int, atoms: int) -> None:
        self._workspace = np.empty(0, np.uint8)
        require_memory(size * 1.05, f"The model on {atoms} atoms")
        # Spare room costs nothing until it is touched, and saves regrowing as atoms move.
        # NumPy asks the system for huge pages, which torch does not.
        self._workspace = np.empty(size + min(size // 4, 64 << 20) + size // 32, np.uint8)


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernels: NativeKernels, graph: Graph, nodes: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.kernels, ctx.graph, ctx.weights = kernels, graph, _Weights(weights, kernels._dtype)
        ctx.save_for_backward(nodes, *weights)  # so that autograd notices a change in between
        return kernels.force_pass(graph, nodes, ctx.weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, energies: Tensor, gradient: Tensor) -> tuple[Tensor | None, ...]:
        nodes = ctx.saved_tensors[0]
        results = ctx.kernels.training_pass(ctx.graph, nodes, ctx.weights, energies, gradient)
        return None, None, *results
