"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from minidp.core.errors import InputError

PathLike = str | os.PathLike[str]
EXAMPLES_FILE = "check-structures.extxyz"  # beside a run's models; no folder or glob reads it


@contextmanager
def writing(path: PathLike, cure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). {cure}") from error


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """Replaces `path` at the end. After an error or a kill, its previous content is still there."""
    path = Path(path)
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    cure = "Check the folder and the free space; an earlier file of this name is unchanged."
    with writing(path, cure):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: PathLike, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def remove_partial_files(path: Path) -> None:
    """Those that killed processes left of `path`. Nothing else may be writing it."""
    for partial in path.parent.glob(f".{path.name}.*.partial"):
        partial.unlink()


def require_new(path: PathLike, overwrite: bool) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Give a file's name.")
    if os.path.exists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
