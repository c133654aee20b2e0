"""pair_style minidp in a real LAMMPS, against the ASE calculator on the PyTorch path."""

import os
import subprocess
import sys

import numpy as np
import pytest
from ase import units
from ase.calculators.mixing import SumCalculator
from ase.io import write
from numpy.testing import assert_allclose

import minidp
from minidp.cli import main
from minidp.interfaces.plugin import build_plugin
from tests.helpers import (
    CONDITIONED,
    DEEPMD_STYLE,
    HEADS,
    LAMMPS_WHEEL,
    ROOT,
    collision,
    crystal,
    needs_dftd3,
    needs_lammps_wheel,
    random_potential,
    with_novelty,
)

pytestmark = [needs_lammps_wheel, pytest.mark.slow]
ELEMENTS = ["Cu", "H", "O"]
EQUIVARIANT = {"family": "equivariant"}
MODELS = {
    "dpa3": {},
    "imported": DEEPMD_STYLE | {"max_edges": 12, "max_angle_edges": 5, "head_dim": 2},
    "dpa3, one layer": {"layers": 1},
    "equivariant": EQUIVARIANT | {"layers": 3},
    "equivariant, one layer": EQUIVARIANT | {"layers": 1},
    "nequip": {"family": "nequip", "element_scales": True, "parity": False},
    "nequip, one layer": {"family": "nequip", "layers": 1},
}
START = """
plugin load {plugin}
units {units}
atom_modify map yes
boundary {boundary}
{before}
read_data atoms.data
"""
PAIR = "pair_style minidp model\npair_coeff * * Cu H O\n"
REPORT = """
compute e all pe/atom
compute s all stress/atom NULL virial
compute p all pressure NULL virial
thermo_style custom step pe c_p[*]
dump out all custom 1000000 atoms.out id type x y z fx fy fz c_e c_s[*] {more}
dump_modify out sort id format float %.15g first yes
run 0
print "$(pe:%.15g) {pressures}" file totals.out
""".replace("{pressures}", " ".join(f"$(c_p[{k}]:%.15g)" for k in range(1, 7)))
VOIGT = [0, 1, 2, 5, 4, 3]


def wheel_headers():
    return [
        *LAMMPS_WHEEL.glob("lib/*/site-packages/lammps/include/lammps"),
        LAMMPS_WHEEL / "include",
    ]


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin") / "a, b"
    assert main(["plugin", "--headers", *map(str, wheel_headers()), "-o", str(folder)]) == 0
    return folder / "minidpplugin.so"


