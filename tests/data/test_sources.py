"""Each format, from files that ASE and dpdata wrote; units, weights and the cache."""

import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import dpdata
import numpy as np
import pytest
from ase import units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.db import connect
from ase.io import write
from ase.stress import voigt_6_to_full_3x3_stress
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minidp
from minidp import InputError
from minidp.data import Dataset, read_data
from minidp.data import frames as frames_module
from minidp.data.cache import reader_digest, write_cache
from minidp.data.entries import READERS
from minidp.evaluation.metrics import measure
from tests.data.outputs import espresso_output, outcar, vasprun
from tests.helpers import alloy, assert_same, labelled, methanol, random_potential, small_run

FRAMES = [labelled(alloy(seed)) for seed in (1, 4, 7)]  # each is NiCu3


def assert_read(frames, expected=FRAMES, tolerance=1e-7):
    for frame, atoms in zip(frames, expected, strict=True):
        s, results = frame.structure, atoms.calc.results
        ours, theirs = np.argsort(s.positions[:, 0]), np.argsort(atoms.positions[:, 0])
        assert_array_equal(s.numbers[ours], atoms.numbers[theirs])
        assert_array_equal(s.pbc, atoms.pbc)
        assert_allclose(s.positions[ours], atoms.positions[theirs], atol=tolerance)
        assert_allclose(frame.forces[ours], results["forces"][theirs], atol=tolerance)
        assert frame.energy == pytest.approx(results["energy"], abs=tolerance)
        if s.pbc.any():
            assert_allclose(s.cell, atoms.cell, atol=tolerance)
            assert_allclose(frame.labels.get("stress"), results["stress"], atol=tolerance)


@pytest.mark.parametrize(
    "name", ["a.xyz", "a.extxyz.gz", "a.xyz.bz2", "a.xyz.xz", "a.traj", "a.db"]
)
def test_what_ase_wrote(tmp_path, name):
    frames = [*FRAMES, labelled(methanol())]
    write(tmp_path / name, frames)
    assert_read(read_data(tmp_path), frames)


def test_labels_in_a_database_rows_own_keys(tmp_path):
    atoms = FRAMES[0]
    connect(tmp_path / "a.db").write(
        atoms.copy(), dft_energy=-7.5, data={"dft_forces": atoms.get_forces()}
    )
    (frame,) = read_data(tmp_path / "a.db")
    assert frame.energy == -7.5 and frame.keys_used == ("dft_energy", "dft_forces")
    assert_array_equal(frame.forces, atoms.get_forces())


def in_dpdata(frames):
    systems = [dpdata.LabeledSystem(atoms, fmt="ase/structure") for atoms in frames]
    return dpdata.MultiSystems(*systems)


