"""Find the build of the kernels that suits this processor."""

import ctypes
import functools
import hashlib
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch  # noqa: F401  # first, so that the kernels share its OpenMP threads

from minidp.core.errors import InputError

_LEVELS = ["portable", "avx2", "avx512"]
SOURCES = Path(__file__).parents[2] / "cpp"  # only a checkout has them


@functools.cache
def open_library(name: str) -> ctypes.CDLL | None:
    spec = find_spec(f"{__package__}._{name}")
    try:
        return ctypes.CDLL(spec.origin) if spec else None
    except OSError:  # such as one built on another kind of machine
        return None


def _source_digest() -> bytes:
    """As cpp/CMakeLists.txt computes it."""
    files = [*SOURCES.glob("*/*.h"), *SOURCES.glob("*/*.cpp"), SOURCES / "CMakeLists.txt"]
    digests = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    return hashlib.sha256(";".join(digests).encode()).hexdigest().encode()


@functools.cache
def instruction_sets() -> list[str]:
    """Those that were built and that this processor runs, the fastest last."""
    if not (library := open_library("python")):
        return []
    library.minidp_source_digest.restype = ctypes.c_char_p
    if (
        SOURCES / "core/interface.h"
    ).exists() and library.minidp_source_digest() != _source_digest():
        raise InputError(
            f"the native kernels are stale: {SOURCES} has changed since they were built. "
            "Run `make build`, or `pip install -e .` again."
        )
    return _LEVELS[: library.minidp_instruction_sets()]


def chosen_instruction_set() -> str:
    available = instruction_sets()
    name = os.environ.get("MINIDP_INSTRUCTION_SET") or available[-1]
    if name not in available:
        raise InputError(
            f"MINIDP_INSTRUCTION_SET is {name}. Here it can be {', '.join(available)}."
        )
    return name


def call(name: str, *arguments: Any, library: str = "python") -> int:
    """A function of `cpp/python`. Arrays must be contiguous, and of the types that it reads."""
    converted: list[Any] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            converted.append(ctypes.c_void_p(value.ctypes.data))
        elif isinstance(value, int):
            converted.append(ctypes.c_int64(value))
        else:
            converted.append(ctypes.byref(value) if isinstance(value, ctypes.Structure) else value)
    return getattr(open_library(library), f"minidp_{name}")(*converted)


def _end_openmp_threads() -> None:
    """A forked child has none of them, and GNU's OpenMP would wait for them for ever."""
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(1)  # they start again when they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_openmp_threads)
