"""Two levels of theory: EMT, and EMT made stiffer, with another zero of energy."""

import csv
import json
import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.io import read, write
from numpy.testing import assert_allclose

import minidp
from minidp.cli import main
from minidp.data import frames as frames_module
from minidp.training.loop import Trainer
from tests.helpers import (
    DEEPMD_STYLE,
    HEADS,
    alloy,
    assert_same,
    crystal,
    labelled,
    random_potential,
    small_run,
    with_energy,
)


def stiffer(atoms):
    results = labelled(atoms).calc.results
    results |= {key: 1.5 * value for key, value in results.items()}
    results["energy"] -= 100 * len(atoms)
    return atoms


def two_heads(folder, family="equivariant", **training):
    config = small_run(folder, [labelled(alloy(seed)) for seed in range(16)], family, **training)
    write(folder / "stiff.xyz", [stiffer(alloy(seed)) for seed in range(0, 24, 3)])  # no nickel
    stiff = {"path": str(folder / "stiff.xyz"), "head": "stiff"}
    config["data"]["train"] = [{"path": config["data"]["train"], "head": "soft"}, stiff]
    return config


def test_each_head_learns_its_own_labels(tmp_path, family):
    config, atoms = two_heads(tmp_path, family, steps=200, report=True), alloy(30)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # labels need not agree between heads
        potential = minidp.train(config)
    assert potential.heads == ["soft", "stiff"]
    soft, stiff = (potential.with_head(name).predict(atoms) for name in potential.heads)
    assert soft.energy == pytest.approx(labelled(atoms).get_potential_energy(), abs=0.2)
    assert stiff.energy == pytest.approx(stiffer(atoms).get_potential_energy(), abs=0.3)
    assert np.linalg.norm(stiff.forces) / np.linalg.norm(soft.forces) == pytest.approx(
        1.5, rel=0.15
    )
    with pytest.raises(minidp.InputError, match="head stiff was never trained on Ni"):
        potential.with_head("stiff").predict(alloy(1))

    both = minidp.test(tmp_path / "run", config["data"]["train"])
    alone = minidp.test(tmp_path / "run", tmp_path / "stiff.xyz", head="stiff")
    assert both["frames"] == 24 and alone["frames"] == 8
    assert both["heads"]["stiff"]["forces_rmse"] == pytest.approx(alone["forces_rmse"])
    row = list(csv.DictReader((tmp_path / "run/learning_curve.csv").read_text().splitlines()))[-1]
    assert 0 < float(row["energy_rmse/soft"]) != float(row["energy_rmse/stiff"]) < 0.1
    assert "stiff RMSE: energy" in (tmp_path / "run/train.log").read_text()
    assert '"text">stiff<' in (tmp_path / "run/report.html").read_text()


def test_a_large_frames_squeezed_copy_is_gauged_at_its_head(tmp_path, monkeypatch):
    heads = []  # the gauge evaluates the model, which needs one
    monkeypatch.setattr(minidp.Potential, "require_room", lambda p, _: heads.append(p.head_index))
    minidp.train(two_heads(tmp_path, steps=40))
    assert set(heads) == {0, 1}


def test_a_choice_is_needed_and_followed(tmp_path, capsys):
    potential, atoms = random_potential(**DEEPMD_STYLE | HEADS), crystal()
    potential.save(model := tmp_path / "model")
    write(data := tmp_path / "in.xyz", labelled(atoms))
    for use in (
        lambda: minidp.Calculator(model),
        lambda: minidp.load(model).predict(atoms),
        lambda: minidp.test(model, data),
        lambda: minidp.check(model),
        lambda: minidp.select([model, model], data, tmp_path / "no.xyz"),
        lambda: minidp.Calculator(model, head="PBE"),
    ):
        with pytest.raises(minidp.InputError, match="pbe, hybrid"):
            use()
    for head in potential.heads:
        expected = potential.with_head(head).predict(atoms).energy
        for calculator in (
            minidp.Calculator(model, head=head),
            minidp.Calculator(potential.with_head(head), ops={"kernels": "torch"}),
        ):
            assert calculator.get_potential_energy(atoms) == pytest.approx(expected)
        main(["predict", str(model), str(data), "--head", head, "-o", f"{tmp_path}/{head}.xyz"])
        assert read(tmp_path / f"{head}.xyz").info["minidp_energy"] == pytest.approx(expected)
        main(["export", str(model), "--head", head, "-o", f"{tmp_path}/{head}.pt"])
        assert minidp.import_deepmd(tmp_path / f"{head}.pt").predict(atoms).energy == pytest.approx(
            expected
        )
    capsys.readouterr()
    main(["inspect", str(model), "--json"])
    assert json.loads(capsys.readouterr().out)["heads"]["hybrid"]["dipoles"]


