"""What `predict` and `select` write reads back the same, whatever its text and numbers."""

import time

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.io import read, write
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_equal

import minidp
from minidp.data import read_data
from minidp.data.formats.extxyz import parse_comment
from minidp.data.formats.extxyz_writer import extended
from minidp.data.frames import read_structures
from tests.helpers import alloy, labelled, random_potential

PIECES = [*"\"'\\=[]{},\n\r\t é\u2028\0", "007", "1e3", "T", "nan", "_JSON ", " energy=1", "\\n"]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=5).map("".join)
NUMBERS = st.floats(-1e90, 1e90)
VALUES = TEXT | NUMBERS | st.lists(TEXT, max_size=2) | st.dictionaries(TEXT, NUMBERS, max_size=1)


def rewritten(source, target):
    ((entry, _),) = read_structures(source, {})
    target.write_bytes(extended(entry, {"added": 1.5}, {}, replace=True))
    return target


@settings(max_examples=100, derandomize=True, deadline=None)
@given(TEXT, st.lists(VALUES, max_size=3), arrays(float, (7, 3), elements=NUMBERS))
@example("last\\", ["", "two\nlines", 'Properties=x "'], np.full((7, 3), 5e-324))
def test_awkward_text_and_numbers(tmp_path_factory, kind, values, numbers):
    folder = tmp_path_factory.getbasetemp()
    info = {f"note {i}": value for i, value in enumerate(values)} | {"config_type": kind}
    atoms = Atoms("HO", numbers[:2], cell=[[4, 0, 0], [1 / 3, 4, 0], [0, 0, 4]], pbc=[1, 1, 0])
    labels = {"forces": numbers[2:4], "stress": numbers[4:6].ravel(), "energy": numbers[6, 0]}
    atoms.info, atoms.calc = dict(info), SinglePointCalculator(atoms, **labels)
    write(folder / "trip.traj", atoms)
    once = rewritten(folder / "trip.traj", folder / "once.xyz")
    for path in (once, rewritten(once, folder / "twice.xyz")):
        (frame,), ((entry, _),), by_ase = read_data(path), read_structures(path, {}), read(path)
        assert frame.labels.keys() == labels.keys()
        assert all(np.array_equal(frame.labels[key], value) for key, value in labels.items())
        assert frame.group == (kind or str(path))
        for part in ("positions", "cell", "pbc", "numbers"):
            assert np.array_equal(getattr(frame.structure, part), getattr(atoms, part))
        assert by_ase == atoms and by_ase.get_potential_energy() == labels["energy"]
        for key, value in info.items():
            assert entry.found[key] == value == np.asarray(by_ase.info[key], object).tolist()


def test_predict_and_select_keep_a_trajectorys_labels_and_arrays(tmp_path):
    atoms = labelled(alloy(1))
    atoms.info = {"first": "a\nb", "path": "C:\\runs\\", "REF_dipole": np.arange(3.0)}
    atoms.set_tags([1, 2, 3, 4])
    atoms.set_constraint(FixAtoms([2]))
    write(tmp_path / "a.traj", atoms)
    models = [random_potential(elements=["Ni", "Cu"])] * 2
    minidp.predict(models[0], tmp_path / "a.traj", tmp_path / "predicted.xyz")
    minidp.select(models, tmp_path / "a.traj", tmp_path / "selected.xyz", low=0)
    for name in ("predicted.xyz", "selected.xyz"):
        back = read(tmp_path / name)
        assert_equal({key: back.info[key] for key in atoms.info}, atoms.info)
        assert back.get_tags().tolist() == [1, 2, 3, 4] and list(back.constraints[0].index) == [2]
        assert_equal(*(dict(read_data(tmp_path / n)[0].labels) for n in (name, "a.traj")))


@pytest.mark.parametrize("piece", ['a="', "a=[", 'a=["', "a= ", '\\"', "\\ ", '" ', "a='", " "])
def test_a_long_comment_takes_linear_time(piece):
    start = time.process_time()
    for comment in (piece * 30_000, 'a="' + piece * 30_000, f"{piece} " * 30_000):
        try:
            assert len(parse_comment(comment)) <= 3
        except ValueError as error:
            assert "quotation mark" in str(error) or "twice" in str(error)
    assert time.process_time() - start < 2  # minutes, if it were quadratic
