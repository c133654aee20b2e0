"""The model for TorchSim, which relaxes or runs many structures in one batch."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from ase.stress import voigt_6_to_full_3x3_stress
from scipy.spatial import KDTree
from torch import Tensor

from minidp.core.errors import InputError
from minidp.core.structure import INPUT_KEYS, Structure, frame_inputs
from minidp.graph import group_by_atoms, predict_atoms
from minidp.native.edges import NeighborSearch
from minidp.potential import ModelLike, as_potential

if not find_spec("torch_sim"):
    raise ImportError("TorchSimModel needs TorchSim. Run: pip install torch-sim-atomistic")
if find_spec("vesin_torch"):  # TorchSim 0.3, the last for Python 3.11, imports it by its old name
    sys.modules.setdefault("vesin.torch", import_module("vesin_torch"))

from torch_sim.models.interface import ModelInterface


def _host(values: Any) -> np.ndarray:
    return torch.as_tensor(values).numpy(force=True)


def _inputs(state: Any) -> list[dict[str, np.ndarray]]:
    given = {key: _host(x) for key in INPUT_KEYS if (x := getattr(state, key, None)) is not None}
    infos = [{key: values[i] for key, values in given.items()} for i in range(len(state.cell))]
    for info in infos:
        # Releases 0.4.2 to 0.5.2 fill in zeros for a structure that lacks these very keys.
        if "spin" not in getattr(state, "system_extras", ()) and not np.any(info.get("spin", 1)):
            del info["spin"]
            if not np.any(info.get("charge", 1)):
                del info["charge"]
    return list(map(frame_inputs, infos))


def _structures(state: Any) -> list[Structure]:
    numbers, positions = _host(state.atomic_numbers), _host(state.positions.double())
    cells = _host(state.cell.double().mT)  # TorchSim has a lattice vector in each column
    if state.pbc is False and cells.any():
        raise InputError(
            "This TorchSim takes a slab or a wire for a molecule. Make it periodic in all three "
            "directions, with vacuum; or, if it is a molecule, remove its cell."
        )
    pbc = np.broadcast_to(_host(state.pbc), (len(cells), 3))
    inputs = _inputs(state)
    starts = np.searchsorted(_host(state.system_idx), range(len(cells) + 1))
    return [
        Structure(
            numbers[start:stop],
            positions[start:stop],
            cells[i],
            pbc[i],
            f"system {i} of the batch",
            inputs=inputs[i],
        )
        for i, (start, stop) in enumerate(pairwise(starts))
    ]


class TorchSimModel(ModelInterface):
    """Energy, forces and stress of every system in a TorchSim state.

    The arguments are those of `minidp.Calculator`, for one model. `dtype` is the network's
    precision. States are in float64 either way, since float32 would round away small changes of a
    total energy. `charge`, `spin` and `fparam` are for the systems that a state gives none.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        dtype: str | torch.dtype | None = None,
        ops: Mapping[str, Any] | None = None,
        device: str | torch.device | None = None,
        head: str | None = None,
        charge: int | None = None,
        spin: int | None = None,
        fparam: Sequence[float] | float | None = None,
    ) -> None:
        super().__init__()
        self._given = {"charge": charge, "spin": spin, "fparam": fparam}
        self.potential = as_potential(model, dtype, ops, device, head)
        if fparam is not None and not self.potential.architecture.frame_parameters:
            raise InputError(f"{self.potential.source} reads no fparam. Give none.")
        self._device, self._dtype = self.potential.device, torch.float64
        self._compute_forces = self._compute_stress = True
        self._memory_scales_with = "n_atoms"  # a molecule has no density
        self._searches: list[NeighborSearch] = []  # for each system of the last batch
        self._places = np.empty((0, 3))  # of their last atoms

    def _follow(self, structures: list[Structure]) -> None:
        """Keep each system's list with a skin, while others leave or join the batch. A list checks
        that it still holds, so a wrong match costs only a search."""
        places = np.nan_to_num([s.positions[-1] for s in structures])
        if len(places) != len(self._places):
            kept, nearest = dict(enumerate(self._searches)), KDTree(self._places).query(places)[1]
            reach = self.potential.reach
            self._searches = [kept.pop(i) if i in kept else NeighborSearch(reach) for i in nearest]
        self._places = places

    def _require_inputs(self, structure: Structure) -> None:
        """TorchSim drops `atoms.info`, and the model's defaults would then stand in unnoticed."""
        model, stated = self.potential.architecture, structure.inputs.keys()
        needed = ["charge", "spin"] * model.charge_spin + ["fparam"] * bool(model.frame_parameters)
        if model.states_in_fparam:  # either gives the other
            needed = ["fparam"] if "fparam" in stated or model.frame_parameters > 2 else needed[:2]
        if missing := [key for key in needed if key not in stated]:
            raise structure.error(
                f"{self.potential.source} reads {', '.join(missing)}, but the state has none. Pass "
                "system_extras_map to TorchSim's atoms_to_state; or give one value for all "
                f"systems, as in TorchSimModel(model, {missing[0]}=1)."
            )

    def forward(self, state: Any, **_: Any) -> dict[str, Tensor]:
        structures, results = [s.given(self._given) for s in _structures(state)], []
        for structure in structures:
            self._require_inputs(structure)
            self.potential.require_room(structure)
        self._follow(structures)
        for run in group_by_atoms(map(len, structures), predict_atoms(self.device)):
            pairs = zip(self._searches[run], structures[run], strict=True)
            found = [search.find(structure) for search, structure in pairs]
            results += self.potential.predict_batch(structures[run], neighbors=found)
        stress = np.array([np.zeros(6) if r.stress is None else r.stress for r in results])
        output = {
            "energy": np.array([r.energy for r in results]),
            "forces": np.concatenate([r.forces for r in results]),
            "stress": voigt_6_to_full_3x3_stress(stress),
        }
        return {key: torch.from_numpy(value).to(state.positions) for key, value in output.items()}
