"""libminidp through its C interface. `make sanitize` runs these under ASan and UBSan."""

import ctypes
import random
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_double, c_int, c_void_p

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress as voigt
from numpy.testing import assert_allclose

import minidp
from minidp.core.storage import write_file
from minidp.graph.neighbors import MIN_DISTANCE
from minidp.interfaces.plugin import library_folder
from tests.helpers import CONDITIONED, ROOT, needs_native, random_potential

pytestmark = needs_native
STORED = [p for p in sorted(ROOT.glob("tests/formats/*/*.safetensors")) if p.stem != "checkpoint"]
each_stored = pytest.mark.parametrize("path", STORED, ids=lambda p: f"{p.parent.name}-{p.stem}")
Exchange = ctypes.CFUNCTYPE(None, c_void_p, POINTER(c_double), c_int, c_int)
IMAGES = [0, -2, -1, 1, 2]


class Inputs(ctypes.Structure):
    _fields_ = (("states", c_void_p * 3), ("fparam_count", c_int), ("head", c_char_p))


class System(ctypes.Structure):
    _fields_ = (
        ("sizes", c_int * 2),
        ("arrays", c_void_p * 4),
        ("exchange", Exchange),
        ("context", c_void_p),
        ("threads", c_int),
    )


class Results(ctypes.Structure):
    _fields_ = (
        ("weight", c_double),
        ("energy", c_double),
        ("virial", c_double * 9),
        ("arrays", c_void_p * 3),
        ("failed_atom", c_int),
        ("novelties", c_void_p),
    )


@pytest.fixture(scope="module")
def library():
    found = ctypes.CDLL(next(library_folder().glob("libminidp.*")))
    found.minidp_open.restype, found.minidp_error.restype = c_void_p, c_char_p
    return found


@contextmanager
def opened(library, path, head=None):
    """None if it is refused."""
    model = library.minidp_open(bytes(path), ctypes.byref(Inputs(head=head and head.encode())))
    assert model or library.minidp_error().startswith(bytes(path))
    yield model and c_void_p(model)
    library.minidp_close(c_void_p(model))


def head_of(path):
    return "hybrid" if path.stem == "heads" else None


def chain():
    """Periodic along x. Its last two atoms are a close contact."""
    positions = [(0, 0, 0), (1.4, 1.3, 0.2), (2.9, 0.1, -0.3), (3.6, 1.2, 1.4)]
    positions += [(0.8, -0.4, 1.9), (0.9, -0.3, 2.5)]
    return Atoms("HCHCHC", positions, cell=[5, 1, 1], pbc=[True, False, False])


@Exchange
def exchange(context, rows, width, reverse):
    images = np.ctypeslib.as_array(rows, (len(IMAGES), len(chain()), width))
    if reverse:
        images[0] = images.sum(0)
    else:
        images[1:] = images[0]


def compute(library, model, atoms, threads=1):
    """Its status, results and forces, with two images on each side as ghosts."""
    positions = np.concatenate([atoms.positions + image * atoms.cell[0] for image in IMAGES])
    count, everyone = len(atoms), np.arange(len(positions), dtype=np.int32)
    lists = [np.delete(everyone, atom) for atom in range(count)]
    counts = np.full(count, len(positions) - 1, np.int32)
    arrays = positions, everyone % 2, counts, np.array([each.ctypes.data for each in lists])
    places = tuple(array.ctypes.data for array in arrays)
    system = System((count, len(positions) - count), places, exchange, None, threads)
    forces = np.zeros((len(IMAGES), count, 3))
    results = Results(weight=1, arrays=(forces.ctypes.data,))
    status = library.minidp_compute(model, ctypes.byref(system), ctypes.byref(results))
    return status, results, forces.sum(0)


@each_stored
@pytest.mark.parametrize("threads", [1, 5])
def test_every_stored_model_gives_pythons_numbers(library, path, threads):
    twin = minidp.load(path, dtype="float64", ops={"kernels": "torch"}, head=head_of(path))
    expected = twin.predict(chain())
    with opened(library, path, head_of(path)) as model:
        status, results, forces = compute(library, model, chain(), threads)
    assert status == 0 and np.abs(forces).max() > 0.05
    assert results.energy == pytest.approx(expected.energy, abs=1e-4)
    assert_allclose(forces, expected.forces, atol=1e-4)
    stress = -voigt(np.reshape(results.virial, (3, 3))) / chain().get_volume()
    assert_allclose(stress, expected.stress, atol=1e-4)


