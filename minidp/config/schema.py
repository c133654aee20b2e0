"""The sections of a training config. The text under each key goes into docs/config.md."""

import os
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from minidp.config.model import ModelConfig
from minidp.config.section import Section

# Within each group, at most one key of `training` may be set.
ALTERNATIVES = [("steps", "epochs", "minutes"), ("batch_size", "batch_atoms")]


def _text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _listed(paths: Any) -> Any:
    return paths if isinstance(paths, list | tuple) else [paths]


Path = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Paths = Annotated[list[Path], BeforeValidator(_listed), Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class LabelKeys(Section):
    """Where an extxyz file keeps its labels."""

    energy_key: str | None = None
    """The energy's key in extxyz files. Default: the one usual name that is there."""
    forces_key: str | None = None
    """The same for forces."""
    stress_key: str | None = None
    """The same for stress. A key with `virial` in its name is read as −stress × volume."""


class DataConfig(LabelKeys):
    """The labelled frames."""

    train: Paths
    """An extxyz file, a DeePMD folder, a folder of either, a glob, or a list of them."""
    valid: Paths | None = None
    """Validation frames. Default: a seeded split of `train`."""
    valid_fraction: Fraction = 0.05
    """The share of `train` to split off. With 0, errors are measured on `train` itself."""


class OpsConfig(Section):
    """How things are computed; never what is computed."""

    kernels: Literal["auto", "native", "torch"] = "auto"
    """The fused C++ kernels or plain PyTorch. `auto` is native on a CPU, if it was built."""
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
        if self.layout == "padded" and self.kernels == "native":
            raise ValueError(
                "the native kernels have no padded layout. Set kernels: torch, or layout: flat."
            )
        return self


class TrainingConfig(Section):
    """The run. Give at most one of `steps`, `epochs` and `minutes`."""

    steps: NonNegativeInt | None = None
    """Train for this many steps."""
    epochs: PositiveInt | None = None
    """Train for this many passes over the data."""
    minutes: PositiveFloat | None = None
    """Train for this much wall-clock time. Default, if no length is given: 5."""
    batch_size: PositiveInt | None = None
    """Frames in a step. Default: see `batch_atoms`."""
    batch_atoms: PositiveInt | None = None
    """Or a budget of atoms for a step; a larger frame goes alone. Default: 64."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes the first weights, the validation split and the order of frames."""
    init_from: Path | None = None
    """A model file to continue from. It supplies the architecture."""
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """`muon` uses Muon for hidden matrices and AdamW for the rest."""
    learning_rate: PositiveFloat = 1e-2
    """The peak rate. It rises linearly during `warmup`, then falls linearly to zero."""
    warmup: Fraction = 0.03
    """The share of the run spent warming up."""
    weight_decay: NonNegativeFloat = 1e-3
    """Decoupled decay of hidden matrices."""
    clip_norm: PositiveFloat | None = 10.0
    """The largest norm of a step's gradient. null turns clipping off."""
    average_decay: Fraction = 0.99
    """Saved weights are a moving average with this decay. 0 turns averaging off."""
    energy_weight: NonNegativeFloat = 3.0
    """Weight of the mean energy error, in eV/atom. It grows from 0 to this during the run."""
    forces_weight: NonNegativeFloat = 1.0
    """Weight of the mean length of the force error, in eV/Å."""
    stress_weight: NonNegativeFloat | None = None
    """Weight of the mean norm of the stress error, in eV/Å³. Default: 3, if there is stress."""
    validations: PositiveInt = 10
    """How many times the run validates and saves, evenly spaced."""
    checkpoint_minutes: PositiveFloat = 10.0
    """The longest time between two checkpoints."""

    @model_validator(mode="after")
    def _sensible(self) -> "TrainingConfig":
        for group in ALTERNATIVES:
            given = [key for key in group if getattr(self, key) is not None]
            if len(given) > 1:
                raise ValueError(f"{' and '.join(given)} exclude each other. Keep one.")
        if self.energy_weight == self.forces_weight == self.stress_weight == 0:
            raise ValueError("every loss weight is zero. Make one positive.")
        return self


class Config(Section):
    """A whole training config. Only `data.train` is required."""

    data: DataConfig
    model: ModelConfig = ModelConfig()
    ops: OpsConfig = OpsConfig()
    training: TrainingConfig = TrainingConfig()
    output: Path = "runs/model"
    """The folder for the models, the log, the learning curve and the checkpoint."""
