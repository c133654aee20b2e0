"""DFT codes' outputs as real jobs leave them: joined, cut off, unconverged, among other files."""

import gzip
import re
import sqlite3

import h5py
import numpy as np
import pytest
from ase.io import write
from ase.units import Bohr, Hartree
from numpy.testing import assert_allclose

import minidp
from minidp import InputError
from minidp.data import read_data
from tests.data.outputs import espresso_output, gaussian_step, outcar, siesta_output, vasprun
from tests.data.test_sources import FRAMES, OUTPUTS, assert_read
from tests.helpers import alloy, labelled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
END = " General timing and accounting informations for this job:\n"


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def check(data, expected=FRAMES, **settings):
    assert_read(read_data(data, **settings), expected, 1e-5)


def in_step(text, index, old, new):
    """Replace one occurrence only."""
    parts = text.split(old)
    return old.join(parts[: index + 1]) + new + old.join(parts[index + 1 :])


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize("form", [None, "dpdata"])
def test_joined_jobs_each_have_their_own_elements(tmp_path, name, form):
    other = FRAMES[2].copy()
    other.symbols, other.calc = "AgAu3", FRAMES[2].calc
    second = OUTPUTS[name]([FRAMES[2]]).replace("Ni", "Ag").replace("Cu", "Au")
    put(tmp_path, {name: OUTPUTS[name](FRAMES[:2]) + second})
    forms = {"OUTCAR": "vasp/outcar", "vasprun.xml": "vasp/xml", "relax.out": "qe/pw/scf"}
    check(tmp_path / name, [*FRAMES[:2], other], format=form and f"dpdata:{forms[name]}")


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_cut_anywhere_in_the_last_step_leaves_the_others(tmp_path, name):
    whole, start = OUTPUTS[name](FRAMES), len(OUTPUTS[name](FRAMES[:2]).rpartition("\n")[0]) - 70
    ending = len(whole) - len(whole.splitlines(True)[-1])
    ends = [match.end() for match in re.finditer("\n", whole)]
    for cut in (end - back for end in ends for back in (0, 4) if start + 80 < end < ending):
        put(tmp_path, {name: whole[:cut]})
        with pytest.warns(UserWarning, match="cut off here"):
            frames = list(read_data(tmp_path / name))
        assert_read(frames[:2], FRAMES[:2], 1e-5)
        for frame in frames[2:]:  # whole but for the stress, which pw.x prints last
            for label, value in frame.labels.items():
                assert_allclose(value, FRAMES[2].calc.results[label], atol=1e-5)
            assert name == "relax.out" and "forces" in frame.labels


def test_a_job_restarted_after_a_crash_and_a_cut_archive(tmp_path):
    text = outcar(FRAMES[:2])[:-300] + "\n" + outcar(FRAMES[1:])
    with pytest.warns(UserWarning, match="OUTCAR, frame 1: the job stopped"):
        check(put(tmp_path, {"OUTCAR": text}))
    (tmp_path / "a.gz").write_bytes(gzip.compress(outcar(FRAMES * 100).encode(), 0)[:-3000])
    with pytest.warns(UserWarning, match="cut off here"):
        assert 280 < len(read_data(tmp_path / "a.gz")) < 300


def test_only_the_steps_that_the_xml_repeats_are_dropped(tmp_path):
    earlier = labelled(alloy(10))
    files = {"OUTCAR.1": outcar([earlier]), "OUTCAR": outcar(FRAMES)}
    files |= {"vasprun.xml": vasprun(FRAMES[:2]), "z/OUTCAR": outcar(FRAMES[:1])}
    check(put(tmp_path, files), [*FRAMES[:2], FRAMES[0], FRAMES[2], earlier])
    assert minidp.inspect(tmp_path)["frames"] == 5


ITERATION = " ---------- Iteration    1(   1)"
LIMIT = "   NELM   =      9;   NELMIN=  2\n   EDIFF  = 0.1E-04\n"
AT_LIMIT = " total energy-change (2. order) :{}  (0.1E-01)\n ---- Iteration 2(   9)"
SCF_STEP = '<scstep><energy><i name="e_fr_energy">99</i></energy></scstep>'
NELM = '<parameters><i name="NELM"> 2</i><i name="NELM"> 1</i></parameters><kpoints>'
UNCONVERGED = {
    "VASP 6": in_step(
        outcar(FRAMES), 1, "  in kB", " aborting loop EDIFF was not reached\n  in kB"
    ),
    "VASP 5": LIMIT + in_step(outcar(FRAMES), 1, ITERATION, AT_LIMIT.format("-0.3E+01")),
    "XML": in_step(vasprun(FRAMES), 1, "<scstep>", f"{SCF_STEP}<scstep>").replace(
        "<kpoints>", NELM
    ),
    "pw.x": in_step(espresso_output(FRAMES), 1, "!    total", "     total"),
    "hybrid": in_step(espresso_output(FRAMES), 1, "  Forces", "  EXX: now go back\n  Forces"),
    "scf_must_converge": in_step(
        espresso_output(FRAMES).replace(
            "     celldm", "     convergence threshold = 1.0E-08\n celldm"
        ),
        1,
        "  Forces",
        "  estimated scf accuracy    <  0.01 Ry\n  Forces",
    ),
}


