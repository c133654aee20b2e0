"""The kernels as an operation on tensors, with the training pass as its backward pass."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from minidp.core.errors import InputError
from minidp.core.memory import available_bytes, require_memory
from minidp.graph import Graph
from minidp.native import binding
from minidp.native.binding import array
from minidp.native.library import call, chosen_instruction_set, open_library

# Up to this many bytes (twice that in training) go to keeping the forward sweep's results for the
# backward sweep, instead of computing them again. That changes no bit.
SPARE_BYTES = 384 << 20


@dataclass(frozen=True)
class Inputs:
    """What a pass reads beside the first node features and the weights."""

    graph: Graph
    conditions: Tensor | None


class Terms(NamedTuple):
    """What a model holds beside its network's weights."""

    energy_scale: float
    element_energies: Tensor
    repulsion: binding.RepulsionTables


def _doubles(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float64, device="cpu")


class _Weights:
    """One state of the weights. The workspace remembers which state it has packed."""

    def __init__(
        self, tensors: Sequence[Tensor], dtype: torch.dtype, before: "_Weights | None" = None
    ) -> None:
        self.tensors = [tensor.contiguous() for tensor in tensors]
        self.places: list[Any] = [(tensor.data_ptr(), tensor.shape) for tensor in self.tensors]
        # Describing them anew would take a tenth of a small step.
        known = before.arrays if before and before.places == self.places else None
        self.arrays: Any = known or binding.weight_arrays(self.tensors, dtype)

    def empty_like(self) -> tuple[list[Tensor], Any]:
        """For their gradients: views of one new tensor, and their arrays."""
        arrays = type(self.arrays).from_buffer_copy(self.arrays)
        addresses, rows, columns = np.frombuffer(arrays, np.int64).reshape(-1, 3).T
        ends = np.cumsum(sizes := rows * columns)
        flat = self.tensors[0].new_empty(int(ends[-1]))
        addresses[:] = flat.data_ptr() + (ends - sizes) * flat.element_size()
        return torch._utils._unflatten_dense_tensors(flat, self.tensors), arrays


