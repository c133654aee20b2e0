"""A trained potential: evaluating it, its file, and several as one."""

from minidp.potential.file import ModelLike, as_potential, assemble, load
from minidp.potential.potential import Potential
from minidp.potential.results import Output, Prediction
