"""Neighbour search, and geometries that have broken other codes."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minidp
from minidp import InputError
from minidp.core.structure import Reach, Structure
from minidp.graph import find_neighbors
from minidp.graph.neighbors import _FEW_ATOMS, _search_box, found_pairs
from tests.helpers import (
    alloy,
    assert_same,
    crystal,
    graph_of,
    labelled,
    methanol,
    random_potential,
    slab,
    small_run,
    wire,
)

REACH = Reach(4.0)


@pytest.fixture
def potential(kernels):
    return random_potential({"kernels": kernels})


def search(atoms):
    return find_neighbors(Structure.from_atoms(atoms, "here"), REACH)


def assert_matches_ase(atoms):
    found = search(atoms)
    owners = np.repeat(np.arange(len(atoms)), found.counts)

    def rows(i, j, d):
        table = np.column_stack([i, j, d])
        return table[np.lexsort(table.round(6).T)]

    expected = rows(*neighbor_list("ijD", atoms, REACH.cutoff))
    assert_allclose(rows(owners, found.indices, found.vectors), expected, atol=1e-9)
    lengths = np.linalg.norm(found.vectors, axis=1)
    assert (np.diff(lengths)[np.diff(owners) == 0] > -1e-9).all()


@given(st.integers(0, 10**6), st.tuples(*[st.booleans()] * 3), st.integers(1, 9), st.integers(0, 3))
def test_any_cell_matches_ase(seed, pbc, count, skew):
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(2.5, 9, 3)) + rng.uniform(-0.7, 0.7, (3, 3))
    cell[1] += skew * cell[0]
    cell = cell @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    fractions = rng.uniform(-0.7, 1.7, (count, 3))
    assert_matches_ase(Atoms(f"C{count}", scaled_positions=fractions, cell=cell, pbc=pbc))


@pytest.mark.parametrize("count", [1, 2, _FEW_ATOMS, _FEW_ATOMS + 1])
def test_molecules_match_ase_with_either_search(count):
    atoms = Atoms(f"C{count}", np.random.default_rng(count).uniform(-4, 4, (count, 3)))
    assert_matches_ase(atoms)
    with found_pairs(Structure.from_atoms(atoms, ""), REACH.cutoff, both_ways=False) as found:
        once = sorted(map(tuple, np.sort(found[0]).tolist()))
    both = zip(*neighbor_list("ij", atoms, REACH.cutoff), strict=True)
    assert once == sorted((i, j) for i, j in both if i < j)


@given(st.integers(0, 10**6), st.tuples(*[st.booleans()] * 3))
def test_empty_space_is_taken_out_of_the_search(seed, pbc):
    """Clusters far apart in a huge cell, one of them across its corner."""
    rng = np.random.default_rng(seed)
    cell = 1e4 * (np.eye(3) + rng.uniform(-0.2, 0.2, (3, 3)))
    centres = np.repeat([[0, 0, 0], *rng.uniform(size=(5, 3))] @ cell, 8, axis=0)
    atoms = Atoms("C48", centres + rng.uniform(-3, 3, (48, 3)), cell=cell, pbc=pbc)
    ways = atoms.positions - atoms.positions[:, None]
    atoms.wrap(eps=0)
    found, lengths = search(atoms), np.linalg.norm(ways, axis=2)
    assert found.counts.tolist() == ((lengths < REACH.cutoff).sum(1) - 1).tolist()
    assert_allclose(found.vectors, ways[found.owners, found.indices], atol=1e-9)
    assert np.abs(_search_box(Structure.from_atoms(atoms, ""), REACH.cutoff)[1]).max() < 100


def test_half_the_volume_drops_no_neighbour():
    atoms = crystal()
    atoms.set_cell(atoms.cell * 0.5 ** (1 / 3), scale_atoms=True)
    assert_matches_ase(atoms)
    assert graph_of(random_potential(), [atoms]).edge_count > 1.5 * search(crystal()).counts.sum()


def test_atom_many_cells_away(potential):
    moved = crystal()
    moved.positions[1] += np.array([3, -5, 7]) @ moved.cell
    before = moved.positions.copy()
    assert_same(potential.predict(moved), potential.predict(crystal()))
    assert_array_equal(moved.positions, before)
    assert len(search(moved).indices) == len(search(crystal()).indices)


def test_molecule_far_from_the_origin(kernels):
    potential, far = random_potential({"kernels": kernels}, precision="float32"), methanol()
    far.translate((5000, -5000, 5000))
    assert_same(potential.predict(far), potential.predict(methanol()), 1e-5)
    assert len(search(far).indices) == len(search(methanol()).indices)


@pytest.mark.parametrize("atoms", [bulk("Cu", a=3.6), bulk("CuO", "rocksalt", a=4.2)])
def test_tiny_cells_match_their_supercells(potential, atoms):
    atoms.rattle(0.1, seed=1)
    one, many = potential.predict([atoms, atoms * 3])
    assert many.energy / 27 == pytest.approx(one.energy, abs=1e-10)
    assert_allclose(many.forces, np.tile(one.forces, (27, 1)), atol=1e-10)
    assert_allclose(many.stress, one.stress, atol=1e-11)


@pytest.mark.parametrize(
    "basis", [[[0, 1, 0], [1, 0, 0], [0, 0, 1]], [[1, 0, 0], [90, 1, 0], [40, -70, 1]]]
)
def test_left_handed_and_skewed_cells(potential, basis):
    other = crystal()
    other.cell = np.array(basis) @ other.cell
    assert_same(potential.predict(other), potential.predict(crystal()), 1e-9)


@pytest.mark.parametrize("make", [slab, wire])
def test_open_directions(potential, make):
    atoms, roomy, bare = make(), make(), make()
    roomy.cell[~atoms.pbc] *= 10
    roomy.pbc = True
    bare.cell[~atoms.pbc] = 0
    result, boxed, flat = potential.predict([atoms, roomy, bare])
    for other in (boxed, flat):
        assert other.energy == pytest.approx(result.energy, abs=1e-10)
        assert_allclose(other.forces, result.forces, atol=1e-10)
    assert_allclose(
        result.stress * atoms.get_volume(), boxed.stress * roomy.get_volume(), atol=1e-9
    )
    assert flat.stress is None


@pytest.mark.parametrize("ops", [{}, {"layout": "padded"}, {"kernels": "torch"}])
def test_lone_atoms_and_no_angles(ops):
    potential = random_potential(ops)
    h, o = (potential.predict(Atoms(symbol)) for symbol in "HO")
    far, unangled = (Atoms("HO", [(0, 0, 0), (r, 0, 0)]) for r in (18, 3.5))
    trailing = methanol() + Atoms("O", [(30, 0, 0)])
    assert potential.predict(far).energy == pytest.approx(h.energy + o.energy, abs=1e-12)
    assert not (h.forces.any() or potential.predict(far).forces.any())
    assert 0 < abs(potential.predict(unangled).forces[0, 0]) < 10
    whole, last = potential.predict([methanol(), trailing])
    assert last.energy == pytest.approx(whole.energy + o.energy, abs=1e-10)
    assert not last.forces[-1].any()


def in_nanometres(atoms):
    return Atoms(atoms.numbers, atoms.positions / 10, cell=atoms.cell / 10, pbc=atoms.pbc)


def cluster():
    return Atoms("Cu32000", (bulk("Cu", cubic=True) * 20).positions)


BROKEN = {
    "overlap": (lambda: crystal() + crystal()[2:3], "atoms 2 and 4 are at the same place"),
    "fractions 0 and 1": (
        lambda: Atoms("Cu2", scaled_positions=[(0, 0, 0), (1, 0, 0)], cell=[4] * 3, pbc=True),
        "atoms 0 and 1 are at the same place",
    ),
    "nan": (lambda: crystal() + Atoms("Cu", [(0, np.nan, 0)]), "atom 4 is at"),
    "nan cell": (lambda: Atoms("Cu", cell=np.full((3, 3), np.nan), pbc=True), "finite cell"),
    "thin": (lambda: Atoms("Cu", cell=[5, 5, 1e-4], pbc=True), "nearly flat"),
    "flat": (lambda: Atoms("Cu", cell=[(5, 0, 0), (0, 5, 0), (5, 5, 1e-3)], pbc=True), "flat"),
    "singular": (lambda: Atoms("Cu", cell=[(5, 0, 0), (0, 5, 0), (5, 5, 0)], pbc=True), "flat"),
    "no cell": (lambda: Atoms("Cu", pbc=True), "no cell vector"),
    "crystal in nm": (lambda: in_nanometres(crystal() * 4), "not nm"),
    "molecule in nm": (lambda: in_nanometres(methanol()), "not nm"),
    "cluster in nm": (lambda: in_nanometres(cluster()), "over 2000 neighbours"),
    "atomic number": (lambda: Atoms([200]), "no element has the atomic number 200"),
    "negative number": (lambda: Atoms([-1]), "atomic number -1"),
    "empty": (Atoms, "no atoms"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_geometry_is_named(case):
    make, message = BROKEN[case]
    with pytest.raises(InputError, match=f"structure 1: .*{message}"):
        random_potential().predict([crystal(), make()])


@pytest.mark.parametrize("make", [lambda: crystal() * 4, cluster])
def test_hopeless_searches_never_start(monkeypatch, make):
    monkeypatch.setattr("minidp.graph.neighbors.NeighborList", None)
    with pytest.raises(InputError):
        search(in_nanometres(make()))


@pytest.mark.parametrize("position", [None, np.nan])
def test_training_names_the_file_frame_and_atoms(tmp_path, position):
    frames = [labelled(alloy(seed)) for seed in range(5)]
    frames[3].positions[2] = position or frames[3].positions[0]
    with pytest.raises(InputError, match=r"train.extxyz, frame 3: (atoms 0 and 2|atom 2)"):
        minidp.train(small_run(tmp_path, frames))


def test_too_large_for_memory(monkeypatch, potential):
    monkeypatch.setattr("minidp.core.memory.available_bytes", lambda: 70 << 20)
    wide = random_potential(potential.ops.config.model_dump(), edge_dim=512, node_dim=64)
    with pytest.raises(MemoryError, match=r"864 atoms needs about \d+\.\d GB .* 0.1 GB is free"):
        wide.predict(crystal() * 6)
    assert np.isfinite(wide.predict(methanol()).energy)
