"""Bytes to text: UTF-8, or what a byte-order mark says."""

import io
from typing import Any, TextIO

import webencodings
from ase.io.formats import open_with_compression

from minidp.core.files import PathLike

BOM = "\ufeff"


def as_text(binary: Any) -> TextIO:
    """A buffered binary file as text, with any line ends. A byte-order mark stays, as `BOM`."""
    _, encoding = webencodings.decode(binary.peek(3)[:3], "utf-8")
    return io.TextIOWrapper(binary, encoding.name, errors="replace")


def open_text(path: PathLike) -> TextIO:
    """A file that may be compressed."""
    binary = open_with_compression(str(path), "rb")
    try:
        return as_text(binary)
    except BaseException:
        binary.close()
        raise


def read_text(path: PathLike) -> str:
    with open(path, "rb") as binary, as_text(binary) as file:
        return file.read().removeprefix(BOM)
