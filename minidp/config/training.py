"""The `training` section."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from minidp.config.section import Fraction, Path, generated
from minidp.core.targets import TARGETS, Target

# Within each group, at most one key may be set.
LENGTH_KEYS = ("steps", "epochs", "minutes")
ALTERNATIVES = [LENGTH_KEYS, ("batch_size", "batch_atoms", "batch_min_atoms")]


def _weight_key(name: str, target: Target) -> tuple[Any, Any, str]:
    meaning = f"Weight of {target.weighs}."
    if target.optional:
        meaning += f" Default: {target.weight:g}, if the data has that label."
        return NonNegativeFloat | None, None, meaning
    return NonNegativeFloat, target.weight, meaning


_WEIGHT_KEYS = {f"{name}_weight": _weight_key(name, target) for name, target in TARGETS.items()}
_LossWeights: Any = generated("LossWeights", _WEIGHT_KEYS)
StartWeights = Annotated[tuple[NonNegativeFloat, ...], Field(min_length=3, max_length=len(TARGETS))]


class TrainingConfig(_LossWeights):
    """The run. Give at most one of `steps`, `epochs` and `minutes`."""

    steps: NonNegativeInt | None = None
    """Train for this many steps."""
    epochs: PositiveInt | None = None
    """Train for this many passes over the data."""
    minutes: PositiveFloat | None = None
    """Train for this much wall-clock time. Default, if no length is given: 5. Fine-tuning with
    replay ends sooner if it reaches both 100 epochs and 1,000 steps."""
    batch_size: PositiveInt | None = None
    """Frames in a step, over all ranks. Default: see `batch_atoms`."""
    batch_atoms: PositiveInt | None = None
    """Or a budget of atoms for a step; a larger frame goes alone.
    Default: 64, and 128 for the equivariant family; or 3 for each element if that is more."""
    batch_min_atoms: PositiveInt | None = None
    """Or as few frames as hold this many atoms."""
    max_frame_atoms: PositiveInt | None = None
    """Leave larger frames of `data.train` out."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes the first weights, the validation split and the order of frames."""
    init_from: Path | None = None
    """A model to [fine-tune](fine-tuning.md). It supplies the architecture."""
    replay: NonNegativeFloat | None = None
    """Atoms that [hold the parent's answers](fine-tuning.md#replay), for each atom of data.
    Default with `init_from`: 0.15. With 0 the parent is only a start, and may be forgotten."""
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
    """The peak rate; with `init_from`, 0.3 / √weights, up to 0.003. It rises linearly during
    `warmup`, then falls."""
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
    Default: by the size of the data. With `muon` and `replay` they decay towards the parent's."""
    embedding_noise: NonNegativeFloat | None = None
    """The spread of the noise that each step adds to the element table, so that no compound is
    learnt by heart. Default: 0, or 0.4 for the equivariant family on a few relaxed frames of many
    elements."""
    adam_betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    """The decay rates of Adam's two moments."""
    clip_norm: PositiveFloat | None = 10.0
    """The largest norm of a step's gradient. null turns clipping off."""
    average_decay: Fraction = 0.99
    """Saved weights are a moving average with this decay. 0 turns averaging off."""
    loss: Literal["length", "squared"] = "length"
    """The mean length of the errors, or DeePMD-kit's squares.
    See [the trainer](trainer.md#loss-and-optimiser)."""
    start_weights: StartWeights | None = None
    """The energy, force and stress weights at the peak rate. They move to the final ones as the
    rate falls to 0. Default: the energy's grows from 0, unless the frames are nearly relaxed."""
    validations: PositiveInt | None = None
    """How many times the run validates and saves, evenly spaced. Default: 10, or fewer where they
    would take much of the run."""
    checkpoint_minutes: PositiveFloat = 10.0
    """The longest time between two checkpoints."""
    report: bool = True
    """Write `report.html` at the end."""

    def given_weight(self, label: str) -> float | None:
        return getattr(self, f"{label}_weight")

    def loss_weights(self) -> dict[str, float]:
        """The labels that count, with their weights at the end of the run."""
        weights = {}
        for label, target in TARGETS.items():
            given = self.given_weight(label)
            if given != 0:
                weights[label] = given or target.weight
        return weights

    @model_validator(mode="after")
    def _sensible(self) -> "TrainingConfig":
        for group in ALTERNATIVES:
            given = [key for key in group if getattr(self, key) is not None]
            if len(given) > 1:
                raise ValueError(f"{' and '.join(given)} exclude each other. Keep one.")
        if not self.loss_weights():
            raise ValueError("every loss weight is zero. Make one positive.")
        if self.schedule == "exponential" and (self.steps is None or not self.final_learning_rate):
            raise ValueError(
                "the exponential schedule needs steps and final_learning_rate. Set both."
            )
        return self
