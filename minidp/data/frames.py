"""A data set's frames, in memory if they are few and memory-mapped if not."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from minidp.config import DataConfig, Reading, Source, validate
from minidp.config.model import head_name
from minidp.core import log
from minidp.core.errors import InputError
from minidp.core.files import PathLike, remove_partial_files, writing
from minidp.core.locks import locked
from minidp.core.structure import Structure
from minidp.core.targets import TARGETS
from minidp.data.cache import MappedFrames, cache_path, stamp, write_cache
from minidp.data.entries import read_entries
from minidp.data.frame import Entry, Frame, listed
from minidp.data.labels import in_angstrom, labelled_frame
from minidp.data.sources import File, find_files

FRAMES_IN_MEMORY, ATOMS_IN_MEMORY = 20_000, 1_000_000
_NOTES_KEPT = 100

Data = PathLike | Sequence[PathLike | Mapping[str, Any]]


class Frames:
    """A sequence of frames, or a selection from one. `renamed` gives some heads other names."""

    def __init__(
        self,
        store: list[Frame] | MappedFrames,
        chosen: np.ndarray | None = None,
        renamed: Mapping[str | None, str | None] | None = None,
    ) -> None:
        self._store, self.mapped = store, isinstance(store, MappedFrames)
        self._renamed = renamed or {}
        sizes = np.array([len(f) for f in store], int) if isinstance(store, list) else store.sizes
        self._chosen = np.arange(len(sizes), dtype=np.int32) if chosen is None else chosen
        self.sizes = sizes[self._chosen]

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: int) -> Frame:
        frame = self._store[int(self._chosen[index])]
        head = self._renamed.get(frame.head, frame.head)
        return frame if head == frame.head else replace(frame, head=head)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def _contents(self) -> tuple[set[int], set[str], dict[str | None, np.ndarray]]:
        """Atomic numbers, labels and heads, in one pass: reading a mapped frame takes time."""
        numbers, labels, codes = set[int](), set[str](), dict[str | None, int]()
        each = np.empty(len(self), np.int32)
        for index, frame in enumerate(self):
            numbers.update(frame.structure.numbers.tolist())
            labels.update(frame.labels)
            each[index] = codes.setdefault(frame.head, len(codes))
        return numbers, labels, {head: np.flatnonzero(each == code) for head, code in codes.items()}

    @cached_property
    def elements(self) -> list[str]:
        return [chemical_symbols[number] for number in sorted(self._contents[0])]

    @property
    def heads(self) -> dict[str | None, np.ndarray]:
        """Which frames each head has, in the order that the heads appear."""
        return self._contents[2]

    @cached_property
    def by_head(self) -> dict[str | None, "Frames"]:
        if len(self.heads) == 1:
            return dict.fromkeys(self.heads, self)
        return {head: self.select(which) for head, which in self.heads.items()}

    def has(self, label: str) -> bool:
        # The first frame usually has it, which spares the pass.
        return bool(self) and (label in self[0].labels or label in self._contents[1])

    def select(self, which: np.ndarray) -> "Frames":
        return Frames(self._store, self._chosen[which], self._renamed)

    def with_heads(self, renamed: Mapping[str | None, str | None]) -> "Frames":
        return Frames(self._store, self._chosen, renamed)


def _check_heads(frame: Frame, named: set[str], setting: str | None) -> None:
    """A setting may rename the one head that a file has `named`, but not join several."""
    if setting and len(named) > 1:
        raise frame.structure.error(
            f"the file names the heads {listed(sorted(named))}, which the setting head={setting} "
            "would make one. Remove that setting, or split the file."
        )
    try:
        head_name(str(frame.head))
    except ValueError as error:
        raise frame.structure.error(str(error)) from error


def _parse(files: Sequence[File], notes: list[str]) -> Iterator[Frame]:
    for file, pairs in groupby(read_entries(files), lambda pair: pair[0]):
        used, heads, count = dict[str, None](), set[str](), 0
        for _, entry in pairs:
            frame = labelled_frame(entry, file.source)
            if (head := frame.structure.head) and head not in heads:
                heads.add(head)
                _check_heads(frame, heads, file.source.head)
            used |= dict.fromkeys(frame.keys_used)
            count += 1
            yield frame
        notes.append(f"{file.path}: {count} frames; labels from {', '.join(used) or 'no key'}")
        log.info(notes[-1])


@contextmanager
def _kept_warnings() -> Iterator[dict[str, None]]:
    """Holds back the readers' warnings, to give each once, and again when the cache is read."""
    kept, show = dict[str, None](), warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is UserWarning:
            kept[str(message)] = None
        else:
            show(message, category, *place, **more)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = keep
            yield kept
    finally:
        for message in kept:
            warnings.warn(message, stacklevel=2)