@pytest.mark.parametrize("kind", UNCONVERGED)
def test_an_unconverged_step_is_left_out_and_named(tmp_path, kind):
    put(tmp_path, {"job": UNCONVERGED[kind]})
    with pytest.warns(UserWarning, match="job, frame 1: an SCF did not .* keep_unconverged"):
        frames = read_data(tmp_path)
        assert minidp.inspect(tmp_path)["frames"] == 2
    assert_read(frames, FRAMES[::2], 1e-5)
    assert [frame.structure.index for frame in frames] == [0, 2]
    check(tmp_path, keep_unconverged=True)
    with pytest.warns(UserWarning, match="did not converge"):
        check([{"path": tmp_path, "keep_unconverged": False}], FRAMES[::2], keep_unconverged=True)


def test_convergence_at_the_last_iteration_counts_and_a_fixed_density_does_not(tmp_path):
    check(
        put(tmp_path, {"a": LIMIT + outcar(FRAMES).replace(ITERATION, AT_LIMIT.format("0.2E-06"))})
    )
    with pytest.raises(InputError, match=r"frames 0, 1, 2: an SCF .* These 3 frames"):
        read_data(put(tmp_path, {"a": "   ICHARG =     11\n" + outcar(FRAMES)}))


def test_outcar_steps_that_are_not_dft_labels(tmp_path):
    whole, other = outcar(FRAMES), outcar([labelled(alloy(10))])
    extra = other[other.index("  in kB") : -len(END)]
    for step, message in [
        (extra.replace("  FREE", "  ML FREE").replace("Angst)", "Angst) (ML)"), "force field"),
        (re.sub(r"(?s) POSITION.*?(?=  FREE)", "", extra), "printed no forces"),
        (re.sub(r"(-{80}\n) +\S+", r"\1 *******", extra), "cannot be read"),
    ]:
        with pytest.warns(UserWarning, match=f"frame 1: .*{message}"):
            check(put(tmp_path, {"OUTCAR": in_step(whole, 1, ITERATION, step + ITERATION)}))


def test_an_outcar_with_van_der_waals_columns_and_a_broken_poscar_beside_it(tmp_path):
    text = re.sub(r"(?m)^((?: +-?\d+\.\d+){6})$", r"\1  9.0 9.0 9.0", outcar(FRAMES))
    check(put(tmp_path, {"OUTCAR": text, "CONTCAR": "half a"}))


def test_a_cell_is_carried_on_only_where_it_cannot_change(tmp_path):
    same = [FRAMES[0], FRAMES[0]]
    text = in_step(outcar(same), 1, "direct lattice vectors", "")
    check(put(tmp_path, {"OUTCAR": "   ISIF   =      2\n" + text}), same)
    with pytest.warns(UserWarning, match="frame 1: .*cell"):
        check(put(tmp_path, {"OUTCAR": "   ISIF   =      3\n" + text}), same[:1])


def test_espresso_hybrids_hubbard_terms_and_clusters(tmp_path):
    before = "     End of self-consistent calculation\n     Tr[ns(na)] = 8.1\n"
    before += "!    total energy   = -1.5 Ry\n     EXX: now go back to refine\n!!   total energy"
    after = "     Dipole moment = 0.1 au, 0.25 Debye\n!    Total+Makov-Payne energy = -2.5 Ry\n"
    text = espresso_output(FRAMES).replace("!    total energy", before)
    text = text.replace("     Forces acting", f"{after}     Forces acting").replace(" Cu ", " Cu1 ")
    check(put(tmp_path, {"slurm-7.out": text}))
    early = "CELL_PARAMETERS (bohr)\n1 0 0\n0 1 0\n0 0 1\n     number of atoms/cell"
    check(put(tmp_path, {"slurm-7.out": text.replace("     number of atoms/cell", early)}))


