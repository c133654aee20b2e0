"""The nequip family's keys in the `model` section, and its presets."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from minidp.config.model import Architecture, Family, ModelConfig, Radius, Width
from minidp.config.section import Section

PRESETS: dict[str, dict[str, Any]] = {
    "small": {"layers": 2, "node_dim": 16, "higher_dims": [16, 16], "degree": 2},
    "medium": {"layers": 3, "node_dim": 32, "higher_dims": [16, 16]},
    "large": {"layers": 4, "node_dim": 128, "higher_dims": [64, 32, 32], "radial_dims": [64, 64]},
}


class _Keys(Section):
    family: str = "nequip"
    activate_embedding: bool = False
    """Pass an atom's row of the element table through the activation."""
    fitting_dims: Annotated[list[Width], Field(max_length=16)] = []  # noqa: RUF012
    """Hidden widths of the net that turns an atom's features into its energy."""
    higher_dims: Annotated[list[Width], Field(max_length=3)]
    """Channels of degree 1, 2 and 3, beside `node_dim` scalars."""
    first_dim: Width | None = None
    """Scalars that enter the first layer. Default: `node_dim`."""
    degree: Annotated[int, Field(ge=1, le=3)] = 3
    """The highest degree of the spherical harmonics."""
    parity: bool = True
    """Give a mirror image the same energy, by leaving out the paths with an odd a + b + c."""
    layer_norm: bool = True
    """Normalise an atom's features in each layer."""
    element_scales: bool = False
    """Multiply an atom's last features by one more column of the element table."""
    frequencies: Annotated[
        list[Annotated[float, Field(ge=-20, le=20)]], Field(min_length=1, max_length=32)
    ] = [1, 2, 3, 4, 5, 6, 7, 8]  # noqa: RUF012
    """Of the Bessel functions, in π / `cutoff`."""
    radial_dims: Annotated[list[Width], Field(max_length=8)] = [32, 32]  # noqa: RUF012
    """Hidden widths of the radial network."""
    envelope_power: Annotated[int, Field(ge=2, le=16)] = 6
    """Of the polynomial that fades a neighbour out."""
    envelope_start: Radius | None = None
    """Fade with XPLOR's function from this distance on, in Å, in place of the polynomial."""


class NequipConfig(_Keys, ModelConfig):
    """NequIP's convolutions, as in the pretrained models. See [its equations](nequip.md)."""

    presets = PRESETS
    decay_scales = 0.1, 0.1

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        preset = super().implied(given)
        # Only the fitting net reads them, and with no hidden layer they could not change a force.
        return {**preset, "fitting_dims": [16]} if given.get("frame_parameters") else preset


class NequipArchitecture(_Keys, Architecture):
    @property
    def embedding_dim(self) -> int:
        return self.dims_before(0)[0] + self.element_scales

    def dims_before(self, layer: int) -> list[int]:
        """The channels of each degree that enter this layer. The first and the last are scalars."""
        if layer == 0:
            return [self.first_dim or self.node_dim]
        return [self.node_dim, *self.higher_dims] if layer < self.layers else [self.node_dim]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.higher_dims) > self.degree:
            raise ValueError(f"higher_dims can have at most `degree` ({self.degree}) entries.")
        if (
            self.envelope_start
            and not 0.1 * self.cutoff <= self.envelope_start <= 0.98 * self.cutoff
        ):
            raise ValueError(f"envelope_start must be 0.1 to 0.98 of the cutoff ({self.cutoff}).")
        return self


FAMILY = Family(NequipConfig, NequipArchitecture)
