"""Bytes to text: UTF-8, or what a byte-order mark says."""

import io
from typing import Any, TextIO

import webencodings

from minidp.core.files import PathLike

BOM = "\ufeff"


def as_text(binary: Any) -> TextIO:
    """A buffered binary file as text, with any line ends. A byte-order mark stays, as `BOM`."""
    _, encoding = webencodings.decode(binary.peek(3)[:3], "utf-8")
    return io.TextIOWrapper(binary, encoding.name, errors="replace")


def read_text(path: PathLike) -> str:
    with open(path, "rb") as binary, as_text(binary) as file:
        return file.read().removeprefix(BOM)
