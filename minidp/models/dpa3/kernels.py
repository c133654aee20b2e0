"""What `cpp/dpa3` reads: its `Model`, field by field, and its order of weights."""

import ctypes
from collections.abc import Iterator
from ctypes import c_double, c_int64

from minidp.graph.neighbors import MAX_NEIGHBORS
from minidp.models.dpa3.config import DPA3Architecture
from minidp.models.network import activation_spec
from minidp.native.binding import ActivationSpec, fields

_COPIED = [
    *fields(c_int64, "layers node_dim edge_dim angle_dim axis_dim angle_node_dim angle_edge_dim"),
    *fields(c_int64, "radial_functions angle_functions smooth_edge_update pair_embedding"),
    *fields(c_double, "cutoff switch_start angle_cutoff angle_switch_start edge_norm angle_norm"),
]


class Model(ctypes.Structure):
    _fields_ = (
        *_COPIED,
        *fields(c_int64, "radial_basis exponential_switch inverse_direction max_angle_edges"),
        ("activation", ActivationSpec),
    )


def settings(model: DPA3Architecture) -> Model:
    return Model(
        **{name: getattr(model, name) for name, _ in _COPIED},
        radial_basis=["bessel", "distance", "inverse"].index(model.radial_basis),
        exponential_switch=model.switch == "exponential",
        inverse_direction=model.direction == "inverse",
        max_angle_edges=min(model.max_angle_edges or MAX_NEIGHBORS, MAX_NEIGHBORS),
        activation=activation_spec(model.activation),
    )


def weight_order(model: DPA3Architecture) -> Iterator[str]:
    """Every name that a weight of the body can have."""
    yield from ("edge_embedding.weight", "edge_embedding.bias", "angle_embedding")
    yield from ("pair_embedding.weight", "pair_embedding.bias")
    blocks = ("node_self", "node_symmetric", "node_message", "edge_self", "edge_angle")
    for layer in range(model.layers):
        for block in (*blocks, "angle_message", "angle_self"):
            yield from (f"layers.{layer}.{block}{end}" for end in (".weight", ".bias", "_scale"))
