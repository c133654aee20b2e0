from typing import ClassVar

from minidp.config.model import Architecture, Family, ModelConfig
from minidp.config.section import Section


class _Keys(Section):
    family: str = "toy"
    activate_embedding: bool = False
    gaussians: int = 6
    """Radial functions."""


class ToyConfig(_Keys, ModelConfig):
    presets: ClassVar = {"medium": {"layers": 2, "node_dim": 16, "fitting_dims": [16]}}


class ToyArchitecture(_Keys, Architecture):
    @property
    def embedding_dim(self):
        return 2 * self.node_dim


FAMILY = Family(ToyConfig, ToyArchitecture)
