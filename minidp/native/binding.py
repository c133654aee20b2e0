"""The structs of `cpp/` for ctypes, field by field."""

import ctypes
import math
from ctypes import POINTER, c_char, c_char_p, c_double, c_int64, c_void_p

import numpy as np
import torch
from torch import Tensor

from minidp.graph import Graph

DONE, WORKSPACE_TOO_SMALL, INVALID = range(3)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Array(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("rows", c_int64), ("columns", c_int64))

    @classmethod
    def of(cls, tensor: Tensor, dtype: torch.dtype) -> "Array":
        """The caller keeps `tensor` alive. C++ checks shapes, but cannot see types."""
        if tensor.dtype != dtype or not (tensor.is_cpu and tensor.is_contiguous()):
            raise ValueError(f"the kernels need contiguous {dtype} on the CPU, not {tensor.dtype}")
        shape = tensor.shape
        *rows, columns = shape if len(shape) > 1 else (*shape, 1)
        return cls(tensor.data_ptr(), math.prod(rows), columns)


class NamedArray(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("array", Array))


class Call(ctypes.Structure):
    _fields_ = (
        ("kernels", c_void_p),
        ("weight_count", c_int64),
        ("weights", POINTER(NamedArray)),
        ("readout", c_char_p),
        ("scale", c_double),
        *_fields(Array, "types edge_offsets neighbors vectors nodes conditions"),
        *_fields(Array, "energies gradient descriptors node_gradient weight_gradients"),
        ("ghosts", c_int64),
        *_fields(c_void_p, "exchange context"),
        *_fields(c_int64, "threads spare_bytes weights_packed"),
        ("workspace", Array),
        *_fields(c_int64, "workspace_needed exchange_width needs_order"),
        ("error", c_char * 200),
    )

    @classmethod
    def on(cls, graph: Graph) -> "Call":
        return cls(
            types=Array.of(graph.types, torch.int64),
            edge_offsets=Array.of(graph.edge_offsets, torch.int64),
            neighbors=Array.of(graph.neighbors, torch.int64),
            vectors=Array.of(graph.vectors, torch.float64),
        )


class RepulsionTables(ctypes.Structure):
    _fields_ = (
        ("kinds", c_int64),
        ("cutoff", c_double),
        *_fields(POINTER(c_double), "charges contact_distances crowding"),
    )

    @classmethod
    def of(cls, cutoff: float, *tables: np.ndarray) -> "RepulsionTables":
        copies = [(c_double * x.size).from_buffer(x.astype(np.float64, "C").data) for x in tables]
        return cls(len(tables[0]), cutoff, *copies)  # which keeps them alive


class AddedTerms(ctypes.Structure):
    _fields_ = (("element_energies", c_void_p), ("repulsion", RepulsionTables))


class Batch(ctypes.Structure):
    _fields_ = (
        ("frames", c_int64),
        *_fields(c_void_p, "atom_offsets energy energies forces strain gradient repulsions"),
        ("atom_strain", c_void_p),
    )


class Update(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "weights first second gradient scales rest average matrices"),
        *_fields(c_int64, "matrix_count adam_start table_start table_width size threads"),
        *_fields(c_double, "clip rate muon_decay adam_decay average_share"),
        *_fields(c_double, "momentum beta1 beta2 epsilon step iterations"),
        ("quintic", c_double * 3),
    )


class EdgeRules(ctypes.Structure):
    _fields_ = (
        ("cutoff", c_double),
        *_fields(c_int64, "max_edges ordered threads"),
        ("least_distance", c_double),
    )


class SkinList(ctypes.Structure):
    _fields_ = (("atoms", c_int64), *_fields(c_void_p, "positions cell starts candidates"))