def _cached(path: Path, current: str, problems: dict[str, None]) -> MappedFrames | None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # it is absent, stale or cut off
        cached = MappedFrames(path, current)
        log.info(f"Reading the parsed copy in {path}")
        for note in cached.header["notes"][:_NOTES_KEPT]:
            log.info(note)
        problems |= cached.header["warnings"]
        return cached
    return None


def _load(files: Sequence[File]) -> list[Frame] | MappedFrames:
    path, current = cache_path(files), stamp(files)
    with _kept_warnings() as problems, ExitStack() as stack:
        if cached := _cached(path, current, problems):
            return cached
        notes: list[str] = []
        parsed, frames, atoms = _parse(files, notes), [], 0
        for frame in parsed:
            frames.append(frame)
            atoms += len(frame)
            if len(frames) > FRAMES_IN_MEMORY or atoms > ATOMS_IN_MEMORY:
                with writing(path, "Set MINIDP_CACHE to another folder."):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(locked(path.with_suffix(".lock"), wait=True))
                    if cached := _cached(path, current, problems):  # another rank has written it
                        return cached
                    remove_partial_files(path)
                log.info(f"Keeping a parsed copy in {path}. MINIDP_CACHE sets the folder.")
                header = {"stamp": current, "notes": notes, "warnings": problems}
                write_cache(path, chain(frames, parsed), header)
                return MappedFrames(path, current)
        return frames


def read_frames(sources: Sequence[Source], defaults: Reading) -> Frames:
    sources = [source.within(defaults) for source in sources]
    frames = Frames(_load(find_files(sources, defaults)))
    for label in (*TARGETS, "weight"):
        for key in dict.fromkeys(getattr(source, f"{label}_key") for source in sources):
            if key and not any(key in frame.keys_seen for frame in frames):
                raise _lacking(frames, f"'{key}'", f"Correct {label}_key.")
    return frames


def _lacking(frames: Frames, what: str, cure: str) -> InputError:
    seen = sorted({key for frame in frames for key in frame.keys_seen})
    return InputError(
        f"{frames[0].structure.source}: no frame has {what}. "
        f"The keys there are: {', '.join(seen) or 'none'}. {cure}"
    )


def require_label(frames: Frames, label: str, cure: str) -> None:
    if not frames.has(label):
        raise _lacking(frames, f"a usable {label} label", cure)


def as_sources(data: Data, reading: Mapping[str, Any]) -> list[Source]:
    """For a function's `data` argument, and its settings for reading."""
    items = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not items:
        raise InputError("no data was given. Name at least one file or folder.")
    defaults = validate(Reading, dict(reading), "the settings for reading")
    return [s.within(defaults) for s in validate(DataConfig, {"train": items}, "").train]


def read_data(data: Data, **reading: Any) -> Frames:
    return read_frames(as_sources(data, reading), Reading())


def read_structures(data: Data, reading: Mapping[str, Any]) -> Iterator[tuple[Entry, Structure]]:
    """One at a time, whatever their labels: each as its file has it, and in Å."""
    for file, entry in read_entries(find_files(as_sources(data, reading))):
        yield entry, in_angstrom(entry, file.source)
