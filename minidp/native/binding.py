"""`cpp/core/interface.h` for ctypes, field by field."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_char, c_double, c_int64, c_void_p

import numpy as np
import torch
from torch import Tensor

DONE, WORKSPACE_TOO_SMALL, INVALID = range(3)


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Array(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rows", c_int64), ("columns", c_int64))


class ActivationSpec(ctypes.Structure):
    _fields_ = fields(c_double, "threshold slope shift offset")


class FittingSpec(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "node_dim condition_dim gates layers"),
        ("dims", c_int64 * 16),
        ("activation", ActivationSpec),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("model", c_void_p),
        ("fitting", FittingSpec),
        ("weight_count", c_int64),
        ("weights", POINTER(Array)),
        *fields(Array, "types edge_offsets neighbors vectors nodes conditions"),
        *fields(Array, "energies gradient descriptors node_gradient"),
        ("weight_gradients", POINTER(Array)),
        ("ghosts", c_int64),
        *fields(c_void_p, "exchange context"),
        *fields(c_int64, "threads spare_bytes weights_packed"),
        ("workspace", Array),
        ("workspace_needed", c_int64),
        ("error", c_char * 200),
    )


class RepulsionTables(ctypes.Structure):
    """In `cpp/model/repulsion.h`."""

    _fields_ = (
        ("kinds", c_int64),
        ("cutoff", c_double),
        *fields(POINTER(c_double), "charges contact_distances crowding"),
    )

    @classmethod
    def of(cls, cutoff: float, *tables: np.ndarray) -> "RepulsionTables":
        copies = [(c_double * x.size).from_buffer(x.astype(np.float64, "C").data) for x in tables]
        return cls(len(tables[0]), cutoff, *copies)  # which keeps them alive


class Terms(ctypes.Structure):
    """In `cpp/model/terms.h`."""

    _fields_ = (
        ("force_pass", c_void_p),
        ("energy_scale", c_double),
        ("element_energies", c_void_p),
        ("repulsion", RepulsionTables),
    )


def array(tensor: Tensor, dtype: torch.dtype, flat_as_row: bool = False) -> Array:
    """Describe `tensor`, which the caller keeps alive. C++ checks shapes, but cannot see types."""
    shape = tensor.shape
    if tensor.dtype != dtype or not (tensor.is_cpu and tensor.is_contiguous() and shape):
        raise ValueError(
            f"the kernels need contiguous {dtype} on the CPU, not {tensor.dtype} {shape}"
        )
    if len(shape) == 1 and not flat_as_row:
        return Array(tensor.data_ptr(), shape[0], 1)
    return Array(tensor.data_ptr(), math.prod(shape[:-1]), shape[-1])


def weight_arrays(weights: Sequence[Tensor], dtype: torch.dtype) -> "ctypes.Array[Array]":
    return (Array * len(weights))(*(array(weight, dtype, flat_as_row=True) for weight in weights))
