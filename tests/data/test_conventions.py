"""Other programs' ways with extxyz, units, weights and types."""

import shutil

import dpdata
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.db import connect
from ase.io import write
from numpy.testing import assert_allclose

import minidp
from minidp import InputError
from minidp.data import Dataset, read_data
from minidp.evaluation.metrics import measure
from tests.data.test_data import FRAME, STRESS, assert_clean, read, write_system
from tests.data.test_sources import FRAMES, assert_read, in_dpdata
from tests.helpers import alloy, labelled, random_potential

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LATTICE, KCAL = 'Lattice="3 0 0 0 3 0 0 0 3"', units.kcal / units.mol


def having(keys):
    return FRAME.replace("Lattice", f"{keys} Lattice")


@pytest.mark.parametrize(
    "keys",
    [
        *('a=""', "a=", "a = ", "a=''", "a={}", "a=[]", '""=1', "a= b= c ="),
        *("a=it's", 'a=5"', 'a="open', "a=[x", "a={x", "a='x", "don't", '"so', "a=[C]=O"),
        *("a=C:\\dir\\", 'a="C:\\my dir\\"', 'a="x\\\\"', r'a="say \"energy=3\" now"', r"a=x\ y"),
        *('"a b" = "c d"', 'a=["x y", "energy=3"]', "a={x y}", 'a="_JSON {broken"', "a=1 a=1"),
        "the energy of water",
        "units=eV/molecule",
    ],
)
def test_no_value_swallows_the_next_key(tmp_path, keys):
    assert_clean(read(tmp_path, having(keys) + FRAME.replace(" energy", f" {keys} energy")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LATTICE, "Lattice=[[3,0,0], [0, 3, 0],[0,0,3]] pbc=[T, true, TRUE]"),
        (LATTICE, "Lattice = {3 0 0 0 3 0 0 0 3}"),
        (LATTICE, '"Lattice"=[3, 3, 3]'),
        (LATTICE, "Lattice='3.d0 0 0 0 +3 0 0 0 .3D1'"),
        (LATTICE + " ", LATTICE),
        ("0.925", "9.25D-1"),
        ("energy=-1.5", 'energy = "-15d-1"'),
        ("energy", "TotEnergy"),
        ("energy", "energies"),
        ("stress", "stresses"),
        (STRESS, 'stress="_JSON [[0.01, 0, 0], [0, 0.02, 0], [0, 0, 0.03]]"'),
        ("energy=-1.5", "energy=-1.5 dft_energy=-1.50"),
        (STRESS, f'virial="-0.27 0 0 0 -0.54 0 0 0 -0.81" {STRESS} energy_unit=eV f_unit=eV/A'),
        ("\nH ", "\nH1 "),
        ("\nH ", "\n1 "),
    ],
)
def test_what_the_specification_and_other_programs_allow(tmp_path, old, new):
    frames = read(tmp_path, (FRAME * 2).replace(old, new))
    assert_clean(frames)
    assert frames[0].structure.numbers.tolist() == [1, 1, 1]
    assert_allclose(frames[0].structure.cell, 3 * np.eye(3))


def test_a_lattices_rows_are_its_vectors(tmp_path):
    for lattice in ("[[3,0,0],[1,3,0],[0,0,3]]", '"3 0 0 1 3 0 0 0 3"'):
        (frame,) = read(tmp_path, FRAME.replace(LATTICE, f"Lattice={lattice}"))
        assert frame.structure.cell[1].tolist() == [1, 3, 0]


def test_plain_xyz(tmp_path):
    (frame,) = read(tmp_path, "2\nH2\nH 0 0 0.000\nH 0 0 0.74", "molecule.txt")
    assert frame.structure.positions[1, 2] == 0.74 and not frame.structure.pbc.any()
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, "2\n\nH 0.0000 0.0000 0.0000\nH 0.0000 0.0000 0.7")
    with pytest.warns(UserWarning, match="columns after the fourth"):
        assert read(tmp_path, "2\n\n8 0 0 0 9\n1 0 0 1 9\n").elements == ["H", "O"]
    types = "2\nAtoms. Timestep: 0\n1 0 0 0\n2 0 0 1\n"
    with pytest.raises(InputError, match="Set type_map"):
        read(tmp_path, types)
    assert read(tmp_path, types, type_map=["Fe1", "Fe2"]).elements == ["Fe"]


