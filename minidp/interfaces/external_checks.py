"""LAMMPS input that `fix external` would get wrong with no error of LAMMPS's own."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ase.data import atomic_masses, atomic_numbers

from minidp.core.errors import InputError
from minidp.core.text import read_text

_CURE = "Use pair_style minidp instead: see `minidp plugin` and docs/lammps.md."
_WRONG = {
    r"compute \S+ \S+ (pe/atom|(centroid/)?stress/atom \S+)( .*\b(fix|virial)\b.*)?": (
        "would leave the model out"
    ),
    r"compute \S+ \S+ heat/flux .*": "would leave the model out",
    r"fix \S+ \S+ (atom/swap|gcmc|widom|sgcmc|mol/swap) .*": "would not see the model's energy",
    r"neigh_modify .*\b(include|exclude(?! none))\b.*": "would not apply to the model",
    r"run_style respa\b.*": "would get no forces",
}
_SETS_FORCES = r"fix (\S+) \S+ (setforce|aveforce|lineforce|planeforce|freeze|shake|rattle)\b.*"


def _commands(text: str, seen: set[Path]) -> Iterator[str]:
    """Each on one line, with single spaces and no comment; those of included files too."""
    for line in re.sub(r"&[ \t]*\r?\n", " ", text).splitlines():
        yield (command := " ".join(line.partition("#")[0].split()))
        name = command.removeprefix("include ").strip("\"'")
        if command.startswith("include ") and (path := Path(name)).is_file() and path not in seen:
            yield from _commands(read_text(path), seen | {path})


class InputChecks:
    """Reads one LAMMPS's input, in order."""

    def __init__(self) -> None:
        self._has_model = self._has_pair = False
        self._early_fixes: dict[str, str] = {}

    def check(self, text: str) -> None:
        for command in _commands(text, set()):
            for pattern, problem in _WRONG.items():
                if re.fullmatch(pattern, command):
                    raise InputError(f"with fix external, '{command}' {problem}. {_CURE}")
            self._has_pair |= command.startswith("pair_style ")
            if re.match(r"compute \S+ \S+ rdf (?!.*cutoff)", command) and not self._has_pair:
                raise InputError(f"'{command}' needs a pair style's cutoff. {_CURE}")
            if not self._has_model:
                self._check_order(command)

    def _check_order(self, command: str) -> None:
        if fix := re.fullmatch(_SETS_FORCES, command):
            self._early_fixes[fix[1]] = command
        elif command.startswith("unfix "):
            self._early_fixes.pop(command.split()[1], None)
        elif re.match(r"fix \S+ \S+ external ", command):
            if early := next(iter(self._early_fixes.values()), None):
                raise InputError(
                    f"'{early}' would act before the model adds its forces. "
                    f"Put it after the model's fix. Or else: {_CURE}"
                )
            self._has_model = True


def check_masses(elements: Sequence[str], masses: Sequence[float]) -> None:
    """An isotope is no mistake, but another type's mass is."""
    usual = {symbol: atomic_masses[atomic_numbers[symbol]] for symbol in elements}
    for number, (symbol, mass) in enumerate(zip(elements, masses, strict=True), 1):
        nearest = min(usual, key=lambda each: abs(usual[each] - mass))
        if nearest != symbol and abs(usual[nearest] - mass) < 2e-3 * mass:
            raise InputError(
                f"atom type {number} is given as {symbol}, but has the mass of {nearest}. "
                "Correct the order of the elements. If this is meant, pair_style minidp allows it."
            )
