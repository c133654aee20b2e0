"""The parts that every family's network is built from."""

from minidp.nn.activation import Activation
from minidp.nn.embedding import TypeEmbedNet
from minidp.nn.fitting import FittingNet
from minidp.nn.linear import Linear