def test_joined_jobs_of_a_code_that_ase_reads_whole(tmp_path):
    def job(symbol, energy, remark=""):
        atoms = f"CARTESIAN COORDINATES (ANGSTROEM)\n---\n {symbol} 0 0 0\nNumber of atoms ... 1\n"
        results = f"{remark}\nFINAL SINGLE POINT ENERGY {energy}\n ORCA TERMINATED NORMALLY\n"
        return f"\n   * O   R   C   A *\n{atoms}{results}"

    text = job("H", -0.5) + job("Li", -7.0, "SCF NOT CONVERGED AFTER 9 CYCLES") + job("He", -2.9)
    with pytest.warns(UserWarning, match="frame 1: an SCF did not converge"):
        frames = read_data(put(tmp_path, {"a.out": text}))
    assert frames.elements == ["H", "He"] and frames[1].energy == pytest.approx(-2.9 * Hartree)
    with pytest.warns(UserWarning, match="frame 0: the job may have failed"):
        frames = read_data(put(tmp_path, {"a.out": job("H", -0.5)[:-30] + job("He", -2.9)}))
    assert frames.elements == ["He"]


def test_qbox_is_in_atomic_units(tmp_path):
    text = """<fpmd:simulation xmlns:fpmd="x">\n<release> 1.63.5 x </release>
<species name="h">\n<symbol>H</symbol><atomic_number>1</atomic_number><mass>1</mass>\n</species>
<cmd>run 0</cmd>\n<iteration count="1">\n<etotal>-0.5</etotal>
<atomset><unit_cell a="9 0 0" b="0 9 0" c="0 0 9"/><atom species="h"><position>1 0 0</position>
<velocity>0 0 0</velocity><force>0.1 0 0</force></atom></atomset>\n</iteration>\n"""
    (frame,) = read_data(put(tmp_path, {"a.r": text}) / "a.r")
    found = frame.energy, frame.forces[0, 0], frame.structure.cell[0, 0]
    assert_allclose(found, [-0.5 * Hartree, 0.1 * Hartree / Bohr, 9 * Bohr])


def test_gaussian(tmp_path):
    start = " Entering Gaussian System\n Charge = -1 Multiplicity = 2\n"
    end = " 1\\1\\GINC-NODE\\Force\n Normal termination of Gaussian\n"
    first, second = gaussian_step(-1.1, "Input", "Standard"), gaussian_step(-1.2, "Input")
    frames = read_data(put(tmp_path, {"a.log": start + first + end + start + second + end}))
    assert_allclose([frame.energy for frame in frames], [-1.1 * Hartree, -1.2 * Hartree])
    for frame in frames:
        assert_allclose(frame.structure.positions, [[0, 0, 0], [0.9, 0, 0]])
        assert_allclose(frame.forces[0], [0.02 * Hartree / Bohr, 0, 0])
        assert (frame.structure.inputs["charge"], frame.structure.inputs["spin"]) == (-1, 2)
    failed = second.replace(" SCF Done", " >>> Convergence criterion not met.\n SCF Done")
    for step, message in [
        (gaussian_step(-1.1, "Standard") + end, "NoSymm"),
        (failed + end, "did not converge"),
        (second[:-30], "cut off"),
    ]:
        with pytest.raises(InputError, match=f"a.log, frame 0: .*{message}"):
            read_data(put(tmp_path, {"a.log": start + step}) / "a.log")


def test_a_folders_other_files_are_not_data(tmp_path):
    others = {
        "slurm-1.out": "done\n",
        "run.sh": "grep ' Program PWSCF v' *",
        "x.log": "",
        "INCAR": "",
    }
    others |= {"OUTCAR.bak": outcar(FRAMES), "Thumbs.db": "x", "vaspout.h5": "x"}
    check(put(tmp_path, others | {"a/OUTCAR": outcar(FRAMES)}))
    put(tmp_path, {"a/vasprun.xml": vasprun(FRAMES[:1])})
    check(tmp_path, FRAMES[:1], format="vasp-xml")
    with pytest.warns(UserWarning, match="slurm-1.out: its format is not recognised"):
        check(f"{tmp_path}/[as]*")

    put(tmp_path, {"b/OUTCAR": outcar(FRAMES)[:300], "c/vasprun.xml": "", "c/in.xyz": "H 0 0 0\n"})
    sqlite3.connect(tmp_path / "c/notes.db").execute("CREATE TABLE mine (a)").connection.close()
    before = (tmp_path / "c/notes.db").read_bytes()
    h5py.File(tmp_path / "c/bands.h5", "w").close()
    with pytest.warns(UserWarning) as caught:
        check(tmp_path)
    named = [re.match(r".*?/([bc]/[\w.]+)", str(warning.message))[1] for warning in caught]
    assert sorted(named) == ["b/OUTCAR", "c/bands.h5", "c/in.xyz", "c/notes.db", "c/vasprun.xml"]
    assert (tmp_path / "c/notes.db").read_bytes() == before
    with pytest.warns(UserWarning, match="b/OUTCAR, frame 0: the job stopped"):
        check([tmp_path / "b/OUTCAR", tmp_path / "a/OUTCAR"])


