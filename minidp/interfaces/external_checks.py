"""LAMMPS input that `fix external` would get wrong with no error of LAMMPS's own."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ase.data import atomic_masses, atomic_numbers

from minidp.core.errors import InputError
from minidp.core.text import read_text

_CURE = "Use pair_style minidp instead: see `minidp plugin` and docs/lammps.md."
_PER_ATOM = r"compute \S+ \S+ (pe/atom|(centroid/)?stress/atom \S+)"
_WRONG = {
    _PER_ATOM + r"( .*\b(fix|virial)\b.*)?": "would leave the model out",
    r"compute \S+ \S+ heat/flux .*": "would leave the model out",
    r"fix \S+ \S+ (atom/swap|gcmc|widom|sgcmc|mol/swap) .*": "would not see the model's energy",
    r"neigh_modify .*\b(include|exclude(?! none))\b.*": "would not apply to the model",
    r"run_style respa\b.*": "would get no forces",
}
_NEEDS_PAIR = rf"compute \S+ \S+ rdf (?!.*cutoff).*|{_PER_ATOM} .*\bpair\b.*"
_SETS_FORCES = r"fix \S+ \S+ (setforce|aveforce|lineforce|planeforce|freeze|shake|rattle)\b.*"


def _commands(text: str, seen: set[Path]) -> Iterator[str]:
    """Each on one line, with single spaces and no comment; those of included files too."""
    for line in re.sub(r"&[ \t]*\r?\n", " ", text).splitlines():
        yield (command := " ".join(line.partition("#")[0].split()))
        name = command.removeprefix("include ").strip("\"'")
        if command.startswith("include ") and (path := Path(name)).is_file() and path not in seen:
            yield from _commands(read_text(path), seen | {path})


class InputChecks:
    """Follows one LAMMPS's input, to know which commands are in force together with the model."""

    def __init__(self) -> None:
        self._in_force: dict[str, str] = {}  # by what they define, such as "fix 1"; in order

    def check(self, text: str) -> None:
        for command in _commands(text, set()):
            word, name, *_ = [*command.split(), "", ""]
            if word == "clear":
                self._in_force.clear()
            elif word in ("unfix", "uncompute"):
                self._in_force.pop(f"{word[2:]} {name}", None)
            elif word in ("fix", "compute"):
                self._in_force[f"{word} {name}"] = command
            elif word in ("run_style", "pair_style") or re.match(r"neigh_modify .*clude ", command):
                self._in_force[word] = command
            elif word in ("run", "minimize", "rerun"):
                self._check_run()
        self._check_run(complete=False)  # the run may come by way of `if`, or of `instance`

    def _check_run(self, complete: bool = True) -> None:
        commands = list(self._in_force.values())
        models = [i for i, each in enumerate(commands) if re.match(r"fix \S+ \S+ external ", each)]
        if not models:
            return
        wrong = dict(_WRONG)
        if complete and "pair_style" not in self._in_force:
            wrong[_NEEDS_PAIR] = "needs a pair style"
        for place, command in enumerate(commands):
            for pattern, problem in wrong.items():
                if re.fullmatch(pattern, command):
                    raise InputError(f"with fix external, '{command}' {problem}. {_CURE}")
            if place < models[-1] and re.fullmatch(_SETS_FORCES, command):
                raise InputError(
                    f"'{command}' would act before the model adds its forces. "
                    "Put it after the model's fix, or use pair_style minidp."
                )


def check_masses(elements: Sequence[str], masses: Sequence[float]) -> None:
    """An isotope, or one mass for all, is no mistake. The right masses in another order are."""
    usual = {symbol: atomic_masses[atomic_numbers[symbol]] for symbol in elements}
    nearest = [min(usual, key=lambda symbol: abs(usual[symbol] - mass)) for mass in masses]
    close = all(abs(usual[s] - mass) < 0.02 * mass for s, mass in zip(nearest, masses, strict=True))
    if close and set(nearest) == set(elements) and nearest != list(elements):
        raise InputError(
            f"the elements are given as {' '.join(elements)}, but the masses are those of "
            f"{' '.join(nearest)}. Correct the order. If it is meant, use pair_style minidp."
        )
