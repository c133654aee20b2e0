"""The one place that decides which implementation runs."""

import warnings
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from minidp.config import OpsConfig
from minidp.core.devices import send
from minidp.core.errors import InputError
from minidp.graph import Graph
from minidp.native import chosen_instruction_set, instruction_sets
from minidp.ops.bags import Bags
from minidp.ops.embedding import lookup
from minidp.ops.indices import Placement
from minidp.ops.layout import FlatLayout, FusedLayout, Layout, PaddedLayout
from minidp.ops.segments import Segments, resolve_backend

_NOT_BUILT = (
    "the native kernels were not built when minidp was installed. "
    "Install a C++17 compiler (g++ or clang++), then reinstall minidp."
)


def device_for(name: str | torch.device, config: OpsConfig) -> Any:
    """Asking for the native kernels is asking for the CPU."""
    return "cpu" if name == "auto" and config.kernels == "native" else name


def resolve_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind = str(name).partition(":")[0]
    if lacks := {"meta": "holds no numbers", "mps": "has no float64, which energies need"}.get(
        kind
    ):
        raise InputError(f"device '{name}' {lacks}. Use cpu, or cuda.")
    if kind == "cuda" and not torch.cuda.is_available():
        cure = (
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
            if torch.version.cuda or torch.version.hip
            else f"torch {torch.__version__} has no CUDA: install a build that has"
        )
        raise InputError(f"device '{name}' is not available here. {cure}, or use cpu.")
    try:
        device = torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device '{name}' is not available here. Use cpu, or auto.") from error
    return device


def _require_triton(device: torch.device) -> None:
    if not find_spec("triton"):
        raise InputError(
            "ops.kernels is triton, but Triton is not installed. "
            "Run `pip install triton` (3.5 or later), or set ops.kernels to auto."
        )
    if torch.__version__ < "2.9":  # each torch needs its own Triton
        raise InputError("ops.kernels: triton needs torch 2.9 or later. Upgrade it, or use auto.")
    from minidp.ops.fused import INTERPRETING

    if device.type not in ("cuda", "meta") and not INTERPRETING:
        raise InputError(
            f"ops.kernels: triton runs on a CUDA device, not {device}. Set ops.kernels to auto. "
            "To test the kernels slowly on a CPU, start with TRITON_INTERPRET=1."
        )


class Ops:
    """An `ops` config, resolved for one device."""

    def __init__(self, config: OpsConfig, device: torch.device) -> None:
        self.config, self.device = config, device
        self.fused = config.kernels == "triton"
        if self.fused:
            _require_triton(device)
        repeatable = self.fused and config.aggregate == "auto"  # bags need no atomics
        self.backend = "embedding_bag" if repeatable else resolve_backend(config.aggregate, device)
        self.placement = Placement(device, config.device_indices)
        self.native: str | None = None  # the kernels' instruction set, if they are used
        if config.kernels == "native" and device.type != "cpu":
            raise InputError(f"ops.kernels: native runs on the CPU, not {device}. Use auto.")
        if (
            config.kernels in ("auto", "native")
            and config.layout == "flat"
            and device.type == "cpu"
        ):
            if instruction_sets():
                self.native = chosen_instruction_set()
            elif config.kernels == "native":
                raise InputError(f"ops.kernels is native, but {_NOT_BUILT}")
            else:
                message = f"Using the slower PyTorch path: {_NOT_BUILT}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)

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
            return (types[:, None] == torch.arange(len(table), device=self.device)).to(
                table
            ) @ table
        return lookup(table, types, self.config.embedding, self.config.sparse_gradients)

    def segments(self, offsets: Tensor, total: int) -> Segments:
        return Segments.from_offsets(offsets, total, self.backend, self.placement)

    def sum_rows(self, table: Tensor, indices: Tensor, segments: Segments) -> Tensor:
        """The sum of `table[indices]` in each segment."""
        if self.backend == "embedding_bag":
            return Bags(indices, segments, table.shape[0]).sum(table)
        return segments.sum(table.index_select(0, indices))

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
            return PaddedLayout(graph, self.placement)
        return (FusedLayout if self.fused else FlatLayout)(graph, neighbors, self.placement)
