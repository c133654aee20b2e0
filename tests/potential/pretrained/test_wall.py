"""The wall that a pretrained model is given."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.data import chemical_symbols
from ase.io import read

import minidp
from minidp.models.terms.repulsion import default_wall
from tests.helpers import SHARED, graph_of, needs_native, needs_shared, random_potential


def dimer(symbols, r):
    return Atoms(symbols, [(0, 0, 0), (r, 0, 0)])


def packed(symbols, lattice, volume):
    """With this many Å³ for each atom."""
    atoms = bulk(symbols, lattice, a=3.0)
    return scaled(atoms, (volume * len(atoms) / atoms.get_volume()) ** (1 / 3))


def scaled(atoms, scale):
    return Atoms(atoms.numbers, scale * atoms.positions, cell=scale * atoms.cell, pbc=atoms.pbc)


@pytest.fixture(scope="module")
def walled():
    """Whether the wall acts anywhere in some structures."""
    potential = random_potential(family="equivariant", elements=chemical_symbols[1:97], cutoff=5.0)
    for name, table in default_wall(potential.elements).items():
        potential.tensors()[name].copy_(table)
    return lambda *all_: potential.network.repulsion.contacts(graph_of(potential, all_)) is not None


def test_it_leaves_hot_and_compressed_matter_alone(walled):
    bonds = {"N2": 1.1, "CO": 1.13, "Cr2": 1.6, "Mo2": 1.93, "W2": 2.02, "U2": 2.35}
    molecules = [dimer(*bond) for bond in bonds.items()]
    molecules += map(molecule, ["CO2", "C2H2", "N2O", "CF4", "H2O"])
    molecules.append(Atoms("UO2", [(0, 0, 0), (1.72, 0, 0), (-1.72, 0, 0)]))
    crystals = [  # near 300 to 500 GPa
        *[("C", "diamond", 3.45), ("MgO", "rocksalt", 4.6), ("FeH", "rocksalt", 4.0)],
        *[("Fe", "fcc", 6.65), ("W", "bcc", 9.6), ("Au", "fcc", 9.6), ("Lu", "fcc", 9.8)],
        *[("Li", "bcc", 3.1), ("Na", "bcc", 7.9), ("K", "fcc", 9.0), ("Cs", "fcc", 12.5)],
    ]
    assert not walled(dimer("H2", 0.45), dimer("He2", 0.85)) and walled(dimer("He2", 0.7))
    for atoms in molecules:
        assert not walled(scaled(atoms, 0.85)) and (walled(scaled(atoms, 0.55))), atoms
    for atoms in (packed(*crystal) for crystal in crystals):
        assert not walled(scaled(atoms, 0.95)) and walled(scaled(atoms, 0.8)), atoms


@needs_shared
def test_it_leaves_real_crystals_alone(walled):
    assert not walled(*read(SHARED / "data/mptrj/mptrj-random-1k.xyz", "::4"))


@needs_shared
@needs_native
def test_with_it_the_published_model_rises_all_the_way_in():
    pairs = ["O2", "CN", "Si2", "FeO", "W2", "CsI"]
    paths = [[dimer(pair, r) for r in np.linspace(1, 0.2, 12)] for pair in pairs]
    paths += [[scaled(bulk(s), x) for x in np.linspace(0.7, 0.44, 10)] for s in ("Al", "Ba")]
    potential = minidp.load("nequix-oam-1")

    def rising():
        return [all(np.diff([x.energy for x in potential.predict(path)]) > 0) for path in paths]

    assert all(rising())
    with torch.no_grad():
        potential.network.repulsion.contact_distances.zero_()
        potential.network.repulsion.crowding.zero_()
    assert not any(rising())
