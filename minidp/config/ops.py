"""The `ops` section."""

from typing import Literal

from pydantic import model_validator

from minidp.config.section import Section


class OpsConfig(Section):
    """How things are computed; never what is computed."""

    kernels: Literal["auto", "native", "torch", "triton"] = "auto"
    """Fused C++, plain PyTorch, or fused GPU kernels. `auto` is native on a CPU, and else torch."""
    embedding: Literal["embedding", "index"] = "embedding"
    """Look element rows up with `torch.embedding`, or by indexing."""
    sparse_gradients: bool = False
    """Give the element table a sparse gradient."""
    aggregate: Literal["auto", "index_add", "scatter_reduce", "segment_coo", "embedding_bag"] = (
        "auto"
    )
    """How sums over sorted owners are taken."""
    layout: Literal["flat", "padded"] = "flat"
    """One list of all edges, or a fixed-width row for each atom (PyTorch kernels only)."""
    device_indices: bool = True
    """Build indices on the device that uses them, not on the host."""

    @model_validator(mode="after")
    def _sensible(self) -> "OpsConfig":
        if self.sparse_gradients and self.embedding == "index":
            raise ValueError(
                "indexing cannot give sparse gradients. "
                "Set embedding: embedding, or sparse_gradients: false."
            )
        if self.layout == "padded" and self.kernels in ("native", "triton"):
            raise ValueError(
                f"the {self.kernels} kernels have no padded layout. "
                "Set kernels: torch, or layout: flat."
            )
        return self
