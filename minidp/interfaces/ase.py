"""The ASE calculator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator

from minidp.core.errors import InputError
from minidp.core.structure import INPUT_KEYS, Structure, atoms_inputs, frame_head
from minidp.core.targets import NO_PERIODIC_DIPOLE
from minidp.potential import ModelLike, Potential, as_potential
from minidp.potential.ensemble import Ensemble, force_deviations, mean

_DEVIATIONS = ["force_deviation", "force_deviations", "energy_deviation"]
_NOVELTIES = ["novelty", "novelties"]


class _Results(dict[str, Any]):
    """ASE's results. Deviations and novelties can be looked up too, but are not listed, because
    ASE refuses to copy or to check a name that it does not know."""

    def __init__(self, unlisted: Mapping[str, Any]) -> None:
        self.unlisted = unlisted

    def __missing__(self, name: str) -> Any:
        return self.unlisted[name]

    def __contains__(self, name: object) -> bool:
        return name in self.unlisted or super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, self.unlisted.get(name, default))


def _state(atoms: Atoms) -> tuple[str | None, dict[str, bytes]]:
    return frame_head(atoms.info), {key: x.tobytes() for key, x in atoms_inputs(atoms).items()}


class Calculator(calculator.Calculator):
    """Energy, forces and stress from one evaluation.

    `model` is a model file or a potential. A list of them gives their mean, and the properties
    `force_deviation` (the largest of each atom's `force_deviations`, in eV/Å) and
    `energy_deviation` (eV/atom). `dtype`, `ops`, `device` and `head` are as in `minidp.load`; for
    a potential, they default to its own. A model that has learnt dipoles has `dipole` too.

    The property `novelty` is the largest of each atom's `novelties`; above 1 is outside the
    training data. Once it has been asked for, each evaluation includes it.

    `set` takes `head`, and a `charge`, `spin` or `fparam` for atoms that state none.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "stresses"]  # noqa: RUF012

    def __init__(
        self,
        model: ModelLike | Sequence[ModelLike],
        *,
        dtype: str | torch.dtype | None = None,
        ops: Mapping[str, Any] | None = None,
        device: str | torch.device | None = None,
        head: str | None = None,
    ) -> None:
        super().__init__()
        models: Any = model if isinstance(model, list | tuple) else [model]
        self._use([as_potential(each, dtype, ops, device, head) for each in models])
        self._state: object = None
        self._novelty = False

    def _use(self, members: Sequence[Potential]) -> None:
        self._ensemble, self.potential = Ensemble(members), members[0]
        self.origins = [member.origin for member in members]  # whom a student credits
        self.implemented_properties = list(type(self).implemented_properties)
        if len(members) > 1:
            self.implemented_properties += _DEVIATIONS
        if all(member.has_dipoles for member in members):
            self.implemented_properties.append("dipole")

    def set(self, **settings: Any) -> dict[str, Any]:
        """None takes a charge, a spin or parameters away again."""
        if unknown := settings.keys() - {"head", *INPUT_KEYS}:
            raise InputError(
                f"'{min(unknown)}' cannot be set. Set charge, spin, fparam or head; for dtype, ops "
                "or device, make a new Calculator."
            )
        if settings.get("fparam") is not None and not self.potential.architecture.frame_parameters:
            raise InputError(f"{self.potential.source} reads no fparam. Set none.")
        if "head" in settings:
            self._use([member.with_head(settings["head"]) for member in self._ensemble.members])
        if settings:
            self.reset()
        self.parameters.update(settings)
        return settings

    def get_spin_polarized(self) -> bool:
        """Without this, ASE ties a calculator to itself, and a discarded one keeps its memory."""
        return False

    def _get_name(self) -> str:
        return "minidp"

    def get_property(self, name: str, atoms: Any = None, allow_calculation: bool = True) -> Any:
        # Not listed from the start, since ASE asks for all that is listed when it writes a frame.
        if name in _NOVELTIES and name not in self.implemented_properties:
            self.implemented_properties = self.implemented_properties + _NOVELTIES
        if name == "dipole" and name not in self.implemented_properties:
            problem = "this model, or this head of it, learnt no dipoles. Train on some."
            raise calculator.PropertyNotImplementedError(problem)
        return super().get_property(name, atoms, allow_calculation)

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        """What has changed. Exact, and several times faster than ASE's comparison."""
        if self.atoms is None:
            return list(calculator.all_changes)
        changes = [
            name
            for name in ("positions", "numbers", "cell", "pbc")
            if not np.array_equal(getattr(atoms, name), getattr(self.atoms, name))
        ]
        # Against a snapshot, because ASE's copy shares the arrays in `info`.
        return changes if _state(atoms) == self._state else [*changes, "info"]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = None,
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        self.results = {}  # so that an error leaves no stale numbers behind
        if atoms is not None:
            self.atoms = atoms.copy()
        assert self.atoms is not None
        self._state = _state(self.atoms)
        structure = Structure.from_atoms(self.atoms, "the calculator's atoms").given(
            self.parameters
        )
        atom_stress = "stresses" in (properties or ())
        novelty = self._novelty or any(name in _NOVELTIES for name in properties or ())
        if (dipole := "dipole" in (properties or ())) and structure.pbc.any():
            raise structure.error(NO_PERIODIC_DIPOLE)
        for member in self._ensemble.members if dipole else ():
            member.require_learnt_dipole(structure)
        each = self._ensemble.predict(structure, atom_stress, novelty=novelty, dipole=dipole)
        result, unlisted = mean(each), dict[str, Any]()
        if len(each) > 1:
            unlisted["force_deviations"] = deviations = force_deviations(each)
            unlisted["force_deviation"] = float(deviations.max())
            unlisted["energy_deviation"] = float(np.std([x.energy for x in each])) / len(structure)
        if result.novelties is not None:
            unlisted |= {"novelty": float(result.novelties.max()), "novelties": result.novelties}
        self.results, self._novelty = _Results(unlisted) if unlisted else {}, novelty
        # ASE raises PropertyNotImplementedError for what is left out, such as a molecule's stress.
        listed = {key: value for key, value in vars(result).items() if key not in unlisted}
        self.results |= {key: value for key, value in listed.items() if value is not None}
        self.results["free_energy"] = result.energy
