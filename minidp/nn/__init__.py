"""The network: its weights and its equations. docs/model.md has them on one page."""

from minidp.nn.embedding import TypeEmbedNet
from minidp.nn.network import Network

__all__ = ["Network", "TypeEmbedNet"]
