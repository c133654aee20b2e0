"""What a potential returns."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Prediction:
    """One structure's results, in ASE's units. Stresses are None where there is no volume."""

    energy: float  # eV
    forces: np.ndarray  # (atoms, 3) eV/Å
    stress: np.ndarray | None  # (6,) eV/Å³, positive in tension, Voigt order
    energies: np.ndarray  # (atoms,) summing to `energy`
    stresses: np.ndarray | None  # (atoms, 6) summing to `stress`
    descriptors: np.ndarray | None = None  # (atoms, node_dim) the last features, on request
    novelties: np.ndarray | None = None  # (atoms,) on request; above 1 is outside the training data
    dipole: np.ndarray | None = (
        None  # (3,) e·Å, of a molecule, if the model learnt any at its charge
    )


@dataclass(frozen=True)
class Output:
    """A batch's results, in float64."""

    energy: Tensor  # (frames,)
    energies: Tensor  # (atoms,)
    forces: Tensor  # (atoms, 3)
    strain_gradient: Tensor  # (frames, 3, 3): stress × volume
    edge_gradient: Tensor  # (edges, 3): the energy's, by the edge vectors
    repulsions: Tensor  # (atoms,): their share of `energies`
    atom_strain_gradient: Tensor | None = None  # (atoms, 3, 3)
    descriptors: Tensor | None = None  # (atoms, node_dim)
    dipole: Tensor | None = None  # (frames, 3)
