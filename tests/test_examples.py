import io
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from unittest.mock import patch

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read, write

import minidp
from minidp.interfaces.plugin import library_folder
from tests.helpers import (
    ROOT,
    needs_dftd3,
    needs_native,
    needs_tblite,
    needs_torchsim,
    random_potential,
)


def run(script, *arguments):
    argv = patch.object(sys, "argv", [script, *map(str, arguments)])
    with chdir(ROOT), argv, redirect_stdout(io.StringIO()) as out:
        runpy.run_path(script, run_name="__main__")
    return out.getvalue()


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


@pytest.mark.slow
@needs_native
def test_train_relax_and_md(tmp_path):
    model, structure = tmp_path / "model.safetensors", "data/ethanol/test.extxyz"
    overrides = ["training.steps=150", "training.validations=1", f"output={tmp_path}"]
    out = run("examples/train.py", *overrides)
    assert numbers(r"RMSE: (\S+)", out)[0] < 0.4
    ours, dft = np.array([numbers(r"model (\S+)", out), numbers(r"DFT (\S+)", out)])
    assert len(dft) == 3 and ours == pytest.approx(dft, abs=0.3)
    assert np.ptp(ours - dft) < 0.5 * np.ptp(dft)  # which one energy for all frames would miss

    out = run("examples/relax.py", model, structure, "--steps", 20)
    assert numbers(r"change: (\S+)", out)[0] < -0.1

    out = run("examples/md.py", model, structure, "--steps", 100)
    drifts = numbers(r"(\S+) meV/atom", out)
    assert len(drifts) == 11 and max(map(abs, drifts)) < 2


@pytest.mark.slow
@needs_native
@needs_tblite
def test_heads_and_an_infrared_spectrum(tmp_path):
    from tblite.ase import TBLite

    out = run("examples/heads.py", "training.steps=1200", f"output={tmp_path}")
    ours, theirs = numbers(r"(\S+) e·Å\n", out[out.index("pbe head") :])
    assert numbers(r"pbe head: (\S+)", out)[0] < 0.15 and ours == pytest.approx(theirs, abs=0.03)

    arguments = "examples/infrared.py", tmp_path, "data/ethanol/test.extxyz", "--head=xtb"
    ours = run(*arguments)
    with patch("minidp.Calculator", lambda *_, **__: TBLite(verbosity=0)):
        theirs = run(*arguments)
    assert ours != theirs
    frequencies, strengths = numbers(r"(\S+) cm", ours), numbers(r"(\S+) \(D", ours)
    assert frequencies == pytest.approx(numbers(r"(\S+) cm", theirs), abs=60)
    assert strengths == pytest.approx(numbers(r"(\S+) \(D", theirs), rel=0.25, abs=0.3)
    # Both sides share the script's mistakes. Ethanol has 21 modes, and the O–H stretch is highest.
    assert len(frequencies) == 21 and 3400 < frequencies[-1] < 3800
    assert strengths[1] == pytest.approx(3.7, rel=0.25)  # the O–H torsion, by GFN2-xTB


@pytest.fixture(scope="module")
def copper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples") / "copper"
    return folder, run(
        "examples/active_learning.py", "--folder", folder, "--rounds=2", "--steps=400"
    )


@pytest.mark.slow
@needs_native
def test_active_learning_lowers_the_error(copper):
    first, second = numbers(r"RMSE: (\S+)", copper[1])
    assert second < 0.5 * first


@pytest.mark.slow
@needs_native
@pytest.mark.parametrize(
    ("command", "pattern", "tolerance"),
    [
        ("relax.py", r"^converged(?s:.*)change: (\S+)", {"abs": 0.01}),
        ("eos.py", r": (\S+)", {"rel": 0.15}),
        ("phonons.py --repeat=2", r"(?:from|to) (\S+)", {"abs": 0.5}),
        ("neb.py", r"barrier: (\S+) eV$", {"abs": 0.2}),
        ("npt.py --steps=200 --gpa=5", r"volume: (\S+)", {"rel": 0.01}),
    ],
)
def test_everyday_ase_agrees_with_the_labeller(copper, command, pattern, tolerance):
    script, *flags = command.split()
    arguments = f"examples/{script}", copper[0] / "model0", copper[0] / "crystal.extxyz", *flags
    ours = numbers(pattern, run(*arguments))
    with patch("minidp.Calculator", lambda *_, **__: EMT()):
        assert ours and ours == pytest.approx(numbers(pattern, run(*arguments)), **tolerance)


@pytest.mark.slow
@needs_native
def test_fine_tuning(copper, tmp_path):
    """To a stiffer copper, and measured on frames that it has not seen."""
    parent, frames = copper[0] / "model0", read(copper[0] / "test.extxyz", ":")
    for atoms in frames:
        stiffer = {name: 1.3 * value for name, value in atoms.calc.results.items()}
        atoms.calc = SinglePointCalculator(atoms, **stiffer)
    write(train := tmp_path / "train.extxyz", frames[::4])
    write(test := tmp_path / "test.extxyz", frames[2::4])
    out = run("examples/fine_tune.py", parent, train, test, "--steps=40")
    scratch, tuned = numbers(r"RMSE: (\S+)", out)
    assert tuned < scratch and tuned < 0.5 * minidp.test(parent, test)["forces_rmse"]


@pytest.mark.slow
@needs_native
@needs_torchsim
def test_relaxing_in_one_batch(copper, tmp_path):
    model, crystal = copper[0] / "model0", read(copper[0] / "crystal.extxyz")
    frames = [crystal.copy() for _ in range(3)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.05, seed=seed)
    write(tmp_path / "in.extxyz", frames)
    out = run("examples/relax_batch.py", model, tmp_path / "in.extxyz", tmp_path / "out.extxyz")
    assert "3 of 3 converged" in out
    relaxed = read(tmp_path / "out.extxyz", ":")
    for atoms, result in zip(relaxed, minidp.load(model).predict(relaxed), strict=True):
        assert atoms.get_potential_energy() == pytest.approx(result.energy, abs=1e-4)
        assert abs(result.forces).max() < 0.02


@pytest.mark.slow
@needs_dftd3
def test_dispersion_adds_binding(tmp_path):
    random_potential().save(tmp_path / "model")
    out = run("examples/dispersion.py", tmp_path / "model", "data/ethanol/test.extxyz")
    alone, both = numbers(r"energy (\S+)", out)
    assert -0.2 < both - alone < -0.05


@needs_native
@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is absent")
def test_the_c_library_through_cmake(tmp_path, family):
    potential, found = random_potential({"kernels": "torch"}, family=family), library_folder()
    potential.save(tmp_path / "model.safetensors")
    subprocess.run(
        ["cmake", ROOT / "examples/library", f"-Dminidp_DIR={found}/cmake"],
        cwd=tmp_path,
        check=True,
    )
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    out = subprocess.check_output([tmp_path / "dimer", tmp_path, "O", "0.7"], text=True)
    expected = potential.predict(Atoms("OO", [(0, 0, 0), (0.7, 0, 0)]))
    assert numbers(r"(\S+) eV", out) == pytest.approx([expected.energy, expected.forces[1, 0]])


def test_the_config_page_is_current():
    page = run("docs/make_config_page.py")
    assert page == (ROOT / "docs/config.md").read_text("utf-8"), "run `make docs`"
