"""Find the build of the kernels that suits this processor."""

import ctypes
import functools
import os
from importlib.util import find_spec

import torch  # noqa: F401  # first, so that the kernels share its OpenMP threads

from minidp.errors import InputError
from minidp.ops.native.binding import Call, Model

_LEVELS = ["portable", "avx2", "avx512"]


@functools.cache
def _open(instruction_set: str, precision: str) -> ctypes.CDLL | None:
    spec = find_spec(f"{__package__}._{instruction_set}_{precision}")
    try:
        library = ctypes.CDLL(spec.origin) if spec else None
    except OSError:
        return None
    current = library and library.minidp_interface_bytes() == sum(map(ctypes.sizeof, (Call, Model)))
    return library if current else None


def instruction_sets() -> list[str]:
    """Those that were built and that this processor runs, the fastest last."""
    portable = _open("portable", "float32")
    runnable = _LEVELS[: portable.minidp_processor_level() + 1] if portable else []
    return [name for name in runnable if _open(name, "float32") and _open(name, "float64")]


def load_library(precision: str) -> tuple[str, ctypes.CDLL]:
    available = instruction_sets()
    name = os.environ.get("MINIDP_INSTRUCTION_SET") or available[-1]
    library = _open(name, precision) if name in available else None
    if library is None:
        raise InputError(
            f"MINIDP_INSTRUCTION_SET is {name}. Here it can be {', '.join(available)}."
        )
    return name, library