@pytest.fixture
def lammps(plugin, tmp_path):
    def run(atoms, script, ranks=1, threads=1, fails=False, elements=ELEMENTS, **start):
        settings = {
            "specorder": elements,
            "masses": True,
            "force_skew": atoms.cell.orthorhombic is False,
        }
        write(tmp_path / "atoms.data", atoms, "lammps-data", **settings)
        boundary = " ".join("p" if p else "f" for p in atoms.pbc)
        usual = {"plugin": f'"{plugin}"', "units": "metal", "before": "", "boundary": boundary}
        (tmp_path / "in").write_text(START.format(**usual | start) + script)
        done = subprocess.run(
            [LAMMPS_WHEEL / "bin/mpiexec", "-n", str(ranks), LAMMPS_WHEEL / "bin/lmp", "-in", "in"],
            cwd=tmp_path,
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def saved(path, **settings):
    potential = random_potential({"kernels": "torch"}, **settings)
    potential.save(path)
    return potential


def triclinic(repeat=(3, 2, 2), cell=collision):
    atoms = cell()
    atoms.set_cell([[3.7, 0, 0], [0.5, 3.8, 0], [-0.4, 0.3, 3.6]], scale_atoms=True)
    atoms *= repeat
    atoms.rattle(0.02, seed=1)
    atoms.wrap()
    return atoms


def reported(folder, atoms, elements=ELEMENTS):
    """LAMMPS's last atoms, and its columns."""
    lines = (folder / "atoms.out").read_text().rpartition("ITEM: TIMESTEP")[2].splitlines()[1:]
    rows = np.loadtxt(lines[8:], ndmin=2)
    symbols = [elements[int(t) - 1] for t in rows[:, 1]]
    return type(atoms)(symbols, rows[:, 2:5], cell=atoms.cell, pbc=atoms.pbc, info=atoms.info), rows


def assert_matches(folder, atoms, calculator, tolerance=1e-8, energy=1, pressure=units.bar, **more):
    atoms, rows = reported(folder, atoms, **more)
    atoms.calc, totals = calculator, np.loadtxt(folder / "totals.out")
    close = {"atol": tolerance, "rtol": tolerance}
    assert_allclose(rows[:, 5:8] * energy, atoms.get_forces(), **close)
    assert_allclose(rows[:, 8] * energy, atoms.get_potential_energies(), **close)
    assert_allclose(totals[0] * energy, atoms.get_potential_energy(), **close)
    close["rtol"] = max(tolerance, 1e-6)  # LAMMPS's unit of pressure has few digits
    assert_allclose(-totals[1:][VOIGT] * pressure, atoms.get_stress(), **close)
    stresses = rows[:, 9:15][:, VOIGT] * pressure / atoms.get_volume()
    assert_allclose(stresses, atoms.get_stresses(), **close)
    return atoms, rows


@pytest.mark.parametrize(("ranks", "threads"), [(1, 3), (2, 1), (4, 1)])
@pytest.mark.parametrize("name", MODELS)
def test_forces_energies_and_virials(lammps, tmp_path, name, ranks, threads):
    potential = saved(tmp_path / "model", **MODELS[name])
    atoms = triclinic((5, 5, 4) if "one layer" in name else (3, 2, 2))  # several runs of atoms
    lammps(atoms, PAIR + REPORT.format(more=""), ranks, threads)
    assert_matches(tmp_path, atoms, minidp.Calculator(potential))


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/formats/*/[!c]*.safetensors")), ids=str)
def test_released_files(lammps, tmp_path, path):
    potential, atoms = minidp.load(path, ops={"kernels": "torch"}), triclinic((1, 1, 1), crystal)
    atoms.symbols = (elements := potential.elements[:2]) * 2
    potential = potential.with_head(head := potential.heads[-1])
    pair = f'pair_style minidp "{path}" head {head}\npair_coeff * * {" ".join(elements)}\n'
    lammps(atoms, pair + REPORT.format(more=""), elements=elements)
    assert_matches(tmp_path, atoms, minidp.Calculator(potential), 2e-5, elements=elements)


def test_a_tiny_box_and_ranks_with_no_atoms(lammps, tmp_path, family):
    potential, atoms = saved(tmp_path / "model", family=family), triclinic((1, 1, 1), crystal)[:2]
    atoms.set_cell([2.4, 2.9, 40])
    atoms.wrap()
    lammps(atoms, PAIR + REPORT.format(more=""), 4, before="processors 2 1 2")
    assert_matches(tmp_path, atoms, minidp.Calculator(potential))


def test_a_slab(lammps, tmp_path, family):
    potential, atoms = saved(tmp_path / "model", family=family), triclinic((2, 1, 2), crystal)
    atoms.pbc = True, True, False
    lammps(atoms, PAIR + REPORT.format(more=""), 2)
    assert_matches(tmp_path, atoms, minidp.Calculator(potential))


def test_real_units_and_a_models_inputs(lammps, tmp_path, family):
    potential, atoms = saved(tmp_path / "model", family=family, **CONDITIONED), triclinic()
    atoms.info = {"charge": -1, "spin": 2, "fparam": [0.7, 0.1]}
    pair = PAIR.replace("model", "model charge -1 spin 2 fparam 0.7 0.1")
    lammps(atoms, pair + REPORT.format(more=""), 2, units="real")
    scales = units.kcal / units.mol, 1.01325 * units.bar
    assert_matches(tmp_path, atoms, minidp.Calculator(potential), 1e-6, *scales)


def test_a_charge_that_is_also_a_frame_parameter(lammps, tmp_path):
    saved(tmp_path / "model", states_in_fparam=True, **CONDITIONED)
    log = lammps(triclinic(), PAIR.replace("model", "model fparam -1 2"), fails=True)
    assert "first two fparam are its charge and spin" in log
    lammps(triclinic(), PAIR.replace("model", "model charge -1 spin 2 fparam -1 2") + "run 0")


def test_heads(lammps, tmp_path, family):
    potential, atoms = saved(tmp_path / "model", family=family, **HEADS), triclinic()
    for words in ("model", "model head", "model head PBE"):
        assert "heads are pbe, hybrid" in lammps(atoms, PAIR.replace("model", words), fails=True)
    for head in potential.heads:
        lammps(atoms, PAIR.replace("model", f"model head {head}") + REPORT.format(more=""))
        assert_matches(tmp_path, atoms, minidp.Calculator(potential, head=head))


def test_a_committee(lammps, tmp_path):
    members = [saved(tmp_path / "model"), saved(tmp_path / "other", cutoff=3.2, **EQUIVARIANT)]
    script = PAIR.replace("model", "model other") + "fix d all pair 1 minidp deviation 0"
    lammps(triclinic(), script + REPORT.format(more="f_d"), 2)
    atoms, rows = assert_matches(tmp_path, triclinic(), minidp.Calculator(members))
    assert_allclose(rows[:, -1], atoms.calc.get_property("force_deviations", atoms), atol=1e-6)


@pytest.mark.parametrize(("layers", "precision"), [(1, "float32"), (2, "float64")])
def test_novelty_halts_a_run(lammps, tmp_path, family, layers, precision):
    potential = saved(tmp_path / "model", family=family, layers=layers, precision=precision)
    asking = PAIR + "fix n all pair 1 minidp novelty 1\n"
    assert "no statistics for novelty" in lammps(triclinic(), asking + "run 0", 2, fails=True)
    with_novelty(potential, [triclinic(cell=crystal)]).save(tmp_path / "model")
    halting = "compute most all reduce max f_n\nvariable most equal c_most\n"
    halting += "fix stop all halt 5 v_most > 1 error continue\nrun 100"
    log = lammps(triclinic(), asking + REPORT.format(more="f_n") + "undump out\n" + halting, 2)
    atoms, rows = assert_matches(tmp_path, triclinic(), minidp.Calculator(potential), 1e-2)
    expected = atoms.calc.get_property("novelties", atoms)
    assert_allclose(rows[:, -1], expected, rtol=1e-3 if precision == "float32" else 1e-5)
    assert expected.max() > 10 and "met on step 5" in log


HYBRID = (
    "pair_style hybrid/overlay minidp model zero 6\npair_coeff * * zero\npair_coeff * * minidp "
)


@pytest.mark.parametrize(
    "script",
    [
        HYBRID + "Cu NULL O\n",
        PAIR + "neigh_modify exclude type 2 1 exclude type 2 2 exclude type 2 3",
    ],
    ids=["hybrid", "exclude"],
)
def test_atoms_that_the_model_does_not_see(lammps, tmp_path, family, script):
    potential, atoms = saved(tmp_path / "model", family=family), triclinic()
    lammps(atoms, script + REPORT.format(more=""), 2)
    (atoms, rows), seen = reported(tmp_path, atoms), atoms.numbers != 1
    expected = potential.predict(atoms[seen])
    assert_allclose(rows[seen, 5:8], expected.forces, atol=1e-8)
    assert_allclose(rows[seen, 8], expected.energies, atol=1e-8)
    assert not rows[~seen, 5:8].any()


DISPERSION = """
pair_style hybrid/overlay minidp model dispersion/d3 {damping} pbe 12 6
pair_coeff * * minidp Cu H O
pair_coeff * * dispersion/d3 Cu H O
"""


@needs_dftd3
@pytest.mark.parametrize(("damping", "in_ase"), [("bj", "d3bj"), ("original", "d3zero")])
def test_dispersion_on_top_agrees_with_ase(lammps, tmp_path, family, damping, in_ase):
    from dftd3.ase import DFTD3

    model = minidp.Calculator(saved(tmp_path / "model", family=family))
    atoms = triclinic(cell=crystal)
    lammps(atoms, DISPERSION.format(damping=damping) + REPORT.format(more=""), 2)
    (atoms, rows), totals = reported(tmp_path, atoms), np.loadtxt(tmp_path / "totals.out")
    found = {"energy": totals[0], "forces": rows[:, 5:8], "stress": -totals[1:][VOIGT] * units.bar}
    d3 = DFTD3(method="pbe", damping=in_ase, realspace_cutoff={"disp2": 12, "cn": 6})
    both = SumCalculator([model, d3])
    for name, value in found.items():
        share = np.abs(value - model.get_property(name, atoms)).max()
        assert share > 0.01, f"LAMMPS added no dispersion to the {name}"
        assert_allclose(value, both.get_property(name, atoms), atol=1e-5 * share, rtol=0)


@pytest.mark.parametrize(
    "script",
    [
        "minimize 0 0 5 20",
        "run_style respa 2 2\nfix m all nve\nrun 5",
        "fix m all atom/swap 1 5 1 5000 types 1 3 ke no\nrun 3\nunfix m",
        "fix m all gcmc 1 5 0 2 1 5000 -9 0.5\nrun 3\nunfix m",
        "fix m all nve\nrun 5\nwrite_restart r\nclear\nread_restart r\n" + PAIR,
        "fix m all nve\ndump d all atom 5 d\nrun 5\nundump d\nrerun d dump x y z\nreset_timestep 0",
    ],
    ids=["minimize", "respa", "swap", "gcmc", "restart", "rerun"],
)
def test_after_commands_that_change_the_atoms(lammps, tmp_path, script):
    potential, atoms = saved(tmp_path / "model", **EQUIVARIANT), triclinic(cell=crystal)
    lammps(atoms, PAIR + script + REPORT.format(more=""), 2)
    after, _ = assert_matches(tmp_path, atoms, minidp.Calculator(potential))
    assert (
        list(after.symbols) != list(atoms.symbols)
        or abs(after.positions - atoms.positions).max() > 1e-5
    )


def test_gcmc_depends_only_on_the_chemical_potential_over_the_element_energy(lammps, tmp_path):
    def counts(shift):
        potential = random_potential(**EQUIVARIANT)
        potential.element_energies[0] += shift  # hydrogen's
        potential.save(tmp_path / "model")
        script = f"group h type 2\nfix m h gcmc 1 10 0 2 1 5000 {shift - 14} 0.5\n"
        script += 'fix out all print 1 "$(atoms) $(f_m[4]) $(f_m[6])" file rows screen no\nrun 8'
        lammps(triclinic(cell=crystal), PAIR + script, 2)
        return np.loadtxt(tmp_path / "rows")

    assert np.array_equal(rows := counts(0), counts(100))
    assert rows[-1, 1:].all()  # some insertions and some deletions were accepted


def test_npt_conserves_its_energy(lammps, tmp_path, family):
    saved(tmp_path / "model", family=family)
    script = """timestep 0.0001
    velocity all create 300 1
    fix m all npt temp 300 300 0.1 tri 0 0 0.1
    fix out all print 10 "$(econserve) $(pe) $(vol)" file rows screen no
    thermo_style custom step econserve
    thermo 10
    run 200"""
    lammps(triclinic(cell=crystal), PAIR + script, 2)
    conserved, potential, volume = np.ptp(np.loadtxt(tmp_path / "rows"), axis=0)
    assert volume > 1 and conserved < 1e-3 * potential


FLUX = """compute k all ke/atom\ncompute e all pe/atom\ncompute s all stress/atom NULL virial
compute j all heat/flux k e s\n"""
CENTROID_FLUX = FLUX.replace("stress/atom", "centroid/stress/atom")


@pytest.mark.parametrize(
    ("name", "ranks", "pair"),
    [(name, 1, PAIR) for name in MODELS if "one layer" in name]
    + [("equivariant, one layer", 4, HYBRID.replace("model", "model model") + "Cu H O\n")],
)
def test_heat_flux_is_the_motion_of_the_centre_of_energy(lammps, tmp_path, name, ranks, pair):
    saved(tmp_path / "model", **MODELS[name])
    atoms = triclinic((2, 2, 2))
    atoms.pbc = False
    atoms.center(vacuum=3)
    script = "velocity all create 3000 1\ntimestep 1e-7\nfix m all nve\n" + CENTROID_FLUX
    for axis in "xyz":
        script += f"variable {axis} atom {axis}*(c_k+c_e)\n"
    script += "compute centre all reduce sum v_x v_y v_z\n"
    script += 'fix out all ave/time 1 1 1 c_centre[*] c_j[*] file rows format " %.17g"\nrun 2'
    lammps(atoms, pair + script, ranks)
    before, now, after = np.loadtxt(tmp_path / "rows")[:, 1:]
    flux, carried = now[3:6], now[6:]
    assert_allclose(flux, (after - before)[:3] / 2e-7, rtol=1e-4, atol=1e-5 * abs(flux).max())
    assert abs(flux - carried).max() > 0.02 * abs(flux).max()


def test_periodic_heat_flux_is_the_same_on_any_ranks(lammps, tmp_path):
    def flux(ranks):
        script = "velocity all create 3000 1 loop all\n" + CENTROID_FLUX
        script += 'fix out all ave/time 1 1 1 c_j[*] file rows format " %.17g"\nrun 0'
        lammps(triclinic(), PAIR + script, ranks)
        return np.loadtxt(tmp_path / "rows")

    saved(tmp_path / "model", **MODELS["equivariant, one layer"])
    assert_allclose(flux(4), flux(1), rtol=1e-9)
    assert "Use centroid/stress/atom" in lammps(triclinic(), PAIR + FLUX + "run 0", fails=True)


@pytest.mark.parametrize(
    ("words", "script", "double"),
    [
        ("", "run 0", True),
        ("", "fix m all nve\nrun 2\nrun 0", True),
        ("", "fix m all nve\nminimize 0 0 2 2", True),
        ("", "fix m all nve\nfix n all numdiff 100 1e-6\nrun 1", True),
        ("", "run 0\nfix m all nve\nrun 1", False),
        ("precision single", "run 0", False),
        ("precision double", "fix m all nve\nrun 1", True),
    ],
)
def test_only_md_is_in_single_precision(lammps, tmp_path, words, script, double):
    saved(tmp_path / "model", precision="float32", **EQUIVARIANT)
    report = "\nwrite_dump all custom atoms.out id type x y z fx fy fz modify format float %.17g"
    atoms = triclinic((1, 1, 1), crystal)
    lammps(atoms, PAIR.replace("model", f"model {words}") + script + report)
    atoms, rows = reported(tmp_path, atoms)
    exact = minidp.load(tmp_path / "model", dtype="float64").predict(atoms).forces
    error = abs(rows[:, 5:8] - exact).max()
    assert error < 1e-11 if double else 1e-9 < error < 1e-4


def test_fix_adapt_scales_everything(lammps, tmp_path):
    potential, atoms = saved(tmp_path / "model", **EQUIVARIANT), triclinic()
    script = PAIR + "variable part equal 0.25\nfix a all adapt 1 pair minidp scale * * v_part"
    lammps(atoms, script + REPORT.format(more=""), 2)
    assert_matches(tmp_path, atoms, minidp.Calculator(potential), 1e-8, 4, 4 * units.bar)
    partly = script.replace("scale * *", "scale 1 1") + "\nrun 0"
    assert "the same for all of its types" in lammps(atoms, partly, fails=True)


BONDS = """
clear
atom_style full
atom_modify map yes
units metal
region b block 0 14 0 14 0 14
create_box 3 b bond/types 1 extra/bond/per/atom 2 extra/special/per/atom 2
mass 1 63.546
mass 2 1.008
mass 3 15.999
molecule w water.mol
bond_style zero
bond_coeff *
"""
WATER = "water\n3 atoms\n2 bonds\n\nCoords\n\n1 0 0 0\n2 0.76 0.59 0\n3 -0.76 0.59 0\n\n"
WATER += "Types\n\n1 3\n2 2\n3 2\n\nBonds\n\n1 1 1 2\n2 1 1 3\n"


@pytest.mark.parametrize(
    "script",
    [
        PAIR + "region in block 3 11 3 11 3 11\nfix d all deposit 1 0 1 7 region in mol w\nrun 2",
        "create_atoms 0 single 5 5 5 mol w 1\n" + PAIR + "special_bonds lj/coul 0 0 0",
        "create_atoms 0 single 5 5 5 mol w 1\n" + PAIR + "delete_bonds all bond 1",
    ],
    ids=["inserted", "weights of 0", "turned off"],
)
def test_bonds_hide_no_neighbour(lammps, tmp_path, script):
    potential, atoms = saved(tmp_path / "model", **EQUIVARIANT), triclinic()
    (tmp_path / "water.mol").write_text(WATER)
    log = lammps(
        atoms,
        BONDS + script + '\nprint "@ $(pe:%.15g)"' * ("run" in script) + REPORT.format(more=""),
    )
    atoms.pbc = False
    water, rows = reported(tmp_path, atoms)
    expected = potential.predict(water)
    assert_allclose(rows[:, 5:8], expected.forces, atol=1e-8)
    if "run" in script:  # the bonds came in the middle of it
        assert float(log.split("\n@ ")[1].split()[0]) == pytest.approx(expected.energy, abs=1e-8)


def test_other_commands_still_see_the_exclusions(lammps, tmp_path):
    saved(tmp_path / "model", **EQUIVARIANT)
    (tmp_path / "water.mol").write_text(WATER)
    script = "create_atoms 0 single 5 5 5 mol w 1\n" + PAIR + "run 0\n"
    assert "Deleted 0 atoms" in lammps(
        triclinic(), BONDS + script + "delete_atoms overlap 1.2 all all"
    )


def test_a_classical_molecule_keeps_its_exclusions(lammps, tmp_path):
    saved(tmp_path / "model", **EQUIVARIANT)
    (tmp_path / "water.mol").write_text(WATER)
    script = """create_atoms 0 single 5 5 5 mol w 1
    create_atoms 1 single 5 5 8
    set type 2 charge 0.4
    set type 3 charge -0.8
    pair_style hybrid minidp model lj/cut/coul/cut 6
    pair_coeff * * minidp Cu NULL NULL
    pair_coeff * 2*3 lj/cut/coul/cut 0.001 1.0
    run 0
    print "@ $(ecoul)"
    """
    assert abs(float(lammps(triclinic(), BONDS + script).split("\n@ ")[1].split()[0])) < 1e-12


@pytest.mark.parametrize(
    ("script", "start", "message"),
    [
        (PAIR.replace("model", "absent"), {}, "absent: no such file"),
        (PAIR.replace("model", "atoms.data"), {}, "atoms.data: damaged"),
        (PAIR.replace("model", "model spin 3"), {}, "trained on a spin in [1]"),
        (PAIR.replace("model", "model charge 1"), {}, "trained on a charge in [0]"),
        (PAIR.replace("Cu H O", "O H Cu"), {}, "makes it O. Name the elements in the order"),
        (PAIR.replace(" O", " Au"), {}, "does not know Au; it knows H C O Cu"),
        (PAIR.replace(" O", ""), {}, "each of the 3 atom types"),
        (PAIR, {"units": "lj"}, "Use units metal or real"),
        (PAIR, {"before": "newton off"}, "Use newton on"),
        (PAIR + FLUX, {}, "model.preset=small"),
        (PAIR + CENTROID_FLUX, {}, "model.preset=small"),
        (PAIR.replace("model", "model precision half"), {}, "[precision single|double]"),
        (PAIR + "set atom 7*8 x 2 y 2 z 2\n", {}, "step 0, atom 7: another atom is at the same"),
    ],
)
def test_mistakes(lammps, tmp_path, script, start, message):
    saved(tmp_path / "model")
    assert message in lammps(triclinic(), script + "run 0", 2, fails=True, **start)


def test_a_nan_names_its_atom(lammps, tmp_path):
    potential = random_potential(precision="float32")
    potential.network.type_embedding.table.data[0] = 1e30
    potential.save(tmp_path / "model")
    output = lammps(triclinic(), PAIR + "fix m all nve\nrun 1", 2, fails=True)
    assert "step 0, atom " in output and "NaN" in output


def test_masses_that_contradict_the_elements(lammps, tmp_path):
    saved(tmp_path / "model")
    assert "has the mass" not in lammps(triclinic(), PAIR + "mass 2 2.014\nrun 0")
    assert "makes it O" in lammps(triclinic(), PAIR + "mass * 63.5\nrun 0")


def test_an_element_that_was_never_trained_on(lammps, tmp_path):
    potential = random_potential()
    potential.trained_elements = ["Cu", "H"]
    potential.save(tmp_path / "model")
    assert "never trained on O with" in lammps(triclinic(), PAIR + "run 0", 2, fails=True)
    lammps(triclinic(), PAIR + "set type 3 type 1\nrun 0")  # a type with no atoms does no harm


def test_a_plugin_for_another_release(lammps, tmp_path):
    (headers := tmp_path / "src").mkdir()
    for path in wheel_headers()[0].iterdir():
        (headers / path.name).symlink_to(path)
    with pytest.raises(minidp.InputError, match=r"mpi\.h is in none"):
        build_plugin(tmp_path, [headers])
    (headers / "version.h").write_text('#define LAMMPS_VERSION "2 Aug 2023"\n')
    other = build_plugin(tmp_path, [headers, wheel_headers()[1]])
    output = lammps(triclinic(), "", 2, fails=True, plugin=other)
    assert "built for LAMMPS release 20230802, and this is 20250722" in output


def test_the_plugin_builds_as_c_plus_plus_20(lammps, tmp_path, monkeypatch):
    """As LAMMPS's headers of 2026 need. Its fmt differs too, so the plugin must use none."""
    potential = saved(tmp_path / "model", **EQUIVARIANT)
    monkeypatch.setenv("CXXFLAGS", "-std=c++20 -include " + str(tmp_path / "is20.h"))
    (tmp_path / "is20.h").write_text("static_assert(__cplusplus > 201703L);")
    built = build_plugin(tmp_path, wheel_headers())
    assert b"fmt" not in subprocess.check_output(["nm", "--dynamic", "--undefined-only", built])
    lammps(triclinic(), PAIR + REPORT.format(more=""), plugin=built)
    assert_matches(tmp_path, triclinic(), minidp.Calculator(potential))


def test_the_green_kubo_example(plugin, tmp_path):
    saved(tmp_path / "model", elements=["Si"], layers=1, energy_scale=0.01, **EQUIVARIANT)
    command = [LAMMPS_WHEEL / "bin/lmp", "-in", ROOT / "examples/green_kubo.lammps"]
    (tmp_path / "p.so").symlink_to(plugin)
    settings = {
        "model": "model",
        "plugin": "./p.so",
        "cells": 2,
        "kelvin": 10,  # random weights hold no crystal together
        "settle": 5,
        "steps": 50,
        "lags": 2,
    }
    command += [word for key, x in settings.items() for word in ("-var", key, str(x))]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert float(output.split("\nkappa = ")[1].split()[0]) > 0


def test_the_example_with_the_wheels_own_headers(tmp_path, monkeypatch):
    saved(tmp_path / "model", elements=["Si"], **EQUIVARIANT)
    monkeypatch.syspath_prepend(wheel_headers()[0].parents[2])
    monkeypatch.delitem(sys.modules, "lammps", raising=False)
    monkeypatch.setattr(sys, "prefix", str(LAMMPS_WHEEL))
    build_plugin(tmp_path / "plugin")
    command = [LAMMPS_WHEEL / "bin/lmp", "-in", ROOT / "examples/melt.lammps"]
    command += ["-var", "model", "model", "-var", "cells", "2", "-var", "steps", "3"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert f"minidp exchanged {2 * 8 * 4 * 11} bytes" in output  # out and back, 4 × 11 doubles
    assert "64 atoms" in (tmp_path / "melt.data").read_text()

    # The manual's own commands, on a molecule
    saved(tmp_path / "model", elements=["H", "C", "O"], **EQUIVARIANT)
    script = (ROOT / "docs/lammps.md").read_text().split('python -c "')[1].split('"')[0]
    (tmp_path / "data").symlink_to(ROOT / "data")
    subprocess.check_call([sys.executable, "-c", script], cwd=tmp_path)
    command = [LAMMPS_WHEEL / "bin/lmp", "-in", ROOT / "examples/md.lammps"]
    command += ["-var", "model", "model", "-var", "steps", "3"]
    assert "3 steps with 9 atoms" in subprocess.check_output(command, cwd=tmp_path, text=True)
