"""The `model` section, and the complete architecture that a model file stores."""

import re
from typing import Annotated, Any, Literal

from ase.data import chemical_symbols
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from minidp.config.section import Section


def _activation(name: str) -> str:
    if not re.fullmatch(r"silu|tanh|silut(:\d{1,3}(\.\d*)?)?", name):
        raise ValueError(f"'{name}' is no activation. Use silu, tanh, silut or silut:THRESHOLD.")
    return name


def known_elements(symbols: list[str]) -> list[str]:
    for index, symbol in enumerate(symbols):
        if symbol not in chemical_symbols[1:]:
            raise ValueError(f"'{symbol}' is no element. Use symbols such as H or Si.")
        if symbol in symbols[:index]:
            raise ValueError(f"'{symbol}' is listed twice. Remove one.")
    return symbols


Activation = Annotated[str, AfterValidator(_activation)]
Elements = Annotated[list[str], Field(min_length=1), AfterValidator(known_elements)]
Width = Annotated[int, Field(ge=1, le=4096)]
Radius = Annotated[float, Field(gt=0, le=30)]
Start = Annotated[float, Field(ge=0)]
CHARGES, SPINS = range(-100, 100), range(100)  # the rows of their embedding tables
Charge = Annotated[int, Field(ge=CHARGES.start, lt=CHARGES.stop)]
Spin = Annotated[int, Field(ge=SPINS.start, lt=SPINS.stop)]


# `medium` is the defaults.
PRESETS: dict[str, dict[str, Any]] = {
    "small": {"layers": 3, "node_dim": 32, "edge_dim": 16, "axis_dim": 4, "fitting_dims": [32]},
    "medium": {},
    "large": {
        "layers": 6,
        "node_dim": 64,
        "edge_dim": 64,
        "angle_dim": 32,
        "fitting_dims": [64, 64],
    },
}


class _Network(Section):
    """The settings that never depend on the data."""

    precision: Literal["float32", "float64"] = "float32"
    """Of the network. Energies, and sums over atoms, are always float64."""
    layers: Annotated[int, Field(ge=1, le=64)] = 4
    """Message-passing layers."""
    node_dim: Width = 48
    """Features of an atom."""
    edge_dim: Width = 32
    """Features of an edge."""
    angle_dim: Width = 16
    """Features of an angle."""
    axis_dim: Width = 6
    """Features that serve as axes in the rotation-invariant products."""
    activation: Activation = "silu"
    """`silu`, `tanh`, or `silut:T`, which is SiLU with a bounded tail above T."""
    switch: Literal["polynomial", "exponential"] = "polynomial"
    """How a neighbour fades out. Only the polynomial is exactly zero at the cutoff."""
    radial_basis: Literal["bessel", "distance", "inverse"] = "bessel"
    """What an edge starts from. The last two are DeePMD-kit's, with one function each."""
    radial_size: Annotated[int, Field(ge=1, le=64)] = 8
    """Bessel functions."""
    pair_embedding: bool = True
    """Scale an edge's first features by its two elements, so that angles know them at once."""
    angle_basis: Literal["chebyshev", "cosine"] = "chebyshev"
    """What an angle starts from. `cosine` is DeePMD-kit's, with one function."""
    angle_size: Annotated[int, Field(ge=1, le=64)] = 8
    """Chebyshev polynomials."""
    direction: Literal["unit", "inverse"] = "unit"
    """An edge's direction as a unit vector, or scaled by 1/r as in DeePMD-kit."""
    fitting_dims: Annotated[list[Width], Field(max_length=16)] = [48, 48]  # noqa: RUF012
    """Hidden widths of the net that turns an atom's features into its energy."""
    fitting_activation: Activation = "silu"
    """The fitting net's activation."""
    fitting_gates: bool = False
    """Scale each fitting layer that has a skip connection by a learnt vector."""
    residual_init: PositiveFloat = 0.7
    """The scale of each layer's updates at the start of training."""
    repulsion: bool = True
    """Add ZBL repulsion between atoms closer than any in the training data."""
    max_edges: PositiveInt | None = None
    """Keep only an atom's nearest edges. For imported models: a cap makes the energy jump."""
    max_angle_edges: PositiveInt | None = None
    """The same, for the edges that form angles."""
    smooth_edge_update: bool = True
    """False, for imported models, makes the energy jump at the angle cutoff."""
    charge_spin: bool = False
    """Read each frame's `charge` and `spin` (the multiplicity), two whole numbers."""
    default_charge_spin: tuple[Charge, Spin] | None = None
    """What a frame that lacks one of them has, such as `[0, 1]`. Default: that is an error."""
    known_charges: list[Charge] | None = None
    """The charges that the model accepts. Default: those in the data."""
    known_spins: list[Spin] | None = None
    """The same for spins."""
    frame_parameters: Annotated[int, Field(ge=0, le=256)] = 0
    """How many numbers the fitting net reads from each frame's `fparam`."""
    default_frame_parameters: list[float] | None = None
    """The `fparam` of a frame that has none. Default: that is an error."""
    head_dim: Annotated[int, Field(ge=0, le=4096)] = 0
    """For imported models: the length of the constant vector that names a multi-task head."""