class NativeKernels:
    """Runs one architecture, and keeps its workspace from call to call."""

    def __init__(
        self, family: str, precision: str, model: ctypes.Structure, fitting: binding.FittingSpec
    ) -> None:
        name = f"{family}_{chosen_instruction_set()}_{precision}"
        if not (library := open_library(name)):
            raise InputError(f"the native kernels {name} do not load. Reinstall minidp.")
        self._arguments = family, precision, model, fitting
        self._library, self._dtype = library, getattr(torch, precision)
        self._model, self._fitting = model, fitting
        self._lock = threading.Lock()  # ctypes lets other Python threads run during a call
        self._spare_bytes = min(SPARE_BYTES, available_bytes() // 8)
        self._workspace = np.empty(0, np.uint8)
        self._packed: _Weights | None = None
        self._frozen: tuple[list[Any], _Weights] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeKernels, self._arguments

    def predict(
        self,
        inputs: Inputs,
        nodes: Tensor,
        weights: Callable[[], Sequence[Tensor]],
        revision: Iterable[Any],
        terms: Terms,
        atom_stress: bool,
        descriptors: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        """A whole `Output`, in one call. `weights` is read only when `revision` has changed."""
        graph, revision = inputs.graph, list(revision)
        if self._frozen is None or self._frozen[0] != revision:
            self._frozen = revision, _Weights(weights(), self._dtype)
        atoms, frames = graph.atom_count, graph.frame_count
        energy, forces, strain = _doubles(frames), _doubles(atoms, 3), _doubles(frames, 3, 3)
        atom_strain = _doubles(atoms, 3, 3) if atom_stress else None
        force_pass = ctypes.cast(self._library.minidp_force_pass, ctypes.c_void_p)
        table = terms.element_energies.contiguous()
        whole = binding.Terms(force_pass, terms.energy_scale, table.data_ptr(), terms.repulsion)
        parts = graph.atom_offsets.contiguous(), energy, forces, strain, atom_strain
        wanted = {} if descriptors is None else {"descriptors": array(descriptors, self._dtype)}
        energies, gradient = _doubles(atoms), _doubles(graph.edge_count, 3)

        def whole_pass(given: Any) -> int:
            return call("graph", "predict", given, ctypes.byref(whole), frames, *parts)

        self._run(whole_pass, inputs, nodes, self._frozen[1], energies, gradient, **wanted)
        return energy, energies, forces, strain, atom_strain

    def differentiable(
        self, inputs: Inputs, nodes: Tensor, weights: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The network's energies and gradient, differentiable once by `nodes` and `weights`."""
        self._frozen = None  # the optimiser changes weights without counting a revision
        return _Passes.apply(self, inputs, nodes, *weights)

    def force_pass(self, inputs: Inputs, nodes: Tensor, weights: _Weights) -> tuple[Tensor, Tensor]:
        energies, gradient = _doubles(inputs.graph.atom_count), _doubles(inputs.graph.edge_count, 3)
        self._run(self._library.minidp_force_pass, inputs, nodes, weights, energies, gradient)
        return energies, gradient

    def training_pass(
        self, inputs: Inputs, nodes: Tensor, weights: _Weights, energies: Tensor, gradient: Tensor
    ) -> list[Tensor]:
        """From a loss's gradients by the force pass's outputs, to those by its inputs."""
        by_nodes, (by_weights, arrays) = nodes.new_empty(nodes.shape), weights.empty_like()
        self._run(
            self._library.minidp_training_pass,
            inputs,
            nodes,
            weights,
            energies.contiguous(),
            gradient.contiguous(),
            node_gradient=array(by_nodes, self._dtype),
            weight_gradients=arrays,
        )
        return [by_nodes, *by_weights]

    def _run(
        self,
        function: Any,
        inputs: Inputs,
        nodes: Tensor,
        weights: _Weights,
        energies: Tensor,
        gradient: Tensor,
        **arrays: Any,
    ) -> None:
        graph = inputs.graph
        offsets, neighbors = graph.edge_offsets.contiguous(), graph.neighbors.contiguous()
        types, vectors, nodes = (x.contiguous() for x in (graph.types, graph.vectors, nodes))
        if inputs.conditions is not None:
            arrays["conditions"] = array(inputs.conditions, self._dtype)
        given = binding.Call(
            model=ctypes.addressof(self._model),
            fitting=self._fitting,
            weight_count=len(weights.arrays),
            weights=weights.arrays,
            types=array(types, torch.int64),
            edge_offsets=array(offsets, torch.int64),
            neighbors=array(neighbors, torch.int64),
            vectors=array(vectors, torch.float64),
            nodes=array(nodes, self._dtype),
            energies=array(energies, torch.float64),
            gradient=array(gradient, torch.float64),
            threads=torch.get_num_threads(),
            spare_bytes=self._spare_bytes,
            **arrays,
        )
        with self._lock:
            while True:
                given.workspace = binding.Array(
                    self._workspace.ctypes.data, self._workspace.size, 1
                )
                given.weights_packed, self._packed = self._packed is weights, None
                status = function(ctypes.byref(given))
                if status != binding.WORKSPACE_TOO_SMALL:
                    break
                self._grow(given.workspace_needed, graph.atom_count)
            if status == binding.INVALID:
                raise ValueError(f"the native kernels refused their input: {given.error.decode()}")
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
        ctx: Any, kernels: NativeKernels, inputs: Inputs, nodes: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.kernels, ctx.inputs = kernels, inputs
        ctx.weights = _Weights(weights, kernels._dtype, kernels._packed)
        ctx.save_for_backward(nodes, *weights)  # so that autograd notices a change in between
        return kernels.force_pass(inputs, nodes, ctx.weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, energies: Tensor, gradient: Tensor) -> tuple[Tensor | None, ...]:
        nodes = ctx.saved_tensors[0]
        results = ctx.kernels.training_pass(ctx.inputs, nodes, ctx.weights, energies, gradient)
        return None, None, *results