def test_a_bad_geometry_names_its_atom_by_pythons_rules(library):
    lost, doubled, close = chain(), chain(), chain()
    lost.positions[3, 1] = np.nan
    doubled.positions[4] = doubled.positions[2] + (0.99 * MIN_DISTANCE, 0, 0)
    close.positions[4] = close.positions[2] + (1.01 * MIN_DISTANCE, 0, 0)
    with opened(library, STORED[0]) as model:
        for atoms, atom in [(lost, 3), (doubled, 2), (close, -1)]:
            status, results, _ = compute(library, model, atoms)
            assert (status, results.failed_atom) == (-(atom >= 0), atom)
        assert library.minidp_type(model, b"Xe") == -1
    assert np.isfinite(minidp.load(STORED[0]).predict(close).energy)
    with pytest.raises(minidp.InputError, match="same place"):
        minidp.load(STORED[0]).predict(doubled)


def test_what_a_model_never_learnt_is_refused(library, tmp_path):
    random_potential(known_charges=[1]).save(path := tmp_path / "cations")
    with opened(library, path) as model:
        assert not model and b"as in `charge 1`" in library.minidp_error()
    for states, accepted in [([(0, 1, 0)], True), ([(0, 1, 8), (1, 1, 0)], False)]:
        heads = [{"states": states}]
        random_potential(charge_spin=True, default_charge_spin=(0, 1), heads=heads).save(path)
        with opened(library, path) as model:
            assert bool(model) == accepted
    potential = random_potential()
    potential.trained_elements = ["H"]
    potential.save(path)
    with opened(library, path) as model:
        status, results, _ = compute(library, model, chain())
    assert (status, results.failed_atom) == (-1, 1) and b"on C with" in library.minidp_error()


@each_stored
def test_a_damaged_file_is_refused_by_name(library, path, tmp_path):
    """If it opens, as format 1 may with no checksum, it is safe to run. With a checksum it must
    then be the same model."""
    whole, rng, refused = path.read_bytes(), random.Random(1), 0
    header = 8 + int.from_bytes(whole[:8], "little")
    digits = [place for place in range(header) if chr(whole[place]).isdecimal()]
    with opened(library, path, head_of(path)) as model:
        energy = compute(library, model, chain())[1].energy
    for trial in range(200):
        content = bytearray(whole)
        if trial % 4 == 0:
            del content[rng.randrange(len(whole) if trial % 8 else 20) :]
        elif trial % 4 == 3:
            content[rng.choice(digits)] = rng.choice(b"0123456789")
        else:
            content[rng.randrange(len(whole) if trial % 2 else header)] ^= 1 << rng.randrange(8)
        (tmp_path / "copy").write_bytes(content)
        with opened(library, tmp_path / "copy", head_of(path)) as model:
            refused += not model
            if model:
                found = compute(library, model, chain())[1].energy
                assert found == energy or b"crc32" not in whole
    assert refused > 75
    with opened(library, tmp_path / "no such file") as model:
        assert not model


@pytest.fixture
def problem(library, tmp_path):
    """Why the library refuses a model that passes its checksum, or None."""

    def attempt(tensors, header):
        write_file(tmp_path / "model", "model", tensors, header)
        with opened(library, tmp_path / "model") as model:
            return None if model else library.minidp_error().decode()

    return attempt


def test_it_refuses_every_setting_that_python_does(problem, family, tmp_path):
    potential = random_potential(family=family, **CONDITIONED)
    tensors, header = potential.tensors(), potential.header()
    assert not problem(tensors, header)
    accepted = []
    for key in header["model"].keys() - {"residual_init"}:  # that one serves only training
        for value in [0, -1, 4096, 1e300, "x", [], [2**62], {"a": 1}]:
            if not problem(tensors, header | {"model": header["model"] | {key: value}}):
                try:
                    minidp.load(tmp_path / "model")
                except minidp.InputError:
                    accepted.append((key, value))
    # The kernels compute these correctly: to them, an empty list is a null.
    harmless = [("max_edges", []), ("max_angle_edges", []), ("radial_length", 4096)]
    harmless += [("first_dim", []), ("envelope_start", [])]
    assert [case for case in accepted if case not in harmless] == []


def test_wrong_tensors(problem, family):
    potential = random_potential(family=family, **CONDITIONED)
    tensors, header = potential.tensors(), potential.header()
    assert "unexpected" in problem(tensors | {"more": torch.ones(1)}, header)
    for name, tensor in tensors.items():
        assert problem({key: t for key, t in tensors.items() if key != name}, header), name
        for wrong in [torch.cat([tensor] * 2), tensor[1:], tensor * torch.nan]:
            assert problem(tensors | {name: wrong}, header) or not tensor.numel(), name