class ModelConfig(_Network):
    """What is computed. A key left at null follows from the training data."""

    preset: Literal["small", "medium", "large"] = Field(default="medium", exclude=True)
    """Sets the depth and the widths; other keys override it."""
    elements: Elements | None = None
    """The elements that the model knows. Default: those in the data."""
    cutoff: Radius | None = None
    """The longest edge, in Å. Default: 5 to 6, by the density of the data."""
    angle_cutoff: Radius | None = None
    """The longest edge that forms angles, in Å. Default: 3 to 4.2, by the density."""
    switch_start: Start | None = None
    """Where edges start to fade, in Å. Default: 0.8 of `cutoff` (0.88 if exponential)."""
    angle_switch_start: Start | None = None
    """The same for angles, from `angle_cutoff`."""
    angle_node_dim: Width | None = None
    """How many of an atom's features its angles read. Default: `angle_dim`."""
    angle_edge_dim: Width | None = None
    """How many of an edge's features its angles read. Default: `angle_dim`."""
    edge_norm: PositiveFloat | None = None
    """Divides sums over edges. Default: the mean edges of an atom."""
    angle_norm: PositiveFloat | None = None
    """Its root divides sums over angles. Default: the mean edges within `angle_cutoff`."""
    energy_scale: PositiveFloat | None = None
    """Multiplies the network's output, in eV. Default: the RMS force times 1 Å."""

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return PRESETS.get(str(given.get("preset")), {}) | given
        return given


class Architecture(_Network):
    """A `ModelConfig` with nothing left open."""

    elements: Elements
    cutoff: Radius
    angle_cutoff: Radius
    switch_start: Start
    angle_switch_start: Start
    angle_node_dim: Width
    angle_edge_dim: Width
    edge_norm: PositiveFloat
    angle_norm: PositiveFloat
    energy_scale: PositiveFloat

    @property
    def radial_functions(self) -> int:
        return self.radial_size if self.radial_basis == "bessel" else 1

    @property
    def angle_functions(self) -> int:
        return self.angle_size if self.angle_basis == "chebyshev" else 1

    @property
    def condition_dim(self) -> int:
        return self.frame_parameters + self.head_dim

    @model_validator(mode="after")
    def _consistent(self) -> "Architecture":
        defaults = self.default_frame_parameters
        if defaults is not None and len(defaults) != self.frame_parameters:
            raise ValueError(f"default_frame_parameters must be {self.frame_parameters} numbers.")
        for small, large in [
            ("angle_cutoff", "cutoff"),
            ("axis_dim", "edge_dim"),
            ("axis_dim", "node_dim"),
            ("angle_node_dim", "node_dim"),
            ("angle_edge_dim", "edge_dim"),
        ]:
            if getattr(self, small) > getattr(self, large):
                raise ValueError(f"{small} must be at most {large} ({getattr(self, large)}).")
        for start, end in [("switch_start", "cutoff"), ("angle_switch_start", "angle_cutoff")]:
            if getattr(self, start) >= getattr(self, end):
                raise ValueError(f"{start} must be below {end} ({getattr(self, end)}).")
            if self.switch == "exponential" and getattr(self, start) < getattr(self, end) / 2:
                raise ValueError(f"with the exponential switch, {start} must be over half {end}.")
        return self
