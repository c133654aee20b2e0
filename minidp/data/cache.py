"""Frames in a memory-mapped file, for data too large to hold or to parse at every start.

The file is a msgpack record for each frame, their offsets, a JSON header, and the header's
length. It is only a copy: one that is stale or cut off is made again.
"""

import glob
import hashlib
import json
import mmap
import os
from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from platformdirs import user_cache_dir

from minidp.core.files import atomic_file
from minidp.core.structure import Structure
from minidp.data.frame import Frame
from minidp.data.sources import File

_RELEASE_EVERY = 64  # reads, after which the mapped pages are handed back
_ANY_TEXT = "surrogatepass"  # a file's name need not be Unicode
# Those that readers rely on.
_LIBRARIES = ("ase", "dpdata", "cp2kdata", "h5py", "lmdb", "msgpack", "numpy", "webencodings")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def cache_path(files: Sequence[File]) -> Path:
    """One place for each choice of sources, so that a changed source replaces its old copy."""
    home = os.environ.get("MINIDP_CACHE") or user_cache_dir("minidp")
    sources = dict.fromkeys(repr(file.source) for file in files)
    name = _digest([str(Path.cwd()), *sources])[:24]
    return Path(home).expanduser() / f"{name}.frames"


@cache
def reader_digest() -> str:
    """Changes with any code that reads a frame, so that a corrected reader reads again."""
    package = Path(__file__).parent.parent
    code = [path for part in ("core", "data") for path in sorted((package / part).rglob("*.py"))]
    versions = [found.version for name in _LIBRARIES for found in distributions(name=name)]
    return _digest([versions, [path.read_text("utf-8") for path in code]])


def _stats(file: File) -> list[tuple[str, int, int, int]]:
    paths = sorted(file.path.rglob("*")) if file.path.is_dir() else [file.path]
    if file.form.startswith("dpdata:"):  # which may read the files beside it too
        paths += sorted(file.path.parent.glob(f"{glob.escape(file.path.stem)}.*"))
    stats = [(path, path.stat()) for path in paths if path.is_file()]
    return [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats]


def stamp(files: Sequence[File]) -> str:
    """Changes whenever the files' content does."""
    return _digest([reader_digest(), [(file.form, file.inside, _stats(file)) for file in files]])


def _pack_array(values: np.ndarray) -> msgpack.ExtType:
    return msgpack.ExtType(0, msgpack.packb([values.shape, values.dtype.char, values.tobytes()]))


def _unpack_array(code: int, packed: bytes) -> np.ndarray:
    return np.ndarray(*msgpack.unpackb(packed)).copy()


def write_cache(path: Path, frames: Iterable[Frame], header: dict[str, Any]) -> None:
    """`header` is read last, so making the frames may still add to it."""
    offsets, sizes = array("q", [0]), array("q")
    packer = msgpack.Packer(default=_pack_array, unicode_errors=_ANY_TEXT)
    with atomic_file(path) as file:
        for frame in frames:
            structure, labels, *rest = vars(frame).values()
            labels = {name: np.asarray(value) for name, value in labels.items()}  # an energy too
            record = packer.pack([list(vars(structure).values()), labels, *rest])
            offsets.append(offsets[-1] + file.write(record))
            sizes.append(len(frame))
        text = json.dumps(header | {"frames": len(sizes)}).encode()
        file.writelines([offsets, sizes, text, len(text).to_bytes(8, "little")])


class MappedFrames:
    def __init__(self, path: Path, stamp: str) -> None:
        with open(path, "rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = len(self._map) - 8 - int.from_bytes(self._map[-8:], "little")
        self.header = json.loads(self._map[end:-8]) if end >= 0 else {}
        if self.header["stamp"] != stamp:
            raise ValueError("stale")
        count = self.header["frames"]
        tables = np.frombuffer(self._map, np.int64, 2 * count + 1, end - 8 * (2 * count + 1))
        self._offsets, self.sizes = tables[: count + 1], tables[count + 1 :].astype(np.int32)
        self._reads = 0

    def __getitem__(self, index: int) -> Frame:
        start, stop = self._offsets[index : index + 2].tolist()
        structure, *rest = msgpack.unpackb(
            self._map[start:stop], use_list=False, ext_hook=_unpack_array, unicode_errors=_ANY_TEXT
        )
        self._reads += 1
        if self._reads % _RELEASE_EVERY == 0 and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        return Frame(Structure(*structure), *rest)
