"""The one place that decides which implementation runs."""

import warnings
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor

from minidp.config import OpsConfig
from minidp.config.model import FAMILIES
from minidp.core.devices import send
from minidp.core.errors import InputError
from minidp.graph import Graph
from minidp.native.library import chosen_instruction_set, instruction_sets, open_library
from minidp.ops.bags import Bags, lookup
from minidp.ops.indices import Placement, owner_indices
from minidp.ops.layout import FusedLayout, Layout, PaddedLayout
from minidp.ops.segments import Segments, resolve_backend

_NOT_BUILT = (
    "the native kernels were not built when minidp was installed. "
    "Install a C++17 compiler (g++ or clang++), then reinstall minidp."
)


def resolve_device(name: str | torch.device, kernels: str = "auto") -> torch.device:
    if name == "auto":  # asking for the native kernels is asking for the CPU
        name = "cuda" if torch.cuda.is_available() and kernels != "native" else "cpu"
    kind = str(name).partition(":")[0]
    unfit = {"meta": "holds no numbers", "mps": "has no float64, which energies need"}
    if kind in unfit:
        raise InputError(f"device '{name}' {unfit[kind]}. Use cpu, or cuda.")
    if kind == "cuda" and not torch.cuda.is_available():
        cure = (
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
            if torch.version.cuda or torch.version.hip
            else f"torch {torch.__version__} has no CUDA: install a build that has"
        )
        raise InputError(f"device '{name}' is not available here. {cure}, or use cpu.")
    try:
        return torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device '{name}' is not available here. Use cpu, or auto.") from error


def _native_kernels(config: OpsConfig, device: torch.device, family: str) -> str | None:
    if config.kernels not in ("auto", "native") or config.layout != "flat":
        return None
    if device.type != "cpu":
        problem = f"it runs on the CPU, not {device}. Use auto."
    elif not instruction_sets():
        problem = _NOT_BUILT
    elif not open_library(f"{family}_{chosen_instruction_set()}_float32"):
        problem = f"the {family} family has no native kernels. Use auto."
    else:
        return chosen_instruction_set()
    if config.kernels == "native":
        raise InputError(f"ops.kernels is native, but {problem}")
    if problem == _NOT_BUILT:
        warnings.warn(f"Using the slower PyTorch path: {problem}", RuntimeWarning, stacklevel=2)
    return None


def _triton_kernels(config: OpsConfig, device: torch.device, family: str) -> bool:
    if config.kernels != "triton":
        return False
    if not find_spec(f"{FAMILIES[family]}.fused"):
        problem = f"the {family} family has no Triton kernels"
    elif not find_spec("triton"):
        problem = "Triton is not installed. Run `pip install triton` (3.5 or later)"
    elif torch.__version__ < "2.9":  # each torch needs its own Triton
        problem = "it needs torch 2.9 or later. Upgrade torch"
    elif device.type == "cpu" and not import_module("minidp.ops.fused").INTERPRETING:
        problem = "it needs a CUDA device, not cpu. For a slow test, set TRITON_INTERPRET=1"
    else:
        return True
    raise InputError(f"ops.kernels is triton, but {problem}. Or set ops.kernels to auto.")


class Ops:
    """An `ops` config, resolved for one device."""

    def __init__(self, config: OpsConfig, device: torch.device, family: str) -> None:
        self.config, self.device = config, device
        self.native = _native_kernels(config, device, family)  # their instruction set, if used
        self.fused = _triton_kernels(config, device, family)
        repeatable = self.fused and config.aggregate == "auto"  # bags need no atomics
        self.backend = "embedding_bag" if repeatable else resolve_backend(config.aggregate, device)
        self.placement = Placement(device, config.device_indices)

    def describe(self) -> str:
        """What really runs, after `auto` and any fallback."""
        used = self.config.model_dump() | {"aggregate": self.backend, "kernels": "torch"}
        if self.native or self.fused:
            used["kernels"] = "triton" if self.fused else f"native ({self.native})"
            used["aggregate"] += " (outside the kernels)"
        return ", ".join(f"{key}={str(value).lower()}" for key, value in used.items())

    def embed(self, table: Tensor, types: Tensor) -> Tensor:
        if self.fused and not self.config.sparse_gradients:
            # On a GPU, torch.embedding's backward pass may use atomics.
            one_hot = types[:, None] == torch.arange(len(table), device=self.device)
            return one_hot.to(table) @ table
        return lookup(table, types, self.config.embedding, self.config.sparse_gradients)

    def segments(self, offsets: Tensor, total: int) -> Segments:
        offsets, result = self.placement.source(offsets), self.placement.result
        return Segments(result(owner_indices(offsets.diff(), total)), result(offsets), self.backend)

    def neighbors(self, graph: Graph) -> Bags:
        """Each atom's, on the device."""
        edges = self.segments(graph.edge_offsets, graph.edge_count)
        return Bags(send(graph.neighbors, self.device), edges, graph.atom_count)

    def onto_neighbors(self, neighbors: Bags, edges: Tensor) -> Tensor:
        """The sum of each atom's incoming edges."""
        if self.fused:
            return neighbors.add_to_rows(edges.flatten(1)).unflatten(1, edges.shape[1:])
        total = edges.new_zeros(neighbors.table_rows, *edges.shape[1:])
        return total.index_add_(0, neighbors.indices, edges)

    def layout(self, graph: Graph, neighbors: Bags) -> Layout:
        if self.config.layout == "padded":
            return PaddedLayout(graph, neighbors, self.placement)
        return (FusedLayout if self.fused else Layout)(graph, neighbors, self.placement)
