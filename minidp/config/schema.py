"""A whole training config. The text under each key, in every section, goes into docs/config.md."""

from typing import Any, Literal

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from minidp.config.data import DataConfig
from minidp.config.model import ModelConfig, family_for
from minidp.config.section import Path, Section
from minidp.config.training import TrainingConfig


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


class Config(Section):
    """A whole training config. Only `data.train` is required."""

    data: DataConfig
    model: SerializeAsAny[ModelConfig] = Field(default=None, validate_default=True)
    ops: OpsConfig = OpsConfig()
    training: TrainingConfig = TrainingConfig()
    output: Path = "runs/model"
    """The folder for the models, the log, the report and the checkpoint."""

    @field_validator("model", mode="before")
    @classmethod
    def _by_family(cls, given: Any) -> Any:
        if not isinstance(given, dict | None):
            return given
        return family_for(given).config.model_validate(given)
