"""Short simulations that try a model: a relaxation, elastic constants, and MD. Each stops at a
deadline, by `time.monotonic`."""

import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.filters import FrechetCellFilter
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS, LBFGS
from ase.stress import voigt_6_to_full_3x3_strain

STRAIN, FORCE_TOLERANCE, RELAXATION_STEPS = 0.005, 2e-3, 300
HEATING_STEPS, MD_STEPS = 400, 2000
_BRAGG_PEAK = 0.5  # of the structure factor's most. A liquid's is about log(atoms) / atoms


def is_crystalline(atoms: Atoms) -> bool:
    """Whether nearly all atoms scatter in phase for some wavelength from 1 to 4 Å."""
    axes = [np.arange(-n, n + 1) for n in np.minimum(atoms.cell.lengths(), 20).astype(int)]
    orders = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    waves = orders @ atoms.cell.reciprocal()
    waves = waves[np.abs(np.linalg.norm(waves, axis=1) - 0.625) < 0.375]
    amplitudes = sum(np.exp(2j * np.pi * waves @ position) for position in atoms.positions)
    return bool(np.abs(amplitudes / len(atoms)).max(initial=0) ** 2 > _BRAGG_PEAK)


def until(deadline: float, items: Iterable[Any], least: int = 1) -> Iterator[Any]:
    """The `least` first items, and then those that there is time for."""
    for count, item in enumerate(items, 1):
        yield item
        if count >= least and time.monotonic() > deadline:
            return


def relax(
    atoms: Atoms, deadline: float, cell: bool = False, tolerance: float = FORCE_TOLERANCE
) -> bool:
    """In place. Whether it converged."""
    target: Any = FrechetCellFilter(atoms) if cell else atoms
    method = BFGS if len(atoms) <= 100 else LBFGS  # which is quicker, but strays where E is concave
    with method(target, logfile=None) as optimizer, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "logm result")  # of rounding, in the cell filter
        return any(until(deadline, optimizer.irun(tolerance, RELAXATION_STEPS)))


def _elastic_constants(atoms: Atoms, deadline: float) -> list[list[float]] | None:
    stresses = []
    for strain in STRAIN * np.concatenate([np.eye(6), -np.eye(6)]):
        strained = atoms.copy()
        strained.calc = atoms.calc
        strained.set_cell(atoms.cell @ voigt_6_to_full_3x3_strain(strain), scale_atoms=True)
        if not relax(strained, deadline):
            return None
        stresses.append(strained.get_stress())
    constants = np.subtract(stresses[:6], stresses[6:]) / (2 * STRAIN * units.GPa)
    return ((constants + constants.T) / 2).tolist()


def relax_crystal(atoms: Atoms, deadline: float) -> dict[str, Any]:
    """In place. The elastic constants are in GPa, in Voigt order, with the atoms relaxed."""
    converged = relax(atoms, deadline, cell=True)
    return {
        "converged": converged,
        "cell": atoms.cell.cellpar().tolist(),
        "elastic_constants": _elastic_constants(atoms, deadline) if converged else None,
    }


def time_step(atoms: Atoms) -> float:
    """In fs: 0.5 with hydrogen, and up to 4 for heavy atoms."""
    return min(4.0, round(0.5 * atoms.get_masses().min() ** 0.5, 1))


def thermostat(atoms: Atoms, kelvin: float, step: float, rng: np.random.Generator) -> Langevin:
    """With new velocities. It settles in about a hundred steps."""
    spread = np.sqrt(units.kB * kelvin * atoms.get_masses())[:, None]
    atoms.set_momenta(spread * rng.normal(size=(len(atoms), 3)))
    step *= units.fs
    return Langevin(atoms, step, temperature_K=kelvin, friction=0.01 / step, fixcm=False, rng=rng)


def hot_run(atoms: Atoms, kelvin: float, deadline: float) -> dict[str, Any]:
    """Heat, then run at constant energy. Energies are in meV for each atom, and times in ps."""
    step = time_step(atoms) / 2
    heating = thermostat(atoms, kelvin, 2 * step, np.random.default_rng(0)).irun(HEATING_STEPS)
    list(until((time.monotonic() + deadline) / 2, heating))  # for at most half of the time
    steps = until(deadline, VelocityVerlet(atoms, step * units.fs).irun(MD_STEPS), least=3)
    energies = [1000 * atoms.get_total_energy() / len(atoms) for _ in steps]
    times, changes = step / 1000 * np.arange(len(energies)), np.subtract(energies, energies[0])
    return {
        "kelvin": kelvin,
        "final_kelvin": atoms.get_temperature(),
        "time": float(times[-1]),
        "drift": float(np.polyfit(times, changes, 1)[0]),
        "largest_change": float(np.abs(changes).max()),
        "times": times[::10].tolist(),
        "energies": changes[::10].tolist(),
    }