def test_fine_tuning_adds_a_head_and_replays(tmp_path):
    config = two_heads(tmp_path, steps=150)
    config["model"]["elements"] = ["Ni", "Cu"]
    soft, stiff = config["data"]["train"]

    def tuned(name, sources, **more):
        training = config["training"] | {"init_from": str(tmp_path / "parent")} | more
        changes = {"data": {"train": sources}, "training": training, "output": str(tmp_path / name)}
        return minidp.train(config | changes)

    def error(potential):
        return minidp.test(potential, soft["path"], head="default")["forces_rmse"]

    parent = tuned("parent", soft["path"], init_from=None)
    forgetful = tuned("forgetful", [stiff], replay=0)
    replayed = tuned("replayed", [stiff, soft["path"]], replay=0)
    assert replayed.heads == ["default", "stiff"]
    assert error(replayed) < error(parent) < error(forgetful)
    assert minidp.test(replayed, [stiff])["energy_rmse"] < 0.05
    untouched = tuned("untouched", [stiff], steps=0, refit=False)
    assert_same(untouched.with_head("default").predict(alloy(1)), parent.predict(alloy(1)))
    assert minidp.test(untouched, [stiff])["energy_rmse"] < 0.3

    random_potential(**HEADS).save(tmp_path / "two")
    with pytest.raises(minidp.InputError, match=r"several heads: pbe, hybrid\. Give each source"):
        tuned("unclear", soft["path"], init_from=str(tmp_path / "two"))


def test_one_file_for_two_heads_through_the_cache_and_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(frames_module, "FRAMES_IN_MEMORY", 2)
    frames = [labelled(alloy(seed), ["energy", "forces"]) for seed in range(8)]
    frames += [with_energy(Atoms(symbol), -1) for symbol in ("Ni", "Cu")]
    for atoms in frames:
        atoms.info["other"] = atoms.get_potential_energy() - 7 * len(atoms)
    config = small_run(tmp_path, frames, steps=8)
    path = config["data"]["train"]
    config["data"]["train"] = [path, {"path": path, "head": "b", "energy_key": "other"}]
    config["data"]["element_energies"] = "isolated"
    whole, step = minidp.train(config), Trainer.step
    lone = [whole.with_head(head).predict(Atoms("Cu")).energy for head in ("default", "b")]
    assert_allclose(lone, [-1, -8])

    config["output"] = str(tmp_path / "again")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda t: step(t) if t.position.step < 6 else 1 / 0)
        minidp.train(config)
    resumed = minidp.train(config, resume=True)
    assert_same(*(model.with_head("b").predict(alloy(1)) for model in (whole, resumed)), 0)

    with pytest.raises(minidp.InputError, match="cannot serve several heads"):
        minidp.train(config, ["data.element_energies={Ni: 0, Cu: 0}"], overwrite=True)
    with pytest.raises(minidp.InputError, match=r"no head 'c'\. Choose from default, b"):
        minidp.train(config, [f"data.valid=[{{path: {path}, head: c}}]"], overwrite=True)


def naming(head, frames):
    for atoms in frames:
        atoms.info["head"] = head
    return frames


def test_frames_name_their_own_heads(tmp_path):
    soft = [labelled(alloy(seed)) for seed in range(6)]
    stiff = naming("2", [stiffer(alloy(seed)) for seed in range(6)])
    config = small_run(tmp_path, [*naming("Default", soft[:3]), *soft[3:], *stiff], steps=2)
    potential, path = minidp.train(config), config["data"]["train"]
    assert potential.heads == ["default", "2"]
    assert minidp.train(config, ["training.steps=3"], resume=True).heads == potential.heads
    found = minidp.test(potential, path)
    assert [own["frames"] for own in found["heads"].values()] == [6, 6]
    assert found["energy_rmse"] < 1 and not found["problems"] + minidp.inspect(path)["problems"]
    for joining in (
        lambda: minidp.train(config, ["data.head=one"], overwrite=True),
        lambda: minidp.test(potential.with_head("2"), path),
    ):
        with pytest.raises(minidp.InputError, match=r"train.extxyz, frame 6: .* names the head"):
            joining()


def test_one_name_in_the_frames_gives_a_trained_model_no_second_head(tmp_path):
    frames = [labelled(alloy(seed)) for seed in range(6)]
    config = small_run(tmp_path, naming("pbe", frames), steps=1)
    assert minidp.train(config).heads == ["pbe"]
    assert minidp.train(config, ["training.steps=2"], resume=True).heads == ["pbe"]
    write(config["data"]["train"], naming("other", frames))
    with pytest.raises(minidp.InputError, match="frame 0: it names the head 'other'"):
        minidp.test(tmp_path / "run", config["data"]["train"])
    tuning = [f"training.init_from={tmp_path}/run", f"output={tmp_path}/tuned"]
    assert minidp.train(config, tuning).heads == ["pbe"]
    assert minidp.train(config, [*tuning, "training.steps=2"], resume=True).heads == ["pbe"]
