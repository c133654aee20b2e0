"""A trained potential: evaluating it, its file, and several as one."""

from minidp.potential.file import Model, as_potential, assemble, load
from minidp.potential.potential import Potential
from minidp.potential.results import Output, Prediction

__all__ = ["Model", "Output", "Potential", "Prediction", "as_potential", "assemble", "load"]
