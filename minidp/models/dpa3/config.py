"""DPA3's keys in the `model` section, its presets, and its defaults from the data."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from minidp.config.model import Architecture, Family, ModelConfig, Radius, Width, radius_holding
from minidp.config.section import Section
from minidp.core.structure import Reach

ANGLE_EDGES, ANGLE_CUTOFF_LIMITS = 15, (3.0, 4.2)  # as `usual_edges` and `cutoff_limits`
SWITCH_START_SHARE = {"polynomial": 0.8, "exponential": 0.88}

PRESETS: dict[str, dict[str, Any]] = {
    "small": {"layers": 3, "node_dim": 32, "edge_dim": 16, "axis_dim": 4, "fitting_dims": [32]},
    "medium": {"layers": 4, "node_dim": 48, "fitting_dims": [48, 48]},
    "large": {
        "layers": 6,
        "node_dim": 64,
        "edge_dim": 64,
        "angle_dim": 32,
        "fitting_dims": [64, 64],
    },
}
Start = Annotated[float, Field(ge=0)]


class ImportedKeys(Section):
    """These serve models from DeePMD-kit. A new model is better without them."""

    max_edges: PositiveInt | None = None
    """Keep only an atom's nearest edges. A cap makes the energy jump."""
    max_angle_edges: PositiveInt | None = None
    """The same, for the edges that form angles."""
    smooth_edge_update: bool = True
    """False makes the energy jump at the angle cutoff."""
    head_dim: Annotated[int, Field(ge=0, le=4096)] = 0
    """The length of the constant vector that names a multi-task head."""


class _Keys(ImportedKeys):
    family: str = "dpa3"
    edge_dim: Width = 32
    """Features of an edge."""
    angle_dim: Width = 16
    """Features of an angle."""
    axis_dim: Width = 6
    """Features that serve as axes in the rotation-invariant products."""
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
    residual_init: PositiveFloat = 0.7
    """The scale of each layer's updates at the start of training."""


class DPA3Config(_Keys, ModelConfig):
    """Message passing over atoms, edges and angles. See [its equations](model.md)."""

    presets = PRESETS
    usual_edges, cutoff_limits = 45, (5.0, 6.0)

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
    angle_norm: PositiveFloat | None = None
    """Its root divides sums over angles. Default: the mean edges within `angle_cutoff`."""

    def choose_reach(self, density: float) -> Reach:
        usual = max(super().choose_reach(density).cutoff, self.angle_cutoff or 0)
        return Reach(self.cutoff or usual, self.max_edges)

    def data_defaults(
        self, density: float, mean_edges: Callable[[Reach], float], bond: float
    ) -> dict[str, Any]:
        cutoff = self.choose_reach(density).cutoff
        usual = min(radius_holding(ANGLE_EDGES, density, ANGLE_CUTOFF_LIMITS), cutoff)
        angle_cutoff = self.angle_cutoff or usual
        return {
            "angle_cutoff": angle_cutoff,
            "switch_start": SWITCH_START_SHARE[self.switch] * cutoff,
            "angle_switch_start": SWITCH_START_SHARE[self.switch] * angle_cutoff,
            "angle_node_dim": min(self.angle_dim, self.node_dim),
            "angle_edge_dim": min(self.angle_dim, self.edge_dim),
            "angle_norm": max(1.0, mean_edges(Reach(angle_cutoff, self.max_angle_edges))),
        }


class DPA3Architecture(_Keys, Architecture):
    angle_cutoff: Radius
    switch_start: Start
    angle_switch_start: Start
    angle_node_dim: Width
    angle_edge_dim: Width
    angle_norm: PositiveFloat

    @property
    def reach(self) -> Reach:
        return Reach(self.cutoff, self.max_edges)

    @property
    def contact_limit(self) -> float:
        return self.angle_cutoff

    @property
    def radial_functions(self) -> int:
        return self.radial_size if self.radial_basis == "bessel" else 1

    @property
    def angle_functions(self) -> int:
        return self.angle_size if self.angle_basis == "chebyshev" else 1

    @property
    def condition_dim(self) -> int:
        return self.frame_parameters + self.head_dim

    def summary(self) -> str:
        return f"{super().summary()}, angles within {self.angle_cutoff:g} Å"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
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


FAMILY = Family(DPA3Config, DPA3Architecture)
