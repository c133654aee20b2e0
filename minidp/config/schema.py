"""The sections of a training config. The text under each key goes into docs/config.md."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from minidp.config.data import DataConfig
from minidp.config.model import ModelConfig
from minidp.config.section import Fraction, Path, Section

# Within each group, at most one key of `training` may be set.
ALTERNATIVES = [("steps", "epochs", "minutes"), ("batch_size", "batch_atoms", "batch_min_atoms")]
FINE_TUNING_RATE = 3e-3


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
    """Frames in a step, over all ranks. Default: see `batch_atoms`."""
    batch_atoms: PositiveInt | None = None
    """Or a budget of atoms for a step; a larger frame goes alone.
    Default: 64, or 3 for each element if that is more."""
    batch_min_atoms: PositiveInt | None = None
    """Or as few frames as hold this many atoms."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes the first weights, the validation split and the order of frames."""
    init_from: Path | None = None
    """A model file to fine-tune. It supplies the architecture."""
    refit: bool = True
    """Before fine-tuning, refit the element energies and contact distances to the new data."""
    freeze: list[str] = []  # noqa: RUF012
    """Parts that do not learn, such as `[type_embedding, layers.0, layers.1]`."""
    initialization: Literal["fan_in", "fan_sum"] = "fan_in"
    """How a new model's weights are drawn. `fan_sum` is DeePMD-kit's way."""
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """`muon` uses Muon for hidden matrices and AdamW for the rest."""
    learning_rate: PositiveFloat = 1e-2
    """The peak rate; 0.003 with `init_from`. It rises linearly during `warmup`, then falls."""
    final_learning_rate: NonNegativeFloat = 0.0
    """Where the rate ends."""
    schedule: Literal["linear", "exponential"] = "linear"
    """How it falls. `exponential` needs `steps` and a `final_learning_rate`."""
    decay_steps: PositiveInt = 1
    """The exponential schedule holds each rate for this many steps."""
    decay_factor: Annotated[float, Field(gt=0, le=1)] | None = None
    """And then multiplies it by this. Default: what ends at `final_learning_rate`."""
    warmup: Fraction = 0.03
    """The share of the run spent warming up."""
    weight_decay: NonNegativeFloat | None = None
    """Decoupled decay: with `muon` of hidden matrices, with `adamw` of all weights.
    Default: up to 0.1, by the size of the data."""
    adam_betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    """The decay rates of Adam's two moments."""
    clip_norm: PositiveFloat | None = 10.0
    """The largest norm of a step's gradient. null turns clipping off."""
    average_decay: Fraction = 0.99
    """Saved weights are a moving average with this decay. 0 turns averaging off."""
    loss: Literal["length", "squared"] = "length"
    """The mean length of the errors, or DeePMD-kit's squares. See [training](training.md)."""
    energy_weight: NonNegativeFloat = 3.0
    """Weight of the mean energy error, in eV/atom, at the end of the run."""
    forces_weight: NonNegativeFloat = 1.0
    """Weight of the mean length of the force error, in eV/Å."""
    stress_weight: NonNegativeFloat | None = None
    """Weight of the mean norm of the stress error, in eV/Å³. Default: 3, if there is stress."""
    start_weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] | None = None
    """The three weights at the peak rate. They move to those above as the rate falls to 0.
    Default: the energy's weight grows from 0, unless the frames are nearly relaxed."""
    validations: PositiveInt = 10
    """How many times the run validates and saves, evenly spaced."""
    checkpoint_minutes: PositiveFloat = 10.0
    """The longest time between two checkpoints."""
    report: bool = True
    """Write `report.html` at the end."""

    @model_validator(mode="before")
    @classmethod
    def _gentle_fine_tuning(cls, given: Any) -> Any:
        tuning = isinstance(given, dict) and given.get("init_from")
        return {"learning_rate": FINE_TUNING_RATE} | given if tuning else given

    @model_validator(mode="after")
    def _sensible(self) -> "TrainingConfig":
        for group in ALTERNATIVES:
            given = [key for key in group if getattr(self, key) is not None]
            if len(given) > 1:
                raise ValueError(f"{' and '.join(given)} exclude each other. Keep one.")
        if self.energy_weight == self.forces_weight == self.stress_weight == 0:
            raise ValueError("every loss weight is zero. Make one positive.")
        if self.schedule == "exponential" and (self.steps is None or not self.final_learning_rate):
            raise ValueError(
                "the exponential schedule needs steps and final_learning_rate. Set both."
            )
        return self


class Config(Section):
    """A whole training config. Only `data.train` is required."""

    data: DataConfig
    model: ModelConfig = ModelConfig()
    ops: OpsConfig = OpsConfig()
    training: TrainingConfig = TrainingConfig()
    output: Path = "runs/model"
    """The folder for the models, the log, the report and the checkpoint."""