LAYOUTS = {"deepmd/npy": "a", "deepmd/raw": "a", "deepmd/npy/mixed": "a", "deepmd/hdf5": "a.hdf5"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_dpdata_wrote(tmp_path, layout):
    frames = [*FRAMES, labelled(alloy(2))]
    in_dpdata(frames).to(layout, str(tmp_path / LAYOUTS[layout]), set_size=2)
    found = sorted(read_data(tmp_path), key=lambda frame: frame.energy)
    assert_read(found, sorted(frames, key=lambda atoms: atoms.get_potential_energy()), 1e-5)


def test_one_group_of_an_hdf5_file(tmp_path):
    systems = in_dpdata([*FRAMES, labelled(alloy(2))])
    systems.to("deepmd/hdf5", str(tmp_path / "a.h5"))
    assert_read(read_data(f"{tmp_path}/a.h5#/{systems[0].formula}"), tolerance=1e-5)
    with pytest.raises(InputError, match=r"a\.h5: not DeePMD data"):
        read_data(f"{tmp_path}/a.h5#/absent")


def test_types_can_be_named_in_the_config(tmp_path):
    system = in_dpdata(FRAMES)[0]
    system.to("deepmd/npy", str(tmp_path))
    (tmp_path / "type_map.raw").unlink()
    assert_read(read_data(tmp_path, type_map=system["atom_names"]), tolerance=1e-5)


OUTPUTS = {"vasprun.xml": vasprun, "OUTCAR": outcar, "relax.out": espresso_output}


@pytest.mark.parametrize("name", OUTPUTS)
def test_dft_outputs(tmp_path, name):
    """The energy is the free energy."""
    (tmp_path / name).write_text(OUTPUTS[name](FRAMES))
    (tmp_path / "notes.log").write_text("not data")
    assert_read(read_data(tmp_path), tolerance=1e-5)


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_unfinished_job_is_named(tmp_path, name):
    whole, shorter = OUTPUTS[name](FRAMES), OUTPUTS[name](FRAMES[:2])
    cut = "".join(shorter.splitlines(True)[:-1])
    assert whole.startswith(cut)
    (tmp_path / name).write_text(cut)
    with pytest.warns(UserWarning, match="frame 2: the job stopped"):
        assert len(read_data(tmp_path)) == 2


def test_a_jobs_two_outputs_count_once(tmp_path):
    (tmp_path / "vasprun.xml").write_text(vasprun(FRAMES))
    (tmp_path / "OUTCAR").write_text(outcar(FRAMES))
    (tmp_path / "OUTCAR.1").write_text(outcar(FRAMES))
    assert len(read_data(tmp_path)) == len(read_data(tmp_path / "*")) == 3


def test_a_glob_that_catches_other_files(tmp_path):
    in_dpdata(FRAMES[:1]).to("deepmd/npy", tmp_path / "dp")
    (tmp_path / "XDATCAR").write_text("cut off\n")
    with pytest.warns(UserWarning, match="XDATCAR: holds no frames"):
        assert len(read_data(tmp_path / "**/*")) == 1


def test_other_formats_through_dpdata(tmp_path):
    write(tmp_path / "a.traj", FRAMES)
    assert_read(read_data(tmp_path / "a.traj", format="dpdata:ase/traj"))
    with pytest.raises(InputError, match="dpdata cannot read it as nonsense"):
        read_data(tmp_path / "a.traj", format="dpdata:nonsense")


def converted(atoms, energy, length, forces, stress):
    other, results = atoms.copy(), atoms.calc.results
    other.set_cell(atoms.cell / length, scale_atoms=True)
    sizes = {"energy": energy, "forces": forces, "stress": stress}
    other.calc = SinglePointCalculator(other, **{k: results[k] / sizes[k] for k in sizes})
    return other


def test_units_and_the_stress_sign(tmp_path):
    path, hartree, bohr = tmp_path / "a.xyz", 27.211386, 0.52917721
    write(path, [converted(a, hartree, bohr, hartree / bohr, -1 / 1602.1766) for a in FRAMES])
    settings = {
        "energy_unit": "hartree",
        "length_unit": "Bohr",
        "stress_unit": "kbar",
        "stress_sign": -1,
    }
    assert_read(read_data(path, forces_unit="Hartree/Bohr", **settings), tolerance=1e-5)
    with pytest.raises(InputError, match=r"frame 0: .*Set forces_unit"):
        read_data(path, **settings)

    kcal = 0.04336410
    write(tmp_path / "b.xyz", [converted(a, kcal, 1, kcal, units.GPa) for a in FRAMES])
    own = {"path": tmp_path / "b.xyz", "energy_unit": "kcal/mol", "forces_unit": "kcal/mol/Å"}
    write(path, FRAMES)
    assert_read(read_data([path, own | {"stress_unit": "GPa"}]), FRAMES * 2, 1e-5)


def test_a_weight_counts_like_copies(tmp_path):
    first, second = labelled(alloy(1)), labelled(alloy(2))
    write(tmp_path / "copies.xyz", [first] + [second] * 6)
    write(tmp_path / "light.xyz", first)
    second.info["config_weight"] = 3
    write(tmp_path / "heavy.xyz", second)
    potential = random_potential(elements=["Ni", "Cu"])

    def summed_loss(*sources):
        data = Dataset(read_data(sources), potential.reach)
        return len(data) * measure(potential, data).loss({"energy": 1, "forces": 2, "stress": 3})

    weighted = summed_loss(tmp_path / "light.xyz", {"path": tmp_path / "heavy.xyz", "weight": 2})
    assert weighted == pytest.approx(summed_loss(tmp_path / "copies.xyz"))


@pytest.fixture
def mapped(monkeypatch):
    monkeypatch.setattr("minidp.data.frames.FRAMES_IN_MEMORY", 2)


def test_cached_frames_are_the_same_frames(tmp_path, monkeypatch):
    frames = [*FRAMES, labelled(methanol(), ["energy"]), labelled(alloy(3), ["forces"])]
    frames[3].info = {"charge": -1, "fparam": [0.5, 2], "config_type": "gas", "config_weight": 3}
    write(tmp_path / os.fsdecode(b"caf\xe9.xyz"), frames)  # a name need not be Unicode
    plain = read_data(tmp_path)
    monkeypatch.setattr("minidp.data.frames.FRAMES_IN_MEMORY", 2)
    cached = read_data(tmp_path)
    assert cached.mapped and not plain.mapped
    for a, b in zip(plain, cached, strict=True):
        np.testing.assert_equal(
            vars(a) | {"structure": vars(a.structure)}, vars(b) | {"structure": vars(b.structure)}
        )


def test_the_cache_is_parsed_once_and_notices_changes(tmp_path, mapped, monkeypatch):
    path = tmp_path / "a.xyz"
    monkeypatch.setenv("MINIDP_CACHE", str(tmp_path / "cache"))
    write(path, FRAMES)
    read_data(path)
    with monkeypatch.context() as patch:
        patch.setitem(READERS, "extxyz", None)
        assert_read(read_data(path))

    before = path.stat()  # the same size and date, as after `cp -p`
    write(path, FRAMES[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_read(read_data(path), FRAMES[::-1])

    (cache,) = (tmp_path / "cache").iterdir()
    for size in (cache.stat().st_size - 3, 100, 0):
        os.truncate(cache, size)
        assert_read(read_data(path), FRAMES[::-1])
    assert read_data(path, stress_sign=-1)[0].labels.get("stress") == pytest.approx(
        -FRAMES[2].get_stress()
    )


def test_a_corrected_reader_reads_again(tmp_path, mapped, monkeypatch):
    package = shutil.copytree(Path(minidp.__file__).parent, tmp_path / "package")
    monkeypatch.setattr("minidp.data.cache.__file__", str(package / "data/cache.py"))
    monkeypatch.setattr("minidp.data.cache.reader_digest", reader_digest.__wrapped__)
    write(tmp_path / "a.xyz", FRAMES)
    read_data(tmp_path / "a.xyz")
    monkeypatch.setitem(READERS, "extxyz", lambda file: 1 / 0)
    assert_read(read_data(tmp_path / "a.xyz"))
    with open(package / "data/formats/extxyz.py", "a") as file:
        file.write("# corrected\n")
    with pytest.raises(ZeroDivisionError):
        read_data(tmp_path / "a.xyz")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_raw_files_in_other_encodings(tmp_path, encoding):
    in_dpdata(FRAMES)[0].to("deepmd/raw", str(tmp_path))
    for path in tmp_path.iterdir():
        mark = "\ufeff" if encoding == "utf-16-be" else ""
        path.write_text(mark + path.read_text(), encoding, newline="\r\n")
    assert_read(read_data(tmp_path), tolerance=1e-5)


def test_training_from_the_cache_gives_the_same_model(tmp_path, monkeypatch):
    plain = minidp.train(small_run(tmp_path))
    monkeypatch.setattr("minidp.data.frames.FRAMES_IN_MEMORY", 2)
    cached = minidp.train(small_run(tmp_path), overwrite=True)
    assert "parsed copy" in (tmp_path / "run/train.log").read_text()
    assert_same(plain.predict(alloy(1)), cached.predict(alloy(1)), 0)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for name in ("a.traj", "a.db", "a.xyz.gz"):
        write(folder / name, FRAMES)
    for name, text in OUTPUTS.items():
        (folder / name).write_text(text(FRAMES))
    for layout, name in [("deepmd/npy", "npy"), ("deepmd/raw", "raw"), ("deepmd/hdf5", "a.h5")]:
        in_dpdata(FRAMES)[0].to(layout, str(folder / name))
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "a.traj",
        "a.db",
        "a.xyz.gz",
        "a.h5",
        *OUTPUTS,
        "npy/set.000/coord.npy",
        "npy/type.raw",
        "raw/force.raw",
    ],
)
@given(place=st.floats(0, 1), junk=st.binary(max_size=4), cut=st.booleans())
def test_damage_gives_frames_or_an_input_error(samples, name, place, junk, cut):
    content = (samples / name).read_bytes()
    at = int(place * len(content))
    (samples / name).write_bytes(content[:at] + junk + (b"" if cut else content[at + len(junk) :]))
    try:
        with contextlib.suppress(InputError):
            assert 0 < len(read_data(samples / name.split("/")[0])) <= 3
    finally:
        (samples / name).write_bytes(content)


def test_vasp_with_and_without_dispersion_side_by_side(tmp_path):
    text = re.sub(
        r"(TOTEN  =|entropy=|0\) =) (\S+)( eV)?", r"\1 \2 eV  w/o vdW = -6.0", outcar(FRAMES)
    )
    (tmp_path / "OUTCAR").write_text(text)
    assert text.count("w/o vdW") == 9
    assert_read(read_data(tmp_path))


@pytest.mark.parametrize("isif", [1, 2])
def test_vasp_has_no_stress_where_it_computes_only_the_trace(tmp_path, isif):
    (tmp_path / "OUTCAR").write_text(f"   ISIF   =   {isif}    stress\n{outcar(FRAMES)}")
    setting = f'<parameters><i type="int" name="ISIF"> {isif}</i></parameters><kpoints>'
    (tmp_path / "vasprun.xml").write_text(vasprun(FRAMES).replace("<kpoints>", setting))
    for path in tmp_path.iterdir():
        assert [len(frame.labels) for frame in read_data(path)] == [1 + isif] * 3


@pytest.mark.parametrize(
    ("comment", "lengths"),
    [
        ('cell="3 0 0 0 4 0 0 0 5"', [3, 4, 5]),
        ("Cell=[[3,0,0],[0,4,0],[0,0,5]]", [3, 4, 5]),
        ('box="3 4 5"', [3, 4, 5]),
        ('cell="3 4 5 90 90 90"', [3, 4, 5]),
        ('cell="3 4 5" pbc="F F F"', [0, 0, 0]),
        ("cell=primitive", [0, 0, 0]),
        ('cell="3 4"', None),
        ("# CELL(abcABC): 3 4 5 90 90 90", None),
    ],
)
def test_a_cell_under_another_name(tmp_path, comment, lengths):
    (tmp_path / "a.xyz").write_text(f"1\n{comment}\nCu 0 0 0\n")
    with contextlib.nullcontext() if lengths else pytest.raises(InputError, match="nine numbers"):
        s = read_data(tmp_path)[0].structure
        assert_allclose(s.cell, np.diag(lengths), atol=1e-12)
        assert_array_equal(s.pbc, np.array(lengths) > 0)


def test_ases_lmdb(tmp_path):
    frames, path = [*FRAMES, labelled(methanol())], tmp_path / "a.aselmdb"
    with connect(path) as database:
        for charge, atoms in enumerate(frames):
            database.write(atoms, data={"charge": charge, "spin": 2})
    assert_read(found := read_data(tmp_path), frames)
    assert found[3].structure.inputs == {"charge": 3, "spin": 2}
    path.write_bytes(path.read_bytes()[:8192])
    with pytest.raises(InputError, match="cut off"):
        read_data(path)


def pymatgen_json(layout):
    def record(atoms):
        sites = [
            {"species": [{"element": symbol, "occu": 1}], "abc": abc}
            for symbol, abc in zip(
                atoms.symbols, atoms.get_scaled_positions(False).tolist(), strict=True
            )
        ]
        structure = {"charge": None, "lattice": {"matrix": atoms.cell.tolist()}, "sites": sites}
        energy, forces = atoms.get_potential_energy(), atoms.get_forces().tolist()
        kbar = -10 * atoms.get_stress() / units.GPa
        labels = {"energy": energy, "forces": forces}
        return {"structure": structure} | {
            "mlearn": {"outputs": labels | {"virial_stress": kbar[[0, 1, 2, 5, 3, 4]].tolist()}},
            "mptrj": {"uncorrected_total_energy": energy, "corrected_total_energy": energy - 1}
            | {"force": forces, "stress": voigt_6_to_full_3x3_stress(kbar).tolist()},
            "matpes": labels | {"stress": kbar.tolist(), "matpes_id": "a", "bandgap": None},
            "other": labels | {"stress": kbar.tolist()},
        }[layout.removesuffix(" lines")]

    records = list(map(record, FRAMES))
    if layout == "mptrj":
        return json.dumps({f"mp-{i}": {f"mp-{i}-0-0": own} for i, own in enumerate(records)})
    return (
        "\n".join(map(json.dumps, records)) if "lines" in layout else json.dumps(records, indent=1)
    )


@pytest.mark.parametrize("layout", ["mlearn", "mptrj", "matpes", "matpes lines", "other"])
def test_pymatgens_json(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("minidp.data.formats.pymatgen._CHUNK", 50)
    (path := tmp_path / "a.json").write_text(text := pymatgen_json(layout))
    vasps = {"stress_unit": "kbar", "stress_sign": -1}
    assert_read(read_data(path, **vasps))
    asking = pytest.raises(InputError, match=r"frame 0: .*Set stress_unit and stress_sign")
    with asking if layout == "other" else contextlib.nullcontext():
        assert_read(read_data(tmp_path))
    path.write_text(text[:-1])
    with pytest.raises(InputError, match="cut off"):
        read_data(path, **vasps)


def test_a_weight_for_each_atom(tmp_path):
    dpdata.LabeledSystem(FRAMES[0], fmt="ase/structure").to("deepmd/npy", tmp_path / "dp")
    weights, potential = np.array([0, 2, 0.5, 1]), random_potential(elements=["Ni", "Cu"])
    np.save(tmp_path / "dp/set.000/atom_pref.npy", weights[None])
    frames = read_data(tmp_path / "dp")
    errors = potential.predict_batch([frames[0].structure])[0].forces - frames[0].forces
    loss = measure(potential, Dataset(frames, potential.reach), "squared").loss({"forces": 1})
    assert loss == pytest.approx(np.mean(weights[:, None] * errors**2))
    np.save(tmp_path / "dp/set.000/aparam.npy", weights[None])
    with pytest.raises(InputError, match="no model reads each atom's 'aparam'"):
        read_data(tmp_path / "dp")


def test_an_energy_in_both_info_and_results_must_be_chosen(tmp_path):
    atoms = labelled(alloy(1))
    atoms.info["energy"] = -7.0
    write(tmp_path / "a.traj", atoms)
    with pytest.raises(InputError, match="could each be the energy"):
        read_data(tmp_path)
    assert read_data(tmp_path, energy_key="info_energy")[0].energy == -7


@pytest.mark.parametrize("flock", [True, False])
def test_one_of_many_readers_writes_the_cache(tmp_path, monkeypatch, flock):
    def no_flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def all_parse(files, notes):
        started.wait(10)  # so each has found that there is no cache
        return parse(files, notes)

    started, parse, writing = threading.Barrier(3), frames_module._parse, Mock(wraps=write_cache)
    monkeypatch.setattr(frames_module, "FRAMES_IN_MEMORY", 1)
    monkeypatch.setattr(frames_module, "_parse", all_parse)
    monkeypatch.setattr(frames_module, "write_cache", writing)
    monkeypatch.setattr(frames_module, "_kept_warnings", lambda: contextlib.nullcontext({}))
    if not flock:
        monkeypatch.setattr(fcntl, "flock", no_flock)
    write(tmp_path / "a.xyz", FRAMES)
    with ThreadPoolExecutor(3) as pool:
        for frames in pool.map(read_data, [tmp_path / "a.xyz"] * 3):
            assert_read(frames)
    assert writing.call_count == 1


def test_hdf5_is_read_without_a_lock(tmp_path, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    dpdata.LabeledSystem(FRAMES[0], fmt="ase/structure").to("deepmd/hdf5", str(tmp_path / "a.h5"))
    with open(tmp_path / "a.h5") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # so that any other lock fails
        assert_read(read_data(tmp_path), FRAMES[:1])
