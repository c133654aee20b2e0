"""The units that data may come in, each with its size in ASE's. See docs/units.md."""

import re
from collections.abc import Mapping

from ase import units

ENERGIES = {"eV": 1.0, "meV": 1e-3, "Hartree": units.Hartree, "Rydberg": units.Rydberg}
ENERGIES |= {"kcal/mol": units.kcal / units.mol, "kJ/mol": units.kJ / units.mol}
LENGTHS = {"Angstrom": 1.0, "Bohr": units.Bohr, "nm": units.nm}
FORCES = {f"{e}/{r}": ENERGIES[e] / LENGTHS[r] for e in ENERGIES for r in LENGTHS}
STRESSES = {f"{e}/{r}^3": ENERGIES[e] / LENGTHS[r] ** 3 for e in ENERGIES for r in LENGTHS}
STRESSES |= {"GPa": units.GPa, "kbar": units.GPa / 10, "bar": units.bar}
DIPOLES = {"e*Angstrom": 1.0, "Debye": units.Debye, "e*Bohr": units.Bohr}

_SPELLINGS = {
    r"/(au|a\.u\.)$": "/bohr",
    r"(å|angstroe?ms?|ang\b\.?|\baa?\b)": "angstrom",
    r"\b(ha|eh|e_h|hartrees)\b": "hartree",
    r"\b(ryd?|rydbergs)\b": "rydberg",
    r"\bbohrs\b": "bohr",
    r"_mol\b": "/mol",
    r"^kb$": "kbar",
    r"^e[*·.]?(a|angstrom)$": "e*angstrom",
    r"^e[*·.]?(a0|bohr)$": "e*bohr",
    r"^d$": "debye",
}
_ATOMIC = ("Hartree", "Bohr", "Hartree/Bohr", "Hartree/Bohr^3", "e*Bohr")


def unit_name(text: str, sizes: Mapping[str, float]) -> str | None:
    """Which of `sizes` a spelling such as `Ha/bohr`, `eV/A**3` or `a.u.` means."""
    if text in sizes:
        return text
    if text.startswith("Me"):  # an MeV is not an meV
        return None
    plain = re.sub(r"(\^|\*\*)?[3³]$", "^3", text.lower().replace(" ", ""))
    if plain in ("au", "a.u.", "atomic"):
        return next((name for name in _ATOMIC if name in sizes), None)
    for pattern, word in _SPELLINGS.items():
        plain = re.sub(pattern, word, plain)
    return next((name for name in sizes if name.lower() == plain), None)
