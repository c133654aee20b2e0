"""From the paths that a user gives to frames."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from minidp.config.schema import LabelKeys
from minidp.data.deepmd import is_system, read_system
from minidp.data.extxyz import read_extxyz
from minidp.data.frame import LABELS, Frame
from minidp.data.labels import labelled_frame
from minidp.errors import InputError
from minidp.files import PathLike

log = logging.getLogger("minidp")
_EXTXYZ = re.compile(r"[^.].*\.(ext)?xyz(\.(gz|bz2|xz))?", re.IGNORECASE)


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Files and DeePMD systems under `path`, each once however many names lead to it."""
    if path.resolve() in visited:
        return
    visited.add(path.resolve())
    if not path.is_dir() or is_system(path):
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith(".") and (child.is_dir() or _EXTXYZ.fullmatch(child.name)):
            yield from _walk(child, visited)


def _expand(patterns: Iterable[PathLike]) -> list[Path]:
    sources: dict[Path, Path] = {}
    for pattern in map(os.path.expanduser, patterns):
        matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not matches:
            raise InputError(f"{pattern}: no such file or folder. Paths start at {Path.cwd()}.")
        found = [source for match in sorted(matches) for source in _walk(Path(match), set())]
        if not found:
            raise InputError(f"{pattern}: holds no .xyz, .extxyz or DeePMD data. Check the path.")
        sources |= {source.resolve(): source for source in found}
    return list(sources.values())


def read_frames(patterns: Iterable[PathLike], keys: LabelKeys) -> list[Frame]:
    frames: list[Frame] = []
    for path in _expand(patterns):
        if path.is_dir():
            new = list(read_system(path))
        else:
            new = [labelled_frame(atoms, name, keys) for atoms, name in read_extxyz(path)]
        if not new:
            raise InputError(f"{path}: holds no frames. Remove it from the list, or fill it.")
        used = dict.fromkeys(key for frame in new for key in frame.keys_used)
        log.info("%s: %d frames; labels from %s", path, len(new), ", ".join(used) or "no key")
        frames += new
    for label in LABELS:
        if key := getattr(keys, f"{label}_key"):
            require_label(frames, label, f"Correct the {label} key '{key}'.")
    return frames


def require_label(frames: Sequence[Frame], label: str, cure: str) -> None:
    if all(getattr(frame, label) is None for frame in frames):
        seen = sorted({key for frame in frames for key in frame.keys_seen})
        source = frames[0].structure.name.rpartition(",")[0]
        raise InputError(
            f"{source}: no frame has a usable {label} label. "
            f"The keys there are: {', '.join(seen) or 'none'}. {cure}"
        )
