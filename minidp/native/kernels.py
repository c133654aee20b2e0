"""A model's whole prediction in C++, with the training pass as its backward pass."""

import ctypes
import json
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.core.errors import InputError
from minidp.core.memory import available_bytes, require_memory
from minidp.graph import Graph
from minidp.native import binding
from minidp.native.binding import Array
from minidp.native.library import call, chosen_instruction_set

# Up to this many bytes (twice that in training) go to keeping the forward sweep's results for the
# backward sweep, instead of computing them again. That changes no bit.
SPARE_BYTES = 384 << 20


@dataclass(frozen=True)
class Request:
    """What to evaluate, beside the tensors that a loss is differentiated by."""

    graph: Graph
    conditions: Tensor | None
    readout: str  # its name among the network's modules
    scale: float  # of that read-out
    atom_stress: bool
    descriptors: Tensor | None  # for the atoms' last features, if they are wanted


class _Weights:
    """One state of the weights. The workspace remembers which state it has packed."""

    def __init__(self, named: Mapping[str, Tensor], before: "_Weights | None") -> None:
        self.revision = _revision(named)
        self.tensors = [weight.contiguous() for weight in named.values()]
        self.places: list[int] = [tensor.data_ptr() for tensor in self.tensors]
        if before and before.places == self.places:  # describing them takes a tenth of a small step
            self.arrays: Any = before.arrays
            return
        self.arrays = (binding.NamedArray * len(named))()
        for entry, name, tensor in zip(self.arrays, named, self.tensors, strict=True):
            entry.name = name.encode()
            entry.array = Array.of(torch.atleast_2d(tensor), self.tensors[0].dtype)


def _revision(named: Mapping[str, Tensor]) -> list[tuple[int, int]]:
    """Changes whenever a weight does."""
    return [(weight.data_ptr(), weight._version) for weight in named.values()]


class NativeKernels:
    """Runs one architecture, and keeps its workspace from call to call."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self.dtype = settings, getattr(torch, settings["precision"])
        loaded = binding.Call()
        if call("load", loaded, json.dumps(settings).encode(), chosen_instruction_set().encode()):
            raise InputError(f"the {settings['family']} model: {loaded.error.decode()}")
        self._handle = loaded.kernels
        weakref.finalize(self, call, "unload", ctypes.c_void_p(self._handle)).atexit = False
        self._lock = threading.Lock()  # ctypes lets other Python threads run during a call
        self._spare_bytes = min(SPARE_BYTES, available_bytes() // 8)
        self._workspace = np.empty(0, np.uint8)
        self._packed: _Weights | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeKernels, (self._settings,)

    def evaluate(
        self,
        request: Request,
        nodes: Tensor,
        named: Mapping[str, Tensor],
        element_energies: Tensor | None,
        repulsion: binding.RepulsionTables,
    ) -> list[Tensor]:
        """The first fields of an `Output`. They can be differentiated once by the tensors."""
        weights = self._packed
        if not weights or weights.revision != _revision(named):
            weights = _Weights(named, weights)
        table = None if element_energies is None else element_energies.data_ptr()
        terms = binding.AddedTerms(table, repulsion)
        if torch.is_grad_enabled():
            inputs = nodes, element_energies, *named.values()
            return _Passes.apply(self, request, weights, terms, *inputs)
        return self.predict(request, weights, terms, nodes)

    def predict(
        self, request: Request, weights: _Weights, terms: binding.AddedTerms, nodes: Tensor
    ) -> list[Tensor]:
        graph = request.graph
        frames, atoms = graph.frame_count, graph.atom_count
        shapes = [frames, atoms, (atoms, 3), (frames, 3, 3), (graph.edge_count, 3), atoms]
        shapes += [(atoms, 3, 3)] * request.atom_stress
        results = [torch.from_numpy(np.zeros(shape)) for shape in shapes]
        given = self._call(request, weights, nodes, results[1], results[4])
        if request.descriptors is not None:
            given.descriptors = Array.of(request.descriptors, self.dtype)
        self._run("predict", given, weights, terms, graph, results)
        return results

    def learn(
        self,
        request: Request,
        weights: _Weights,
        terms: binding.AddedTerms,
        nodes: Tensor,
        by_results: list[Tensor],
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """From a loss's gradients by the results, to those by the first features, the atoms'
        energies and the weights."""
        by_energies, by_gradient = (torch.empty_like(by_results[index]) for index in (1, 4))
        by_nodes = torch.empty_like(nodes)
        by_weights = nodes.new_empty(sum(weight.numel() for weight in weights.tensors))
        given = self._call(request, weights, nodes, by_energies, by_gradient)
        given.node_gradient = Array.of(by_nodes, self.dtype)
        given.weight_gradients = Array.of(by_weights, self.dtype)
        self._run("learn", given, weights, terms, request.graph, by_results)
        each = torch._utils._unflatten_dense_tensors(by_weights, weights.tensors)
        return by_nodes, by_energies, each

    def _call(
        self, request: Request, weights: _Weights, nodes: Tensor, energies: Tensor, gradient: Tensor
    ) -> binding.Call:
        given = binding.Call.on(request.graph)
        given.kernels = self._handle
        given.weight_count, given.weights = len(weights.arrays), weights.arrays
        given.readout, given.scale = request.readout.encode(), request.scale
        given.nodes = Array.of(nodes, self.dtype)
        if request.conditions is not None:
            given.conditions = Array.of(request.conditions, self.dtype)
        given.energies = Array.of(energies, torch.float64)
        given.gradient = Array.of(gradient, torch.float64)
        given.threads, given.spare_bytes = torch.get_num_threads(), self._spare_bytes
        return given

    def _run(
        self,
        function: str,
        given: binding.Call,
        weights: _Weights,
        terms: binding.AddedTerms,
        graph: Graph,
        results: list[Tensor],
    ) -> None:
        places = (tensor.data_ptr() for tensor in (graph.atom_offsets, *results))
        batch = binding.Batch(graph.frame_count, *places)
        with self._lock:
            status = binding.WORKSPACE_TOO_SMALL
            while status == binding.WORKSPACE_TOO_SMALL:
                if given.workspace_needed:
                    self._grow(given.workspace_needed, graph.atom_count)
                given.workspace = Array(self._workspace.ctypes.data, self._workspace.size, 1)
                given.weights_packed, self._packed = self._packed is weights, None
                status = call(function, given, terms, batch)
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
    def forward(ctx: Any, kernels: NativeKernels, *arguments: Any) -> tuple[Tensor, ...]:
        request, weights, terms, nodes, ctx.element_energies, *parameters = arguments
        ctx.kernels, ctx.arguments = kernels, (request, weights, terms)
        ctx.save_for_backward(nodes, *parameters)  # so that autograd notices a change in between
        results = kernels.predict(request, weights, terms, nodes)
        ctx.mark_non_differentiable(*results[5:])
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *by_results: Tensor) -> tuple[Tensor | None, ...]:
        nodes, given = ctx.saved_tensors[0], [tensor.contiguous() for tensor in by_results]
        by_nodes, by_energies, by_weights = ctx.kernels.learn(*ctx.arguments, nodes, given)
        by_table = None
        if ctx.needs_input_grad[5]:
            types = ctx.arguments[0].graph.types
            by_table = types.bincount(by_energies, len(ctx.element_energies))
        return None, None, None, None, by_nodes, by_table, *by_weights
