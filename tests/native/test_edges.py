"""The search with a skin, against a new search at every step."""

from itertools import product

import numpy as np
import pytest
import torch
from ase import Atoms
from numpy.testing import assert_allclose, assert_array_equal

from minidp import InputError
from minidp.core.structure import Reach, Structure
from minidp.graph import Neighbors, find_neighbors
from minidp.native import edges
from minidp.native.edges import NeighborSearch
from minidp.ops.search import DeviceSearch
from tests.helpers import DEVICE, assert_same, collision, crystal, needs_native, random_potential


def on_device(reach):
    return DeviceSearch(reach, torch.device(DEVICE))


both_searches = pytest.mark.parametrize(
    "make", [pytest.param(NeighborSearch, marks=needs_native), on_device]
)


def assert_finds_all(search, atoms, reach):
    structure = Structure.from_atoms(atoms, "here")
    found, expected = search.find(structure), find_neighbors(structure, reach)
    found = Neighbors(*(torch.as_tensor(x).cpu().numpy() for x in vars(found).values()))
    assert_array_equal(found.counts, expected.counts)
    assert_array_equal(found.indices, expected.indices)
    assert_allclose(found.lengths, expected.lengths, atol=1e-9)
    others = found.indices != found.owners  # an atom's own images come in pairs of equal length
    assert_allclose(found.vectors[others], expected.vectors[others], atol=1e-9)


@both_searches
@pytest.mark.parametrize("cap", [None, 7])
@pytest.mark.parametrize(("seed", "pbc"), list(enumerate(2 * [*product([True, False], repeat=3)])))
def test_any_sequence_of_changes(make, seed, pbc, cap):
    rng, atoms, reach = np.random.default_rng(seed), crystal() * (2, 1, 1), Reach(4.0, cap)
    atoms.pbc, search = pbc, make(reach)
    atoms.positions[2] += 30 * atoms.cell[1]
    squeeze = np.eye(3) + rng.normal(0, 0.01, (3, 3))
    for change in rng.choice(5, 30, p=[0.4, 0.25, 0.25, 0.05, 0.05]):
        if change in (1, 2):
            atoms.set_cell(atoms.cell @ squeeze, scale_atoms=change == 1)
        if change == 3:
            atoms.wrap()
        if change == 4:
            atoms.pbc[0] = not atoms.pbc[0]
        atoms.positions += rng.normal(0, 0.04, (len(atoms), 3))
        assert_finds_all(search, atoms, reach)


@both_searches
def test_a_pair_that_closes_in_from_outside_the_skin_and_how_often_it_searches(monkeypatch, make):
    searches, found_pairs = [], edges.found_pairs
    monkeypatch.setattr(edges, "found_pairs", lambda *a: searches.append(a) or found_pairs(*a))
    search = make(Reach(4.0))
    for x in np.arange(4, 1, -0.021):
        assert_finds_all(search, Atoms("H2", [(-x, 0, 0), (x, 0, 0)]), Reach(4.0))
    assert len(searches) == 7


def test_a_prediction_from_edges_on_the_device(family):
    potential, atoms = random_potential({"kernels": "torch"}, 0, family, DEVICE), collision()
    atoms.positions[5] += 0.1  # or the search would leave such a collision to the host
    structure = Structure.from_atoms(atoms, "here")
    with torch.inference_mode():
        found = on_device(potential.reach).find(structure)
    assert isinstance(found.vectors, torch.Tensor)
    (result,) = potential.predict_batch([structure], True, neighbors=[found])
    assert_same(result, potential.predict(atoms), 1e-9)


def test_threads(threads):
    threads(3)
    atoms, search = crystal() * 7, NeighborSearch(Reach(4.0))
    for seed in range(3):
        atoms.rattle(0.02, seed)
        assert_finds_all(search, atoms, Reach(4.0))


@pytest.mark.parametrize(("x", "message"), [(0.001, "same place"), (np.nan, "finite position")])
@both_searches
def test_a_run_that_breaks_within_the_skin(make, x, message):
    search = make(Reach(4.0))
    for _ in range(2):
        search.find(Structure.from_atoms(Atoms("H2", [(0, 0, 0), (0.45, 0, 0)]), "here"))
    with pytest.raises(InputError, match=message):
        search.find(Structure.from_atoms(Atoms("H2", [(0, 0, 0), (x, 0, 0)]), "here"))