def test_extxyz_in_a_folder_is_known_by_its_content(tmp_path):
    for name, frame in zip(("a.xyz", "b.xyz.gz", "train.in"), FRAMES, strict=True):
        write(tmp_path / name, frame, "extxyz")
    write(tmp_path / "a.xyz.old", FRAMES, "extxyz")
    others = {"md-frc-1.xyz": "1\n i = 0\nH 0 0 0.1\n", "notes": "n =\n4\nlattice = 3\n"}
    check(put(tmp_path, others))
    check(tmp_path, format="extxyz")


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (" CP2K| version string:   CP2K version 9.1\n", "CP2K.*dpdata:cp2k/output"),
        ("Siesta Version  : 4.1.5\n", "SIESTA.*dpdata:siesta/output"),
        ("\n          ABACUS v3.5.0\n", "ABACUS.*dpdata:abacus/scf"),
        ("job finished\n", "not recognised.*`format`"),
    ],
)
def test_other_codes_are_named_with_the_way_to_read_them(tmp_path, text, cure):
    put(tmp_path, {"a.out": text, "a.log": text})
    for name in ("a.out", "a.log"):
        with pytest.raises(InputError, match=f"{name}: .*{cure}"):
            read_data(tmp_path / name)


def test_siesta_through_dpdata_has_the_right_stress_and_is_checked(tmp_path):
    put(tmp_path, {"a.out": siesta_output(FRAMES[0])})
    check(tmp_path / "a.out", FRAMES[:1], format="dpdata:siesta/output")
    put(tmp_path, {"a.out": "SCF_NOT_CONV: SCF did not converge\n" + siesta_output(FRAMES[0])})
    with pytest.raises(InputError, match="keep_unconverged"):
        read_data(tmp_path / "a.out", format="dpdata:siesta/output")


def test_a_prefix_of_car_parrinello_files(tmp_path):
    cell = "CELL_PARAMETERS { bohr }\n9 0 0\n0 9 0\n0 0 9\n"
    atoms = "ATOMIC_SPECIES\nH 1.0 H.upf\nATOMIC_POSITIONS { bohr }\nH 0 0 0\nH 1.5 0 0\n"
    files = {"cp.in": f"&system\n ibrav = 0,\n nat = 2,\n ntyp = 1,\n/\n{atoms}{cell}"}
    files |= {"cp.pos": "10 0.1\n0 0 0\n1.4 0 0\n", "cp.for": "10 0.1\n0.1 0 0\n-0.1 0 0\n"}
    files |= {"cp.cel": "10 0.1\n9 0 0\n0 9 0\n0 0 9\n", "cp.evp": "10 0.1 0 0 0 -1.1 0 0\n"}
    (frame,) = read_data(put(tmp_path, files) / "cp", format="dpdata:qe/cp/traj")
    assert frame.energy == pytest.approx(-1.1 * Hartree, rel=1e-6)
    assert_allclose(np.abs(frame.forces[:, 0]), 0.1 * Hartree / Bohr, rtol=1e-6)


def test_a_unit_for_a_codes_own_output_is_refused_or_named(tmp_path):
    put(tmp_path, {"OUTCAR": outcar(FRAMES)})
    check(tmp_path, energy_unit="eV", stress_sign=1)
    for setting in ({"energy_unit": "Hartree"}, {"stress_sign": -1}, {"length_unit": "nm"}):
        with pytest.raises(InputError, match=f"OUTCAR: .* {next(iter(setting))}=.* cannot apply"):
            read_data(tmp_path, **setting)
    write(tmp_path / "a.xyz", FRAMES[0])
    with pytest.warns(UserWarning, match="OUTCAR: .* stress_sign=-1 cannot apply"):
        *own, other = read_data(tmp_path, stress_sign=-1)
    assert_read(own, tolerance=1e-5)
    assert_allclose(other.labels["stress"], -FRAMES[0].get_stress())