def test_what_is_unclear_in_a_comment_is_refused(tmp_path):
    for text, message in [
        (FRAME.replace('Lattice="', 'note="open Lattice=" '), "quotation mark"),
        (FRAME.replace(STRESS, 'stress="0,01 0,02 0,03 0 0 0"'), "decimal mark"),
        (having("energy_unit=eV/atom"), "'eV/atom', which is no unit"),
        (having("energy_unit=Ha"), "Set forces_unit"),
        (having('units="Hartree, Bohr"'), "Set energy_unit"),
        (having("units=meV"), "Set energy_unit"),
        (having("units=kcal_mol"), "Set energy_unit"),
        (having('units="eV, Angstrom, GPa"'), "Set stress_unit"),
        (having("dft_energy=-1.52"), "could each be the energy"),
    ]:
        with pytest.raises(InputError, match=f"frame 0: .*{message}"):
            read(tmp_path, text)


@pytest.mark.parametrize("kind", ["007", "1e3", "T", "0.10", "1 2", "[1]", "nan"])
def test_config_type_stays_text(tmp_path, kind):
    assert read(tmp_path, having(f'config_type="{kind}"'))[0].group == kind


def test_labels_that_agree_to_their_digits(tmp_path):
    stress, virial = 'stress="0.01235 0.00012 0 0 0 0"', 'virial="-0.3333333 -0.0033333 0 0 0 0"'
    text = FRAME.replace(STRESS, f"{stress} {virial} REF_energy=-1.50312")
    (frame,) = read(tmp_path, text)
    assert frame.energy == -1.50312 and frame.labels["stress"][0] == pytest.approx(1 / 81)
    with pytest.raises(InputError, match="could each be the stress"):
        read(tmp_path, text.replace("0.00012", "0.00014"))


def test_each_atoms_stresses_are_not_the_frames(tmp_path):
    atoms = alloy(1)
    atoms.calc = SinglePointCalculator(atoms, stresses=np.ones((4, 6)), energies=np.ones(4))
    write(tmp_path / "a.traj", atoms)
    assert read_data(tmp_path)[0].labels == {}


@pytest.mark.parametrize(
    "keys",
    [
        "energy-unit=hartree force-unit=Ha/bohr stress-unit=GPa pos_unit=bohr",
        "Energy_Units=a.u. forces_units=au stresses_unit=gpa length_unit=Bohr",
        "unit_energy=Ha units_force=Hartree/au pressure_unit=GPa unit_length=bohr",
    ],
)
def test_declared_units(tmp_path, keys):
    (frame,) = read(tmp_path, having(keys))
    assert frame.energy == pytest.approx(-1.5 * units.Hartree)
    assert frame.forces[0, 0] == pytest.approx(0.1 * units.Hartree / units.Bohr)
    assert frame.labels["stress"][0] == pytest.approx(0.01 * units.GPa)
    assert frame.structure.cell[0, 0] == pytest.approx(3 * units.Bohr)
    with pytest.warns(UserWarning, match="a.xyz: it has .* the setting stress_unit=kbar is used"):
        (frame,) = read(tmp_path, having(keys), stress_unit="kbar")
    assert frame.labels["stress"][0] == pytest.approx(0.001 * units.GPa)


def test_predictions_declare_their_own_units_beside_others(tmp_path):
    read(tmp_path, having("energy_unit=Ha forces_unit=Ha/A stress_unit=GPa"))
    potential, output = random_potential(elements=["H"]), tmp_path / "out.xyz"
    minidp.predict(potential, tmp_path / "a.xyz", output)
    keys = {f"{label}_key": f"minidp_{label}" for label in ("energy", "forces", "stress")}
    errors = minidp.test(potential, output, **keys)
    assert max(errors[f"{label}_rmse"] for label in ("energy", "forces", "stress")) < 1e-5


def test_a_databases_declared_units(tmp_path):
    database = connect(tmp_path / "a.db")
    database.write(Atoms("H"), data={"energy": np.array([-2.0]), "forces": np.ones((1, 3))})
    stated = {"energy": "kcal/mol", "forces": "kcal/mol/Ang"}
    database.metadata = {"_property_unit_dict": stated, "_distance_unit": "Ang"}
    (frame,) = read_data(tmp_path)
    assert_allclose([frame.energy, frame.forces[0, 0]], [-2 * KCAL, KCAL])


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ("config_energy_weight=0 config_stress_weight=0.0", {"forces"}),
        ("config_forces_weight=0 config_virials_weight=0", {"energy", "stress"}),
        ("energy_weight=0", {"forces", "stress"}),
        ("fweight=0 w_energy=0", {"stress"}),
        ("weight_energy=0", {"forces", "stress"}),
    ],
)
def test_a_zero_weight_means_no_label(tmp_path, keys, left):
    assert read(tmp_path, having(keys))[0].labels.keys() == left


