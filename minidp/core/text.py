"""Bytes to text: UTF-8, or what a byte-order mark says."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

import webencodings
from ase.io.formats import open_with_compression

from minidp.core.files import PathLike

BOM = "\ufeff"


def open_text(path: PathLike) -> TextIO:
    """A file that may be compressed, with any line ends. A byte-order mark stays, as `BOM`."""
    binary: Any = open_with_compression(str(path), "rb")
    try:
        _, encoding = webencodings.decode(binary.peek(3)[:3], "utf-8")
    except BaseException:
        binary.close()
        raise
    return io.TextIOWrapper(binary, encoding.name, errors="replace")


def read_lines(path: PathLike) -> Iterator[str]:
    with suppress(EOFError), open_text(path) as file:  # a compressed file is cut off like any
        yield from (line.lstrip(BOM) for line in file)
