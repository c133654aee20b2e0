"""The units that data may come in, each with its size in ASE's. See docs/units.md."""

from ase import units

ENERGIES = {"eV": 1.0, "meV": 1e-3, "Hartree": units.Hartree, "Rydberg": units.Rydberg}
ENERGIES |= {"kcal/mol": units.kcal / units.mol, "kJ/mol": units.kJ / units.mol}
LENGTHS = {"Angstrom": 1.0, "Bohr": units.Bohr, "nm": units.nm}
FORCES = {f"{e}/{r}": ENERGIES[e] / LENGTHS[r] for e in ENERGIES for r in LENGTHS}
STRESSES = {f"{e}/{r}^3": ENERGIES[e] / LENGTHS[r] ** 3 for e in ENERGIES for r in LENGTHS}
STRESSES |= {"GPa": units.GPa, "kbar": units.GPa / 10, "bar": units.bar}