def test_placeholders_for_a_stress(tmp_path):
    for new in ('stress="0 0 0 0 0 0" config_virials_weight=0', f'virial="{"-1e6 " * 9}"'):
        assert "stress" not in read(tmp_path, FRAME.replace(STRESS, new))[0].labels


@pytest.mark.parametrize("in_memory", [10, 0])
def test_a_labels_weight_multiplies_its_loss(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr("minidp.data.frames.FRAMES_IN_MEMORY", in_memory)
    potential = random_potential(elements=["H"])

    def loss(keys, weights):
        data = Dataset(read(tmp_path, having(keys)), potential.reach)
        return measure(potential, data).loss(dict(zip(["energy", "forces"], weights, strict=True)))

    assert loss("weight=2 config_forces_weight=3", [1, 1]) == pytest.approx(loss("", [2, 6]))


@pytest.mark.parametrize("in_memory", [10, 0])
def test_a_setting_that_one_source_cannot_use_is_named(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr("minidp.data.frames.FRAMES_IN_MEMORY", in_memory)
    read(tmp_path, having("mine=4")), read(tmp_path, FRAME, "b.xyz")
    for _ in range(2):  # also from the cache
        with pytest.warns(UserWarning, match="b.xyz: 1 of its 1 frames have no 'mine'"):
            assert [f.energy for f in read_data(tmp_path, energy_key="mine")] == [4, None]
    with pytest.warns(UserWarning, match="stress_unit is not used"):
        read(tmp_path, FRAME.replace("stress", "virial"), stress_unit="kbar")


def test_runner_and_n2p2(tmp_path):
    cell = "".join(f"lattice {' '.join(map(str, row))}\n" for row in 5 * np.eye(3))
    text = f"begin\n{cell}atom 1.0 0.0 0.0 Ni 0.0 0.0 0.25 0.0 0.0\nenergy -3.0\ncharge 0.0\nend\n"
    for settings, energy, length in [
        ({}, units.Hartree, units.Bohr),
        ({"energy_unit": "eV", "length_unit": "Angstrom"}, 1, 1),
    ]:
        (frame,) = read(tmp_path, text, "input.data", **settings)
        found = frame.energy, frame.forces[0, 0], frame.structure.cell[0, 0]
        assert_allclose(found, [-3 * energy, 0.25 * energy / length, 5 * length])
    (frame,) = read(tmp_path, text, "input.data", forces_sign=-1)
    assert_allclose(frame.forces[0, 0], -0.25 * units.Hartree / units.Bohr)
    marked = text.replace("begin", "begin set=test\ncomment the beginning").replace("Ni", "Ni2")
    (frame,) = read(tmp_path, marked, "input.data", energy_unit="eV")
    assert frame.structure.numbers.tolist() == [28] and frame.energy == -3
    with pytest.raises(InputError, match="no 'end'"):
        read(tmp_path, text + text[:-16], "input.data")


DUMP = """ITEM: TIMESTEP
5
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp ff
0 6
0 6
0 6
ITEM: ATOMS id type x y z fx fy fz
2 1 1 1 1 0.5 0 0
1 2 3 1 1 -0.5 0 0
"""


def test_lammps_dumps(tmp_path):
    (frame,) = read(tmp_path, DUMP, "md", type_map=["O", "Si"])
    assert frame.structure.numbers.tolist() == [14, 8] and frame.labels.keys() == {"forces"}
    named = DUMP.replace("fz", "fz element").replace("0.5 0 0", "0.5 0 0 Fe_a")
    frames = read(tmp_path, f"ITEM: UNITS\nreal\n{named * 2}", "md")
    assert frames.elements == ["Fe"] and frames[1].forces[1, 0] == pytest.approx(0.5 * KCAL)
    with pytest.warns(UserWarning, match="frame 1: .*cut off"):
        assert len(read(tmp_path, named + named[:-24], "md")) == 1
    for text, type_map in [(DUMP, None), (DUMP, ["O"]), (named.replace("Fe_a", "C"), None)]:
        with pytest.raises(InputError, match=r"md, frame 0: .*Set type_map"):
            read(tmp_path, text, "md", type_map=type_map)
    with pytest.raises(InputError, match=r"masses .*Set type_map"):
        read(tmp_path, named.replace("element", "mass").replace("Fe_a", "1"), "md")
    with pytest.raises(InputError, match="not those in type_map"):
        read(tmp_path, named, "md", type_map=["O", "Si"])


def test_mtp(tmp_path):
    text = """BEGIN_CFG\n Size\n 2\n SuperCell\n 2 0 0\n 1 5 0\n 0 0 5
 AtomData: id type direct_x direct_y direct_z fx fy fz\n 1 1 0 0 0 0.5 0 0\n 2 0 0 0.5 0 -0.5 0 0
 Energy\n -4.5\n PlusStress: xx yy zz xy xz yz\n 1 2 3 4 5 6\n Feature EFS_by VASP\nEND_CFG\n\n"""
    first, _ = read(tmp_path, text * 2, "train.cfg", type_map=["O", "Si"])
    assert first.structure.numbers.tolist() == [14, 8] and first.energy == -4.5
    assert_allclose(first.structure.positions[1], [0.5, 2.5, 0])
    assert_allclose(first.labels["stress"], -np.array([1, 2, 3, 6, 5, 4]) / 50)
    with pytest.raises(InputError, match=r"MTP.*Set type_map"):
        read(tmp_path, text, "train.cfg")
    with pytest.raises(InputError, match=r"frame 1: .*cut off"):
        read(tmp_path, text + text[:-30], "train.cfg", type_map=["O", "Si"])
    failed = text.replace("VASP", "VASP_not_converged\n Feature mindist 2.5")
    with pytest.warns(UserWarning, match="frame 0: an SCF did not converge"):
        assert len(read(tmp_path, failed + text, "train.cfg", type_map=["O", "Si"])) == 1
    assert read(tmp_path, text, "train.cfg", type_map=["O", "Si"]).elements == ["O", "Si"]
    assert len(read_data(tmp_path, type_map=["O", "Si"])) == 1
    write(tmp_path / "converted.xyz", FRAMES)
    with pytest.warns(UserWarning, match=r"train\.cfg: .*Name the file"):
        assert len(read_data(tmp_path)) == 3


def test_md17_archives(tmp_path):
    path, vectors = tmp_path / "a.npz", np.arange(12.0).reshape(2, 2, 3)
    np.savez(path, nuclear_charges=[1, 9], coords=vectors, energies=[-1, -2.0], forces=vectors)
    for settings, size in [({}, KCAL), ({"energy_unit": "eV"}, 1)]:
        frame = read_data(path, **settings)[1]
        assert_allclose([frame.energy, frame.forces[1, 2]], [-2 * size, 11 * size])
        assert frame.structure.positions[1, 2] == 11
    arrays = {"z": [1, 9], "R": vectors, "E": [[-1], [-2.0]], "F": vectors}
    np.savez(path, **arrays, e_unit="meV", r_unit="Ang")
    assert read_data(path)[1].forces[1, 2] == pytest.approx(0.011)
    np.savez(path, **arrays)
    with pytest.raises(InputError, match="Set energy_unit"):
        read_data(path)


def test_kinds_in_deepmd_systems(tmp_path):
    write_system(tmp_path / "a", FRAMES[:1])
    for names, type_map in [("Ni_up cu2", None), ("Type_0 Type_1", ["Ni", "Cu"])]:
        (tmp_path / "a/type_map.raw").write_text(names)
        assert_read(read_data(tmp_path, type_map=type_map), FRAMES[:1], 1e-5)


def test_mixed_types_named_as_dpdatas_format(tmp_path):
    in_dpdata(FRAMES).to("deepmd/npy/mixed", str(tmp_path))
    (system,) = tmp_path.iterdir()
    assert_read(read_data(system, format="dpdata:deepmd/npy"), tolerance=1e-5)


def test_lmdb_in_a_folder_with_other_data(tmp_path):
    molecule = labelled(alloy(2))
    molecule.pbc = False
    systems = [in_dpdata(FRAMES)[0], dpdata.LabeledSystem(labelled(molecule), fmt="ase/structure")]
    for name, system in zip("ab", systems, strict=True):
        system.to("deepmd/lmdb", str(tmp_path / "data" / name))
    write(tmp_path / "data/c.xyz", FRAMES[0])
    assert_read(read_data(tmp_path), [*FRAMES, labelled(molecule), FRAMES[0]], 1e-5)
    assert_read(read_data(tmp_path / "data/a/data.mdb"), FRAMES, 1e-5)
    cut = shutil.copytree(tmp_path / "data/a", tmp_path / "cut.lmdb")
    (cut / "data.mdb").write_bytes((cut / "data.mdb").read_bytes()[:9000])
    with pytest.raises(InputError, match=r"cut\.lmdb: .*cut off"):
        read_data(cut)
