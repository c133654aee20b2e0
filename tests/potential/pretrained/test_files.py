"""Reading nequix's and SevenNet's files."""

import os
from functools import partial

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.io import read
from numpy.testing import assert_allclose

import minidp
from minidp import InputError
from minidp.cli import main
from tests.helpers import SHARED, crystal, methanol, needs_shared
from tests.potential.pretrained.publishers import write_nequix, write_sevennet

FORMS = {
    "nequix": write_nequix,
    "nequix with no norm": partial(write_nequix, dims=(6, 2), degree=2, norm=False),
    "nequix of degree 3": partial(write_nequix, dims=(4, 2, 2, 2)),
    "SevenNet": write_sevennet,
    "SevenNet with one scale": partial(write_sevennet, scales=[1.7], xplor=False),
    "SevenNet with no couplings": partial(write_sevennet, version="0.11.0", couplings=False),
    **{
        f"SevenNet {v}": partial(write_sevennet, version=v)
        for v in ("0.9.1", "0.10.4", "0.11.0.dev0")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_an_imported_model_follows_its_publishers_equations(form, tmp_path):
    expected = FORMS[form](tmp_path / "theirs")
    assert main(["import", str(tmp_path / "theirs"), "-o", str(tmp_path / "ours")]) == 0
    stored = minidp.load(tmp_path / "ours")
    assert stored.architecture.precision == "float32"
    assert stored.element_energies.dtype == torch.float64
    exact = minidp.load(tmp_path / "theirs", dtype="float64", ops={"kernels": "torch"})
    for atoms in (crystal(), methanol()):
        assert np.ptp(expected(atoms)[atoms.numbers == atoms.numbers[2]]) > 1e-3
        assert_allclose(exact.predict(atoms).energies, expected(atoms), rtol=1e-6, atol=1e-6)
        assert_allclose(stored.predict(atoms).energies, expected(atoms), rtol=1e-4, atol=1e-4)


@needs_shared
def test_the_published_file_gives_nequixs_own_results():
    exact = minidp.load("nequix-oam-1", dtype="float64", ops={"kernels": "torch"})
    for potential, tolerance in [(exact, 1e-8), (minidp.load("nequix-oam-1"), 2e-5)]:
        for atoms in read(
            SHARED / "universal/nequix-oam-1.extxyz", "::2" if potential is exact else ":"
        ):
            found = potential.predict(atoms)
            assert abs(found.energy - atoms.info["ref_energy"]) < tolerance * len(atoms)
            assert_allclose(found.forces, atoms.arrays["ref_forces"], rtol=0, atol=10 * tolerance)
            if atoms.pbc.all():
                stress = atoms.info["ref_stress"].ravel()[[0, 4, 8, 5, 2, 1]]
                assert_allclose(found.stress, stress, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("write", "changes", "words"),
    [
        (write_nequix, {"index_weights": True}, "index_weights is True"),
        (write_nequix, {"hidden_irreps": "8x0e + 4x1e + 3x2e"}, r"irreps are 8x0e \+ 4x1e"),
        (write_nequix, {"lmax": 4}, "degree"),
        (write_nequix, {"radial_polynomial_p": 5.5}, "envelope_power"),
        (write_nequix, {"n_layers": 10**12}, "layers"),
        (write_nequix, {"radial_basis_size": 10**12}, "frequencies"),
        (write_nequix, {"n_layers": 2}, "not a whole nequix model"),
        (write_sevennet, {"use_modality": True}, "use_modality is True"),
        (write_sevennet, {"_normalize_sph": False}, "_normalize_sph is False"),
        (write_sevennet, {"is_parity": True}, "is_parity"),
        (write_sevennet, {"self_connection_type": "nequip"}, "self_connection_type"),
        (write_sevennet, {"act_gate": {"e": "tanh"}}, "act_gate is 'tanh'"),
        (write_sevennet, {"irreps_manual": False}, "irreps_manual"),
        (write_sevennet, {"irreps_manual": ["7x0e", "8x0e", "9x0e", "8x0e"]}, "irreps_manual"),
        (write_sevennet, {"state": {"new.weight": [1.0]}}, "no place for new.weight"),
        (write_sevennet, {"state": {"rescale_atomic_energy.shift": [np.nan]}}, "not finite"),
    ],
)
def test_another_variant_is_refused_by_name(write, changes, words, tmp_path):
    write(tmp_path / "theirs", **changes)
    with pytest.raises(InputError, match=f"theirs: .*{words}"):
        minidp.import_model(tmp_path / "theirs")


@pytest.mark.parametrize(("name", "write"), [("a.nqx", write_nequix), ("a.pth", write_sevennet)])
def test_a_file_that_is_cut_off_or_absurdly_large_is_refused(name, write, tmp_path, capsys):
    write(path := tmp_path / name)
    size = path.stat().st_size
    for length in (2 * 10**9, size - 200, size // 2, 1500, 20, 0):
        os.truncate(path, length)
        assert main(["import", str(path), "-o", str(tmp_path / "ours")]) == 2
        assert f"{name}: " in capsys.readouterr().err and not (tmp_path / "ours").exists()


def test_a_changed_bit_in_a_checkpoint_is_found(tmp_path):
    write_sevennet(path := tmp_path / "a.pth")
    wave = np.float32([0.6, 1.7]).tobytes()
    path.write_bytes(path.read_bytes().replace(wave, wave[::-1]))
    with pytest.raises(InputError, match="fails its checksum"):
        minidp.load(path)


class Code:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_no_code_in_a_file_is_run(tmp_path):
    write_sevennet(tmp_path / "a.pth", extra=Code(tmp_path / "ran"))
    write_nequix(tmp_path / "a.nqx")
    with open(tmp_path / "a.nqx", "r+b") as file:
        file.seek(len(file.readline()))
        np.save(file, np.array([Code(tmp_path / "ran")]), allow_pickle=True)
    for name in ("a.pth", "a.nqx"):
        with pytest.raises(InputError, match="read safely"):
            minidp.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_what_it_never_learnt_is_refused(tmp_path):
    write_nequix(path := tmp_path / "a.nqx")
    potential = minidp.load(path)
    with pytest.raises(InputError, match="does not know Po"):
        potential.predict(Atoms("Po"))
    for state in ({"charge": 1}, {"spin": 3}):
        with pytest.raises(InputError, match=f"its {min(state)} is"):
            potential.predict(Atoms(methanol(), info=state))
    with pytest.raises(InputError, match="no statistics for novelty"):
        potential.predict(methanol(), novelty=True)
    with pytest.raises(InputError, match="DeePMD-kit lacks the nequip family"):
        minidp.export_deepmd(path, tmp_path / "out.pt")
