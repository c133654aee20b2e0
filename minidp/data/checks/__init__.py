"""Labels that cannot be right, by physics that needs no model. See docs/checks.md."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain

from ase.data import chemical_symbols

from minidp.config import Reading, Source
from minidp.data.checks import sizes
from minidp.data.checks.common import Bonded, Finding, Settings, find_bonds, grouped
from minidp.data.checks.pairs import find_pairs
from minidp.data.checks.readings import wrong_readings
from minidp.data.checks.sample import Part, Sample
from minidp.data.frame import Frame, listed


def source_of(frame: Frame, sources: Sequence[Source]) -> Source:
    """The one that names the frame's file most closely."""
    name = os.path.normpath(frame.structure.source)

    def closeness(source: Source) -> int:
        path = os.path.normpath(source.path)
        named = name.startswith(path) or fnmatchcase(name, path.replace("**/", "*") + "*")
        return len(path) if named else 0

    return max(reversed(sources), key=closeness)


def label_settings(source: Reading) -> Settings:
    """Those that change what a label or a length is read as."""
    given = {key: value for key, value in vars(source).items() if value and key != "weight_key"}
    return {k: v for k, v in given.items() if k.endswith(("_key", "_unit", "_sign", "_order"))}


def _check_alike(
    chosen: Sequence[tuple[Part, Frame]], now: Settings, trusted: list[Bonded]
) -> Iterator[Finding]:
    """For frames that were read in one way. Those of a right length unit are added to `trusted`."""
    parts: dict[Part, list[Bonded]] = defaultdict(list)
    for own in grouped(chosen, lambda item: item[0][0]):  # by the file of their part
        bonded = [(frame, find_bonds(frame.structure)) for _, frame in own]
        if wrong := sizes.length_unit(bonded, now):
            yield wrong
        for (part, _), (frame, bonds) in zip(own, bonded, strict=True):
            if bonds and not wrong:
                parts[part].append((frame, bonds))
    trusted += chain(*parts.values())
    explained = set()  # the files that already have a likelier cause than a size can give
    for finding, faulty in wrong_readings([find_pairs(part) for part in parts.values()], now):
        yield finding
        explained |= {frame.structure.source for frame in faulty}
    others = [item for item in chain(*parts.values()) if item[0].structure.source not in explained]
    for label in ("forces", "stress"):
        yield from sizes.too_large(others, label)


def check(
    sample: Sample,
    sources: Sequence[Source],
    cutoff: float | None,
    element_energies: tuple[Mapping[str, float], str, str] | None = None,
) -> list[Finding]:
    """`element_energies` come with words for whose they are, and with a cure. Default: the data's
    lone atoms'."""
    chosen = sample.chosen()
    one_each = {frame.structure.source: frame for _, frame in chosen}
    now = {file: label_settings(source_of(frame, sources)) for file, frame in one_each.items()}
    findings: list[Finding] = []
    bonded: list[Bonded] = []
    for alike in grouped(chosen, lambda item: repr(now[item[1].structure.source])):
        findings += _check_alike(alike, now[alike[0][1].structure.source], bonded)
    lone = {chemical_symbols[number]: energy for number, energy in sample.lone_atoms.items()}
    given = element_energies or (lone, "their lone atoms' energies", "remove the lone atoms")
    findings += sizes.energy_zero(bonded, *given)
    findings += sizes.energy_outliers(sample.kept())
    findings += sample.twins.conflicts()
    findings += sizes.short_cutoff(bonded, cutoff) if cutoff else ()
    same = grouped(findings, lambda found: (found.problem, found.sure))  # in several files
    return [replace(own[0], where=listed(found.where for found in own)) for own in same]
