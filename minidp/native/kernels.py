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
Revision = tuple[list[int], list[int]]  # the weights' addresses and versions: it changes if they do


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

    tensors: list[Tensor]
    places: list[int]
    arrays: Any

    def __init__(
        self, named: Mapping[str, Tensor], revision: Revision, before: "_Weights | None"
    ) -> None:
        self.revision = revision
        if before and before.places == revision[0]:  # describing them takes a tenth of a small step
            self.tensors, self.places, self.arrays = before.tensors, before.places, before.arrays
            return
        self.tensors = [weight.contiguous() for weight in named.values()]
        self.places = [tensor.data_ptr() for tensor in self.tensors]
        self.arrays = (binding.NamedArray * len(named))()
        for entry, name, tensor in zip(self.arrays, named, self.tensors, strict=True):
            entry.name = name.encode()
            entry.array = Array.of(torch.atleast_2d(tensor), self.tensors[0].dtype)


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
        element_energies: Tensor | None,
        named: Mapping[str, Tensor],
        repulsion: binding.RepulsionTables,
        joined: Tensor | None,
    ) -> list[Tensor]:
        """The first fields of an `Output`. They can be differentiated once by the tensors."""
        weights, leaves = self._packed, named.values()
        revision = [x.data_ptr() for x in leaves], [x._version for x in leaves]
        if not weights or weights.revision != revision:
            weights = _Weights(named, revision, weights)
        table = None if element_energies is None else element_energies.data_ptr()
        job = _Job(self, request, nodes, weights, binding.AddedTerms(table, repulsion))
        if torch.is_grad_enabled():
            inputs = leaves if joined is None else [joined]
            return _Passes.apply(job, nodes, element_energies, *inputs)
        return job.predict()

    def run(self, function: str, given: binding.Call, job: "_Job", batch: binding.Batch) -> None:
        given.kernels, given.spare_bytes = self._handle, self._spare_bytes
        with self._lock:
            status = binding.WORKSPACE_TOO_SMALL
            while status == binding.WORKSPACE_TOO_SMALL:
                if given.workspace_needed:
                    self._grow(given.workspace_needed, given.nodes.rows)
                given.workspace = Array(self._workspace.ctypes.data, self._workspace.size, 1)
                given.weights_packed, self._packed = self._packed is job.weights, None
                status = call(function, given, job.terms, batch)
            if status == binding.INVALID:
                raise ValueError(f"the native kernels refused their input: {given.error.decode()}")
            self._packed = job.weights

    def _grow(self, size: int, atoms: int) -> None:
        self._workspace = np.empty(0, np.uint8)
        require_memory(size * 1.05, f"The model on {atoms} atoms")
        # Spare room costs nothing until it is touched, and saves regrowing as atoms move.
        # NumPy asks the system for huge pages, which torch does not.
        self._workspace = np.empty(size + min(size // 4, 64 << 20) + size // 32, np.uint8)


class WorkspaceGauge(NativeKernels):
    """Computes nothing. It notes the least workspace that an evaluation would need."""

    needed = 0

    def run(self, function: str, given: binding.Call, job: "_Job", batch: binding.Batch) -> None:
        given.kernels = self._handle
        call(function, given, job.terms, batch)
        self.needed = given.workspace_needed


class _Job:
    """What both passes are given."""

    def __init__(
        self,
        kernels: NativeKernels,
        request: Request,
        nodes: Tensor,
        weights: _Weights,
        terms: binding.AddedTerms,
    ) -> None:
        self.kernels, self.request, self.weights, self.terms = kernels, request, weights, terms
        self._nodes = nodes  # the call has only its address
        self._shared = shared = binding.Call.on(request.graph)
        shared.weight_count, shared.weights = len(weights.arrays), weights.arrays
        shared.readout, shared.scale = request.readout.encode(), request.scale
        shared.nodes, shared.threads = Array.of(nodes, kernels.dtype), torch.get_num_threads()
        if request.conditions is not None:
            shared.conditions = Array.of(request.conditions, kernels.dtype)

    def predict(self) -> list[Tensor]:
        graph = self.request.graph
        frames, atoms = graph.frame_count, graph.atom_count
        shapes = [frames, atoms, (atoms, 3), (frames, 3, 3), (graph.edge_count, 3), atoms]
        shapes += [(atoms, 3, 3)] * self.request.atom_stress
        results = [torch.from_numpy(np.zeros(shape)) for shape in shapes]
        self.run("predict", results, results[1], results[4], descriptors=self.request.descriptors)
        return results

    def run(
        self, function: str, batch: list[Tensor], energies: Tensor, gradient: Tensor, **real: Any
    ) -> None:
        """`real` has the call's other arrays, in the model's precision."""
        request, given = self.request, binding.Call.from_buffer_copy(self._shared)
        given.energies = Array.of(energies, torch.float64)
        given.gradient = Array.of(gradient, torch.float64)
        for name, tensor in real.items():
            if tensor is not None:
                setattr(given, name, Array.of(tensor, self.kernels.dtype))
        places = (tensor.data_ptr() for tensor in (request.graph.atom_offsets, *batch))
        self.kernels.run(function, given, self, binding.Batch(request.graph.frame_count, *places))


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Job, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.job = job
        ctx.save_for_backward(*inputs)  # so that autograd notices a change in between
        results = job.predict()
        ctx.mark_non_differentiable(*results[5:])
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *by_results: Tensor) -> tuple[Tensor | None, ...]:
        job, (nodes, table, *weights) = ctx.job, ctx.saved_tensors
        given = [tensor.contiguous() for tensor in by_results]
        by_energies, by_gradient, by_nodes = map(torch.empty_like, (given[1], given[4], nodes))
        by_weights = nodes.new_empty(sum(weight.numel() for weight in weights))
        arrays = {"node_gradient": by_nodes, "weight_gradients": by_weights}
        job.run("learn", given, by_energies, by_gradient, **arrays)
        types = job.request.graph.types
        by_table = types.bincount(by_energies, len(table)) if ctx.needs_input_grad[2] else None
        return None, by_nodes, by_table, *torch._utils._unflatten_dense_tensors(by_weights, weights)
