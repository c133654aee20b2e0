"""The one place that decides which implementation runs."""

import warnings

import torch
from torch import Tensor

from minidp.config import OpsConfig
from minidp.core.errors import InputError
from minidp.graph import Graph
from minidp.native import chosen_instruction_set, instruction_sets
from minidp.ops.bags import Bags
from minidp.ops.embedding import lookup
from minidp.ops.indices import Placement
from minidp.ops.layout import FlatLayout, Layout, PaddedLayout
from minidp.ops.segments import Segments, resolve_backend

_NOT_BUILT = (
    "the native kernels were not built when minidp was installed. "
    "Install a C++17 compiler (g++ or clang++), then reinstall minidp."
)


def resolve_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind = str(name).partition(":")[0]
    if lacks := {"meta": "holds no numbers", "mps": "has no float64, which energies need"}.get(
        kind
    ):
        raise InputError(f"device '{name}' {lacks}. Use cpu, or cuda.")
    try:
        device = torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device '{name}' is not available here. Use cpu, or auto.") from error
    return device


class Ops:
    """An `ops` config, resolved for one device."""

    def __init__(self, config: OpsConfig, device: torch.device) -> None:
        self.config, self.device = config, device
        self.backend = resolve_backend(config.aggregate, device)
        self.placement = Placement(device, config.device_indices)
        self.native: str | None = None  # the kernels' instruction set, if they are used
        if config.kernels == "native" and device.type != "cpu":
            raise InputError(f"ops.kernels: native runs on the CPU, not {device}. Use auto.")
        if config.kernels != "torch" and config.layout == "flat" and device.type == "cpu":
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
        if self.native:
            used["kernels"] = f"native ({self.native})"
            used["aggregate"] += " (outside the kernels)"
        return ", ".join(f"{key}={str(value).lower()}" for key, value in used.items())

    def embed(self, table: Tensor, types: Tensor) -> Tensor:
        return lookup(table, types, self.config.embedding, self.config.sparse_gradients)

    def segments(self, offsets: Tensor, total: int) -> Segments:
        return Segments.from_offsets(offsets, total, self.backend, self.placement)

    def sum_rows(self, table: Tensor, indices: Tensor, segments: Segments) -> Tensor:
        """The sum of `table[indices]` in each segment."""
        if self.backend == "embedding_bag":
            return Bags(indices, segments, table.shape[0]).sum(table)
        return segments.sum(table.index_select(0, indices))

    def layout(self, graph: Graph) -> Layout:
        if self.config.layout == "padded":
            return PaddedLayout(graph, self.placement)
        return FlatLayout(
            graph, self.segments(graph.edge_offsets, graph.edge_count), self.placement
        )
