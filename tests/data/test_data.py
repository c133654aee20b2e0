import contextlib
import gzip
from types import SimpleNamespace

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms
from ase.io import write
from ase.stress import voigt_6_to_full_3x3_stress
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from minidp import InputError
from minidp.config import TrainingConfig
from minidp.data import Sampler, read_data, split
from tests.helpers import alloy, labelled, methanol

STRESS = 'stress="0.01 0 0 0 0.02 0 0 0 0.03"'
FRAME = f"""3
Lattice="3 0 0 0 3 0 0 0 3" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5 {STRESS}
H 0 0 0 0.1 0.2 0.300
H 1 0 0 0.4 0.5 0.600
H 0 1 1 0.7 0.8 0.925
"""


def read(folder, content, name="a.xyz", **keys):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_data([folder / name], **keys)


def assert_clean(frames):
    assert len(frames) == 2
    for frame in frames:
        assert frame.energy == -1.5 and frame.structure.pbc.all()
        assert frame.forces[2].tolist() == [0.7, 0.8, 0.925]
        assert frame.structure.positions[2].tolist() == [0, 1, 1]
        assert_allclose(frame.labels.get("stress"), [0.01, 0.02, 0.03, 0, 0, 0])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "  \n"),
        (" ", "\t"),
        ("925\n", "925\n\n \n"),
        ("3\nL", "\ufeff3\nL"),
        ("Lattice", "lattice"),
        ("Properties=species:S:1:pos", "PROPERTIES=Species:S:1:Pos"),
        ("energy", "REF_energy"),
        ("energy", "Energy"),
        ("energy=", "energy=7 free_energy="),
        ("energy=", 'note="lattice=3 stress=4" kinetic_energy=2 energy='),
        ("forces", "force"),
        ("forces", "dft_forces"),
        (STRESS, 'stress="0.01 0.02 0.03 0 0 0"'),
        (STRESS, 'virial="-0.27 0 0 0 -0.54 0 0 0 -0.81"'),
        (STRESS, f'{STRESS} REF_virial="-0.27 -0.54 -0.81 0 0 0"'),
    ],
)
def test_other_spellings(tmp_path, old, new):
    assert_clean(read(tmp_path, (FRAME * 2).replace(old, new)))


def test_other_encodings(tmp_path):
    assert_clean(read(tmp_path, gzip.compress(FRAME.encode() * 2), "é [1] @2.extxyz.gz"))
    assert_clean(read(tmp_path, (FRAME * 2).encode("utf-16")))
    assert_clean(read(tmp_path, (FRAME * 2).replace(" energy", " by=Å energy").encode("latin-1")))
    assert_clean(read(tmp_path, (FRAME * 2).strip()))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (FRAME[:-22], "cut off"),
        (FRAME[:-2], "cut off"),
        ("three" + FRAME[1:], "expected a number of atoms"),
        ("99999999" + FRAME[1:], "from 1 to 1,000,000"),
        (FRAME.replace("0.600", "0.600 1"), "atom 1 has 8 columns"),
        (FRAME.replace("0.600", "0,600"), "0,600"),
        (FRAME.replace("H 1", "Qq 1"), "Qq"),
        (FRAME.replace("-1.5", "-1,5"), "'energy' should be 1 number"),
        (FRAME.replace("-1.5", "1e300"), r"'energy' reaches 1e\+300"),
        (FRAME.replace("-1.5", "low"), "'energy' should be 1 number"),
        (FRAME.replace(" 0.03", ""), "'stress' should be 6 or 9"),
        (FRAME.replace("energy=", "energy=2 energy="), "'energy' is there twice"),
        (FRAME.replace("energy=", 'pbc="T maybe T" energy='), "pbc is"),
        (FRAME.replace("energy=", "config_weight=-1 energy="), "weight 'config_weight' is -1"),
        (FRAME.replace("energy=", "REF_energy=1 energy="), "'REF_energy' and 'energy'.*energy_key"),
        (FRAME.replace("energy=", 'virial="1 1 1 0 0 0" energy='), "'virial' and 'stress'"),
    ],
    ids=range(16),
)
def test_damage_names_the_frame(tmp_path, second, message):
    with pytest.raises(InputError, match=f"a.xyz, frame 1: .*{message}"):
        read(tmp_path, FRAME + second)


@settings(max_examples=150)
@given(st.integers(0, len(FRAME)), st.integers(0, 3), st.binary(max_size=3))
def test_any_damage_gives_frames_or_an_input_error(tmp_path_factory, place, cut, junk):
    damaged = FRAME.encode()[:place] + junk + FRAME.encode()[place + cut :]
    with contextlib.suppress(InputError):
        assert [len(frame) for frame in read(tmp_path_factory.getbasetemp(), damaged)] == [3]


def test_chosen_keys(tmp_path):
    both = FRAME.replace("energy=", "mine=4 energy=")
    assert read(tmp_path, both, energy_key="mine")[0].energy == 4
    with pytest.raises(InputError, match="keys there are: energy, forces, mine, stress"):
        read(tmp_path, both, energy_key="yours")


