"""The equivariant family's keys in the `model` section, and its presets."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from minidp.config.model import Architecture, Family, ModelConfig
from minidp.config.section import Section

PRESETS: dict[str, dict[str, Any]] = {
    "small": {"layers": 1, "node_dim": 16, "fitting_dims": [16], "radial_size": 12},
    "medium": {"layers": 2, "node_dim": 32, "fitting_dims": []},
    "large": {"layers": 3, "node_dim": 48, "fitting_dims": [], "node_degree": 1},
}


class _Keys(Section):
    family: str = "equivariant"
    degree: Annotated[int, Field(ge=1, le=3)] = 3
    """The highest degree of the spherical harmonics."""
    node_degree: Annotated[int, Field(ge=0, le=2)] = 0
    """The highest degree of the features that pass between layers, if there are several."""
    correlation: Annotated[int, Field(ge=2, le=4)] = 3
    """How many sums over neighbours a layer multiplies together."""
    radial_size: Annotated[int, Field(ge=1, le=32)] = 8
    """Chebyshev polynomials of 2 exp(−r / `radial_length`) − 1."""
    radial_length: Annotated[float, Field(ge=0.1, le=30)] = 2.0
    """In Å. A longer one resolves more detail far from an atom, and less near it."""


class EquivariantConfig(_Keys, ModelConfig):
    """Features on atoms only, which turn with them. See [its equations](equivariant.md)."""

    presets = PRESETS
    decay_scale = 0.1  # its symmetry leaves less room to learn noise
    relaxed_energy_scale = 0.1  # or it fits such energies with forces that are not there
    relaxed_noise = 0.4
    distilled_radial_size = 20  # with a preset's own, forces on tungsten are twice as far off

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        preset = super().implied(given)
        # Only the fitting net reads them, and with no hidden layer they could not change a force.
        if given.get("frame_parameters") and not preset["fitting_dims"]:
            return {**preset, "fitting_dims": [preset["node_dim"]]}
        return preset


class EquivariantArchitecture(_Keys, Architecture):
    def degree_before(self, layer: int) -> int:
        """Of the features that enter this layer. The first and the last ones are scalars."""
        return self.node_degree if 0 < layer < self.layers else 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.node_degree > self.degree:
            raise ValueError(f"node_degree must be at most degree ({self.degree}).")
        return self


FAMILY = Family(EquivariantConfig, EquivariantArchitecture)
