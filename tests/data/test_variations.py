from itertools import islice

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule, nanotube
from ase.data import chemical_symbols
from ase.io import read
from ase.neighborlist import neighbor_list

from minidp.core.structure import atoms_inputs
from minidp.data import crystals
from minidp.data.variations import molecules, variations
from tests.helpers import ROOT

SOLID = {"rattle", "strain", "vacancy", "interstitial", "push"}
MOLECULE = {"rattle", "push", "stretch", "turn"}


def hot(atoms):
    atoms.rattle(0.1)
    return atoms


def some(start, count=24, **options):
    return list(islice(variations([start], **options), count))


@pytest.mark.parametrize(
    ("start", "kinds"),
    [
        (bulk("W"), SOLID | {"surface", "lattice"}),
        (hot(bulk("Si", cubic=True) * 3), SOLID | {"surface", "lattice"}),
        (bulk("MgO", "rocksalt", 4.2, cubic=True) * 3, SOLID | {"surface", "lattice", "swap"}),
        (fcc111("Cu", (1, 1, 3), vacuum=6, periodic=True), SOLID),
        (nanotube(3, 0), SOLID),
        (molecule("CH3CH2OH"), MOLECULE),
        (molecule("CH3CH2OH", vacuum=4, pbc=True), MOLECULE),
        (read(ROOT / "data/water/test.extxyz"), MOLECULE | {"strain"}),
    ],
    ids=lambda x: x.get_chemical_formula() if isinstance(x, Atoms) else "",
)
def test_each_structure_gets_the_kinds_that_suit_it(start, kinds):
    found = some(start, most_atoms=40)
    assert {atoms.info["config_type"] for atoms in found} == kinds
    assert all(0 < len(atoms) <= 40 and atoms.calc is None for atoms in found)
    assert (some(start, 3, most_atoms=40)[2].positions == found[2].positions).all()
    vacuum = ~crystals.extended(start)
    assert all((atoms.cell[vacuum] == start.cell[vacuum]).all() for atoms in found)
    if "turn" in kinds:  # its molecules stay whole
        for atoms in (atoms for atoms in found if atoms.info["config_type"] == "turn"):
            assert set(np.bincount(molecules(atoms))) <= {0, np.bincount(molecules(start)).max()}


def test_other_elements_come_pure_and_substituted():
    start = bulk("Fe")
    start.info = {"head": "pbe"}
    found = some(start, 12, elements=["Cs", "O", "Fe"], kinds=["element", "substitution"], strain=0)
    assert {atoms.info["head"] for atoms in found} == {"pbe"}
    pure = [atoms for atoms in found if atoms.info["config_type"] == "element"]
    assert {atoms.symbols[0] for atoms in pure} == {"Cs", "O", "Fe"}
    for atoms in pure:
        low, high = {"Cs": (4, 5.6), "O": (1.4, 2), "Fe": (1.9, 2.6)}[atoms.symbols[0]]
        assert low < neighbor_list("d", atoms, 6).min() < high
    assert any({"Fe", "Cs"} == atoms.symbols.species() for atoms in found)


def test_every_element_has_a_size():
    assert all(1.1 < crystals.diameter(symbol) < 5.5 for symbol in chemical_symbols[1:])


def test_states_and_moments_stay_where_they_hold():
    assert some(Atoms("Cu")) == []
    charged = bulk("Si", cubic=True)
    charged.info["charge"] = 1
    for start in (charged, molecule("OH", magmoms=[1, 0], charges=[0, 0])):
        for atoms in some(start, 8):
            assert len(atoms) == len(start) and atoms_inputs(atoms) == atoms_inputs(start)
    ordered = bulk("Cr", cubic=True)
    ordered.set_initial_magnetic_moments([1, -1])
    for atoms in some(ordered, 8):
        assert set(abs(atoms.get_initial_magnetic_moments())) == {1}
    assert len(crystals.primitive(ordered * 2)) == 2


@pytest.mark.parametrize(
    ("symbol", "atoms", "lengths"),
    [("W", 2, [3.16] * 3), ("Si", 8, [5.43] * 3), ("Mg", 2, [3.21, 3.21, 5.213])],
)
def test_the_cells_of_a_turned_supercell(symbol, atoms, lengths):
    start = bulk(symbol) * (2, 3, 1)
    start.rotate(40, (1, 2, 3), rotate_cell=True)
    cell = crystals.primitive(start)
    usual = crystals.conventional(cell)
    assert (len(cell), len(usual)) == (len(bulk(symbol)), atoms)
    assert usual.cell.lengths() == pytest.approx(lengths, abs=1e-3)


@pytest.mark.parametrize(
    ("symbol", "miller", "area", "bonds"),
    [("W", (1, 0, 0), 1, 4), ("W", (1, 1, 0), 0.5**0.5, 6), ("Si", (1, 1, 1), 3**0.5 / 4, 3)],
)
def test_a_surface_has_its_area_and_its_bonds(symbol, miller, area, bonds):
    cut, a = crystals.slab(bulk(symbol), miller, 10), bulk(symbol, cubic=True).cell[0, 0]
    (normal,) = np.flatnonzero(~crystals.extended(cut))
    assert cut.cell.area(normal) == pytest.approx(area * a**2)
    assert np.bincount(neighbor_list("i", cut, 2.9)).min() == bonds