def test_absent_and_nan_labels(tmp_path):
    with pytest.warns(UserWarning, match="frame 1: 'energy' is NaN"):
        frames = read(tmp_path, FRAME.replace(STRESS, "") + FRAME.replace("-1.5", "nan"))
    assert (frames[0].energy, frames[0].labels.get("stress"), frames[1].energy) == (
        -1.5,
        None,
        None,
    )


def test_what_ase_wrote_with_fixed_atoms(tmp_path):
    atoms = labelled(alloy(1))
    expected = dict(atoms.calc.results)
    atoms.set_constraint(FixAtoms([0]))
    write(tmp_path / "a.extxyz", atoms)
    (frame,) = read_data([tmp_path])
    assert_allclose(frame.forces, expected["forces"], atol=1e-8)
    assert_allclose(frame.labels.get("stress"), expected["stress"], atol=1e-12)


def write_system(folder, frames, names="Ni Cu"):
    folder.mkdir(parents=True)
    (folder / "type_map.raw").write_text(names)
    np.savetxt(folder / "type.raw", [names.split().index(s) for s in frames[0].symbols], "%d")
    for index, atoms in enumerate(frames):
        virial = -voigt_6_to_full_3x3_stress(atoms.get_stress()) * atoms.get_volume()
        arrays = {"coord": atoms.positions, "box": atoms.cell[:], "force": atoms.get_forces()}
        (folder / f"set.00{index}").mkdir()
        for key, value in (
            arrays | {"virial": virial, "energy": atoms.get_potential_energy()}
        ).items():
            np.save(folder / f"set.00{index}/{key}.npy", np.float32(value).reshape(1, -1))


def test_deepmd_systems(tmp_path):
    frames = [labelled(alloy(seed)) for seed in (1, 4, 2)]
    write_system(tmp_path / "deep/a", frames[:2])
    write_system(tmp_path / "deep/b", frames[2:], "Cu O Ni")
    for pattern in ("", "deep/*"):
        found = read_data([tmp_path / pattern, tmp_path / "deep/b"])
        for frame, atoms in zip(found, frames, strict=True):
            assert_array_equal(frame.structure.numbers, atoms.numbers)
            assert frame.energy == pytest.approx(atoms.get_potential_energy())
            assert_allclose(frame.forces, atoms.get_forces(), atol=1e-6)
            assert_allclose(frame.labels.get("stress"), atoms.get_stress(), atol=1e-7)


def test_mixed_types_and_nopbc(tmp_path):
    write_system(tmp_path / "a", [labelled(alloy(0))])
    np.save(tmp_path / "a/set.000/real_atom_types.npy", [[0, -1, 1, 0]])
    (tmp_path / "a/nopbc").touch()
    (frame,) = read_data([tmp_path])
    assert frame.structure.numbers.tolist() == [28, 29, 28] and not frame.structure.pbc.any()
    assert_allclose(frame.forces, labelled(alloy(0)).get_forces()[[0, 2, 3]], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("type_map.raw", None, "type_map.raw: missing"),
        ("type_map.raw", "Type_0 Type_1", "'Type_0' is no element"),
        ("type.raw", "0 1 2 0", "not one of the 2"),
        ("type.raw", "0 1 1", "coord.npy: expected 9"),
        ("set.000/box.npy", None, "nopbc"),
        ("set.000/force.npy", "junk", "force.npy: expected 12"),
    ],
)
def test_damaged_deepmd_systems(tmp_path, name, content, message):
    write_system(tmp_path / "a", [labelled(alloy(0))])
    (tmp_path / "a" / name).write_text(content) if content else (tmp_path / "a" / name).unlink()
    with pytest.raises(InputError, match=message):
        read_data([tmp_path])


def test_missing_and_empty_sources(tmp_path):
    for path, message in [(tmp_path / "none.xyz", "no such file"), (tmp_path, "holds no .xyz")]:
        with pytest.raises(InputError, match=message):
            read_data([path])
    with pytest.raises(InputError, match="holds no frames"):
        read(tmp_path, "\n")


@pytest.mark.parametrize("seed", range(5))
def test_the_split_keeps_rare_elements_in_training(tmp_path, seed):
    write(tmp_path / "a.xyz", [alloy(0)] * 8 + [methanol(), Atoms("Cu")])
    train, valid = split(read_data([tmp_path]), 0.6, seed)
    assert sorted(map(len, train)) == [1, 4, 4, 6] and len(valid) == 6


@given(st.lists(st.sampled_from([8, 8, 8, 60, 500]), min_size=1, max_size=60), st.integers(0, 9))
def test_batches_cover_each_frame_once_within_the_budget(sizes, epoch):
    def epoch_of(**settings):
        frames = SimpleNamespace(sizes=np.array(sizes), heads={None: np.arange(len(sizes))})
        sampler = Sampler(frames, TrainingConfig(**settings))
        return [sampler.batch(epoch, number) for number in range(sampler.count(epoch))]

    batches = epoch_of(batch_atoms=64)
    assert sorted(index for batch in batches for index in batch) == list(range(len(sizes)))
    assert all(len(batch) == 1 or sum(sizes[i] for i in batch) <= 64 for batch in batches)
    assert {len(batch) for batch in epoch_of(batch_size=4)[:-1]} <= {4}
    for batch in epoch_of(batch_min_atoms=32)[:-1]:
        assert sum(sizes[i] for i in batch[:-1]) < 32 <= sum(sizes[i] for i in batch)
