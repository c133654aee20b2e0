"""Labels that cannot be right, by physics that needs no model. See docs/checks.md."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from ase.data import chemical_symbols

from minidp.config import Source
from minidp.data.checks.bonds import Bonded, Bonds, find_bonds
from minidp.data.checks.energies import energy_outliers, energy_zero
from minidp.data.checks.finding import Finding, Settings, merged
from minidp.data.checks.pairs import find_pairs
from minidp.data.checks.readings import wrong_readings
from minidp.data.checks.sample import Part, Sample
from minidp.data.checks.sizes import length_unit, short_cutoff, too_large
from minidp.data.frame import Frame

__all__ = ["Finding", "Sample", "check", "label_settings", "source_of"]


def source_of(frame: Frame, sources: Sequence[Source]) -> Source:
    """The one that names the frame's file most closely."""
    name = os.path.normpath(frame.structure.source)

    def closeness(source: Source) -> int:
        path = os.path.normpath(source.path)
        named = name.startswith(path) or fnmatchcase(name, path.replace("**/", "*") + "*")
        return len(path) if named else 0

    return max(reversed(sources), key=closeness)


def label_settings(source: Source) -> Settings:
    """Those that change what a label or a length is read as."""
    given = {key: value for key, value in vars(source).items() if value and key != "weight_key"}
    return {k: v for k, v in given.items() if k.endswith(("_key", "_unit", "_sign", "_order"))}


def _check_alike(
    chosen: Sequence[tuple[Part, Frame]], now: Settings
) -> tuple[list[Finding], list[Bonded]]:
    """For frames that were read in one way. It also gives those whose lengths can be trusted."""
    by_file: dict[str, list[tuple[Part, Frame, Bonds | None]]] = {}
    for part, frame in chosen:
        by_file.setdefault(part[0], []).append((part, frame, find_bonds(frame.structure)))
    findings, parts = list[Finding](), dict[Part, list[Bonded]]()
    for own in by_file.values():
        if wrong := length_unit([(frame, bonds) for _, frame, bonds in own], now):
            findings.append(wrong)
        for part, frame, bonds in own:
            if bonds and not wrong:
                parts.setdefault(part, []).append((frame, bonds))
    bonded = [item for part in parts.values() for item in part]
    pairs = [find_pairs(part) for part in parts.values()]
    explained = set[str]()  # the files that already have a likelier cause than a size can give
    for finding, faulty in wrong_readings(pairs, now):
        findings.append(finding)
        explained |= {frame.structure.source for frame in faulty}
    for label in ("forces", "stress"):
        findings += too_large([b for b in bonded if b[0].structure.source not in explained], label)
    return findings, bonded


def check(
    sample: Sample,
    sources: Sequence[Source],
    cutoff: float | None,
    element_energies: tuple[Mapping[str, float], str] | None = None,
) -> list[Finding]:
    """`element_energies` come with words for whose they are. Default: the data's lone atoms'."""
    alike: dict[str, tuple[Settings, list[tuple[Part, Frame]]]] = {}
    readings: dict[str, Settings] = {}
    for part, frame in sample.chosen():
        if (file := frame.structure.source) not in readings:
            readings[file] = label_settings(source_of(frame, sources))
        alike.setdefault(repr(readings[file]), (readings[file], []))[1].append((part, frame))
    findings, bonded = list[Finding](), list[Bonded]()
    for now, chosen in alike.values():
        found, trusted = _check_alike(chosen, now)
        findings, bonded = findings + found, bonded + trusted
    lone = {chemical_symbols[number]: energy for number, energy in sample.lone_atoms.items()}
    findings += energy_zero(bonded, *element_energies or (lone, "their lone atoms' energies"))
    findings += energy_outliers(sample.kept())
    findings += short_cutoff(bonded, cutoff) if cutoff else ()
    return merged(findings)
