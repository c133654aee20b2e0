"""Training and testing a potential."""

from minidp.training.metrics import test
from minidp.training.run import train

__all__ = ["test", "train"]
