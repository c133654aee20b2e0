"""A real LAMMPS against the ASE calculator."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from ase import units
from ase.io import write
from numpy.testing import assert_allclose

import minidp
from minidp import InputError
from minidp.interfaces.external_checks import InputChecks
from minidp.interfaces.lammps import FIX
from tests.helpers import alloy, crystal, labelled, needs_lammps, random_potential, small_run

pytestmark = needs_lammps
ELEMENTS = ["Cu", "H", "O"]
START = """
units metal
atom_modify map yes
boundary {boundary}
read_data {folder}/atoms.data
fix model all external pf/callback 1 1  # a comment
thermo_style custom step pe pxx pyy pzz pyz pxz pxy vol enthalpy
"""


def start(folder, atoms, elements=ELEMENTS):
    write(
        folder / "atoms.data",
        atoms,
        "lammps-data",
        specorder=elements,
        masses=True,
        force_skew=True,
    )
    return START.format(folder=folder, boundary=" ".join("p" if p else "f" for p in atoms.pbc))


def quiet(model, elements=ELEMENTS):
    return minidp.Lammps(model, elements, arguments=["-screen", "none", "-log", "none"])


def gathered(lammps, name):
    return np.array(lammps.instance.gather_atoms(name, 1, 3)).reshape(-1, 3)


def triclinic():
    atoms = crystal() * (2, 1, 2)
    atoms.set_cell([[7.4, 0, 0], [0.9, 3.8, 0], [-0.7, 0.5, 7.2]], scale_atoms=True)
    atoms.wrap()
    return atoms


@pytest.mark.parametrize("pbc", [True, (True, True, False)], ids=["crystal", "slab"])
def test_forces_energy_and_pressure(tmp_path, pbc):
    atoms, potential = triclinic(), random_potential()
    atoms.pbc, atoms.calc = pbc, minidp.Calculator(potential)
    lammps = quiet(potential)
    lammps.commands(start(tmp_path, atoms) + "run 0")
    assert lammps.instance.get_thermo("pe") == pytest.approx(atoms.get_potential_energy(), abs=1e-8)
    assert_allclose(gathered(lammps, "f"), atoms.get_forces(), atol=1e-8)
    pressure = [
        lammps.instance.get_thermo(f"p{axes}") for axes in ("xx", "yy", "zz", "yz", "xz", "xy")
    ]
    assert_allclose(pressure, -atoms.get_stress() / units.bar, rtol=1e-6)


def test_npt_follows_the_pressure_and_conserves_its_energy(tmp_path):
    model = minidp.train(small_run(tmp_path, [labelled(alloy(s)) for s in range(30)], steps=200))
    atoms = alloy(3) * 2
    lammps, conserved = quiet(model, ["Cu"]), []
    lammps.commands(
        start(tmp_path, atoms, ["Cu"])
        + """velocity all create 100 1
        fix npt all npt temp 100 100 0.1 tri 0 0 0.5
        thermo_style custom step econserve vol"""
    )
    for _ in range(8):
        lammps.commands("run 25")
        conserved.append(lammps.instance.get_thermo("econserve"))
    assert lammps.instance.get_thermo("vol") < 0.97 * atoms.get_volume()  # it began stretched
    assert np.ptp(conserved) < 5e-3


def test_a_python_error_stops_the_run(tmp_path, monkeypatch):
    potential, calls = random_potential(), []
    predict = potential.predict_batch
    monkeypatch.setattr(
        potential,
        "predict_batch",
        lambda s, **more: calls.append(s) or (predict(s, **more) if len(calls) < 4 else 1 / 0),
    )
    lammps = quiet(potential)
    with pytest.raises(ZeroDivisionError):
        lammps.commands(start(tmp_path, triclinic()) + "fix nve all nve\nrun 1000\nrun 1000")
    assert len(calls) == 4 and lammps.instance.extract_global("ntimestep") <= 4


def test_the_kernels_keep_their_threads(threads, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    threads(3)
    quiet(random_potential())
    assert torch.get_num_threads() == 3


def test_the_command(tmp_path):
    random_potential().save(tmp_path / "m")
    script = start(tmp_path, triclinic()) + "run 0\nwrite_data first.data\n"
    script += "set atom 1*2 x 1 y 1 z 1\nrun 5\nwrite_data second.data\n"
    (tmp_path / "in.lammps").write_text(script)
    command = [sys.executable, "-m", "minidp", "lammps", "m", "in.lammps", "--elements", *ELEMENTS]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and "error: LAMMPS, step 0: atoms" in result.stderr
    assert [path.name for path in tmp_path.glob("[fs]*.data")] == ["first.data"]


@pytest.mark.parametrize(
    ("old", "new", "elements", "message"),
    [
        ("units metal", "units real", ELEMENTS, "units metal"),
        ("callback 1 1", "callback 5 1", ELEMENTS, "would give wrong forces"),
        ("", "", ["Cu", "H"], "3 atom types, and 2 elements"),
        ("", "", ["Cu", "H", "Au"], "does not know Au"),
    ],
)
def test_mistakes(tmp_path, old, new, elements, message):
    with pytest.raises(InputError, match=message):
        quiet(random_potential(), elements).commands(start(tmp_path, triclinic()).replace(old, new))


@pytest.mark.parametrize(
    "line",
    [
        "compute e all pe/atom  # each atom's",
        "compute s all &\n  stress/atom NULL virial",
        "compute s all centroid/stress/atom NULL",
        "compute j all heat/flux k e s",
        "neigh_modify every 1 exclude type 1 2",
        "fix g all gcmc 1 5 0 2 1 300 -9 0.5 full_energy",
        "fix s all atom/swap 1 5 1 300 types 1 3",
        "run_style respa 2 2",
        "compute g all rdf 50\nrun 0",
        "compute e all pe/atom pair\nrun 0",
    ],
)
@pytest.mark.parametrize("included", [False, True])
def test_what_fix_external_would_get_wrong_is_refused(tmp_path, line, included):
    (tmp_path / "more").write_text(line)
    text = start(tmp_path, triclinic()) + (f"include {tmp_path}/more" if included else line)
    with pytest.raises(InputError, match="pair_style minidp"):
        quiet(random_potential()).commands(text)


def test_frozen_atoms_stay_or_the_order_is_refused(tmp_path):
    text, freeze = start(tmp_path, triclinic()), "fix still all setforce 0 0 0\n"
    with pytest.raises(InputError, match="Put it after the model's fix"):
        quiet(random_potential()).commands(text.replace("fix model", freeze + "fix model"))
    lammps = quiet(random_potential())
    lammps.commands(text + freeze + "compute s all stress/atom NULL ke\nrun 0")
    assert not gathered(lammps, "f").any()


def test_masses_that_belong_to_other_elements(tmp_path):
    text = start(tmp_path, triclinic())
    quiet(random_potential()).commands(text + "mass 2 2.014\nrun 0\nmass * 16\nrun 0")
    with pytest.raises(InputError, match="given as O H Cu, but the masses are those of Cu H O"):
        quiet(random_potential(), ["O", "H", "Cu"]).commands(text + "run 0")


def test_only_what_is_in_force_with_the_model_is_refused():
    checks, earlier = InputChecks(), "compute e all pe/atom\nfix f all setforce 0 0 0\nrun 5\n"
    checks.check(f"{earlier}clear\n{FIX}\ncompute g all rdf 50\npair_style zero 6\nrun 5")
    checks.check(f"unfix minidp\n{earlier}uncompute e\nunfix f\n{FIX}\nrun 5")
    with pytest.raises(InputError, match="setforce"):
        checks.check(f"clear\nfix f all setforce 0 0 0\n{FIX}")
