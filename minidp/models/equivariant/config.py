"""The equivariant family's keys in the `model` section, and its presets."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from minidp.config.model import Architecture, Family, ModelConfig, radius_holding
from minidp.config.section import Section
from minidp.core.structure import Reach

PRESETS: dict[str, dict[str, Any]] = {
    "small": {"layers": 1, "node_dim": 16, "fitting_dims": [16]},
    "medium": {"layers": 2, "node_dim": 32, "fitting_dims": []},
    "large": {"layers": 3, "node_dim": 48, "fitting_dims": [], "node_degree": 1},
}
DEEP_EDGES = 30  # a second layer sees further
Size = Annotated[int, Field(ge=1, le=32)]
Length = Annotated[float, Field(ge=0.1, le=30)]
Middle = Annotated[float, Field(ge=0, le=6)]


class _Keys(Section):
    family: str = "equivariant"
    degree: Annotated[int, Field(ge=1, le=3)] = 3
    """The highest degree of the spherical harmonics."""
    node_degree: Annotated[int, Field(ge=0, le=2)] = 0
    """The highest degree of the features that pass between layers, if there are several."""
    correlation: Annotated[int, Field(ge=2, le=4)] = 3
    """How many sums over neighbours a layer multiplies together."""


class EquivariantConfig(_Keys, ModelConfig):
    """Features on atoms only, which turn with them. See [its equations](equivariant.md)."""

    presets = PRESETS
    decay_scales = 1.0, 0.1  # it soon overfits an inorganic solid, but not molecules or water
    relaxed_energy_scale = 0.1  # or it fits such energies with forces that are not there
    relaxed_noise = 0.4
    batch_atoms = 128  # on fewer, most of a step would be Python's

    radial_size: Size | None = None
    """Chebyshev polynomials of a function that falls with the distance. Default: 8; with one layer,
    12 to 10 over the bonds below."""
    radial_length: Length | None = None
    """In Å: the width of the range that they resolve. Default: 2 where the data's shorter bonds
    are up to 1.3 Å long, down to 0.7 where they are 2.1 Å."""
    radial_middle: Middle | None = None
    """In Å: about the middle of that range. Default: from 0 to 3.2 over the same bonds; or 0, with
    a given `radial_length`."""

    def choose_reach(self, density: float) -> Reach:
        edges = self.usual_edges if self.layers == 1 else DEEP_EDGES
        return Reach(self.cutoff or radius_holding(edges, density, self.cutoff_limits))

    def data_defaults(self, density: float, mean_edges: Any, bond: float) -> dict[str, Any]:
        """A metal's forces vary quickly far out. A molecule's do not, and it would learn noise."""
        share = min(max((bond - 1.3) / 0.8, 0), 1)
        return {
            "radial_size": 8 if self.layers > 1 else round(12 - 2 * share),
            "radial_length": round(2 - 1.3 * share, 2),
            "radial_middle": 0 if self.radial_length else round(3.2 * share, 2),
        }

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        preset = super().implied(given)
        # Only the fitting net reads them, and with no hidden layer they could not change a force.
        if given.get("frame_parameters") and not preset["fitting_dims"]:
            return {**preset, "fitting_dims": [preset["node_dim"]]}
        return preset


class EquivariantArchitecture(_Keys, Architecture):
    radial_size: Size = 8
    radial_length: Length = 2.0
    radial_middle: Middle = 0.0

    @property
    def radial_skew(self) -> float:
        return math.exp(-self.radial_middle / self.radial_length)

    def degree_before(self, layer: int) -> int:
        """Of the features that enter this layer. The first and the last ones are scalars."""
        return self.node_degree if 0 < layer < self.layers else 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.node_degree > self.degree:
            raise ValueError(f"node_degree must be at most degree ({self.degree}).")
        return self


FAMILY = Family(EquivariantConfig, EquivariantArchitecture)
