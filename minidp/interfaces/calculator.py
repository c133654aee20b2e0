"""The ASE calculator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator

from minidp.files import PathLike
from minidp.graph import Structure
from minidp.potential import Potential, assemble, load


class Calculator(calculator.Calculator):
    """Energy, forces and stress from one evaluation.

    `model` is a model file or a potential. `dtype`, `ops` and `device` are as in `minidp.load`;
    for a potential, they default to its own.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "stresses"]  # noqa: RUF012

    def __init__(
        self,
        model: PathLike | Potential,
        *,
        dtype: str | torch.dtype | None = None,
        ops: Mapping[str, Any] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, Potential):
            model = load(model, dtype=dtype, ops=ops, device=device or "auto")
        elif (dtype, ops, device) != (None, None, None):
            settings = model.ops.config.model_dump() | dict(ops or {})
            device = device or model.ops.device
            model = assemble(model.architecture, model.tensors(), "model", dtype, settings, device)
        self.potential = model

    def _get_name(self) -> str:
        return "minidp"

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        """What has changed. Exact, and several times faster than ASE's comparison."""
        if self.atoms is None:
            return list(calculator.all_changes)
        changes = [
            name
            for name in ("positions", "numbers", "cell", "pbc")
            if not np.array_equal(getattr(atoms, name), getattr(self.atoms, name))
        ]
        for key in ("charge", "spin"):
            if not np.array_equal(
                np.array(atoms.info.get(key)), np.array(self.atoms.info.get(key))
            ):
                changes.append(key)
        return changes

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
        structure = Structure.from_atoms(self.atoms, "the calculator's atoms")
        (result,) = self.potential.predict_batch([structure], "stresses" in (properties or ()))
        # ASE raises PropertyNotImplementedError for what is left out, such as a molecule's stress.
        self.results = {key: value for key, value in vars(result).items() if value is not None}
        self.results["free_energy"] = result.energy
