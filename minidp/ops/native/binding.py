"""`src/interface.h` for ctypes, field by field."""

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_char, c_double, c_int64, c_void_p
from dataclasses import astuple

import torch
from torch import Tensor

from minidp.config import Architecture
from minidp.ops.activation import Activation

DONE, WORKSPACE_TOO_SMALL, INVALID = range(3)

_MODEL_SIZES = (
    *("layers", "node_dim", "edge_dim", "angle_dim", "axis_dim", "angle_node_dim"),
    *("angle_edge_dim", "radial_functions", "angle_functions", "smooth_edge_update"),
    *("fitting_gates", "pair_embedding", "condition_dim"),
)
_MODEL_NUMBERS = (
    *("cutoff", "switch_start", "angle_cutoff", "angle_switch_start", "edge_norm", "angle_norm"),
)


class Array(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rows", c_int64), ("columns", c_int64))


class ActivationSpec(ctypes.Structure):
    _fields_ = tuple((name, c_double) for name in ("threshold", "slope", "shift", "offset"))


class Model(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in _MODEL_SIZES),
        *((name, c_double) for name in _MODEL_NUMBERS),
        *((name, c_int64) for name in ("radial_basis", "exponential_switch", "inverse_direction")),
        *((name, ActivationSpec) for name in ("activation", "fitting_activation")),
        ("fitting_dims", Array),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("model", POINTER(Model)),
        ("weight_count", c_int64),
        ("weights", POINTER(Array)),
        *((name, Array) for name in ("edge_offsets", "close_counts", "neighbors", "vectors")),
        *((name, Array) for name in ("nodes", "conditions", "energies", "gradient")),
        *((name, Array) for name in ("descriptors", "node_gradient")),
        ("weight_gradients", POINTER(Array)),
        *(
            (name, c_int64)
            for name in ("threads", "angle_stride", "keep_products", "weights_packed")
        ),
        ("workspace", Array),
        ("workspace_needed", c_int64),
        ("error", c_char * 200),
    )


def array(tensor: Tensor, dtype: torch.dtype, flat_as_row: bool = False) -> Array:
    """Describe `tensor`, which the caller keeps alive. C++ checks shapes, but cannot see types."""
    shape = tensor.shape
    if tensor.dtype != dtype or not (
        tensor.is_cpu and tensor.is_contiguous() and 0 < len(shape) < 3
    ):
        raise ValueError(
            f"the kernels need contiguous {dtype} on the CPU, not {tensor.dtype} {shape}"
        )
    if len(shape) == 2:
        return Array(tensor.data_ptr(), *shape)
    return Array(tensor.data_ptr(), *((1, shape[0]) if flat_as_row else (shape[0], 1)))


def weight_arrays(weights: Sequence[Tensor], dtype: torch.dtype) -> "ctypes.Array[Array]":
    return (Array * len(weights))(*(array(weight, dtype, flat_as_row=True) for weight in weights))


def describe_model(model: Architecture, fitting_dims: Tensor) -> Model:
    return Model(
        *(getattr(model, name) for name in _MODEL_SIZES + _MODEL_NUMBERS),
        ["bessel", "distance", "inverse"].index(model.radial_basis),
        model.switch == "exponential",
        model.direction == "inverse",
        ActivationSpec(*astuple(Activation.named(model.activation))),
        ActivationSpec(*astuple(Activation.named(model.fitting_activation))),
        array(fitting_dims, torch.int64),
    )


def weight_order(model: Architecture) -> Iterator[str]:
    """Every name that a weight can have, in the order that `src/weights.h` reads them."""
    yield from ("edge_embedding.weight", "edge_embedding.bias", "angle_embedding")
    yield from ("pair_embedding.weight", "pair_embedding.bias")
    blocks = ("node_self", "node_symmetric", "node_message", "edge_self", "edge_angle")
    for layer in range(model.layers):
        for block in (*blocks, "angle_message", "angle_self"):
            yield from (f"layers.{layer}.{block}{end}" for end in (".weight", ".bias", "_scale"))
    for layer in range(len(model.fitting_dims)):
        for end in ("linear.weight", "linear.bias", "gate"):
            yield f"fitting.hidden.{layer}.{end}"
    yield from ("fitting.output.weight", "fitting.output.bias")
