"""Reading DeePMD-kit's training inputs. test_live.py checks that they train the same."""

import copy
import json

import pytest
import yaml

import minidp
from minidp import InputError
from minidp.cli import main
from minidp.interfaces.deepmd.input import translate_input
from tests.data.test_data import write_system
from tests.helpers import ROOT, SHARED, alloy, labelled, needs_native, needs_shared


def small_input(system, **flow):
    repflow = {"n_dim": 12, "e_dim": 8, "a_dim": 4, "nlayers": 3, "axis_neuron": 2}
    repflow |= {"e_rcut": 4.0, "e_rcut_smth": 3.0, "e_sel": 40}
    repflow |= {"a_rcut": 3.0, "a_rcut_smth": 2.0, "a_sel": 16}
    return {
        "_comment": "a small model, with DeePMD-kit's defaults for the rest",
        "model": {
            "type_map": ["Cu", "Ni"],
            "descriptor": {"type": "dpa3", "repflow": repflow | flow, "seed": 1},
            "fitting_net": {"neuron": [12, 6, 12, 12], "seed": 1, "_comment": "all kinds of skip"},
        },
        "learning_rate": {"type": "exp", "start_lr": 1e-2, "stop_lr": 1e-3, "decay_steps": 2},
        "loss": {"start_pref_v": 0.5, "limit_pref_v": 2},
        "training": {
            "training_data": {"systems": [str(system)], "batch_size": "auto"},
            "numb_steps": 6,
            "disp_file": "lcurve.out",
            "seed": 1,
        },
    }


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_system(tmp_path / "system", [labelled(alloy(seed)) for seed in range(1, 40, 3)])
    return small_input("system")


@pytest.mark.parametrize("name", ["input.json", "input.yaml"])
def test_it_runs_unchanged(tmp_path, settings, capsys, name):
    settings["model"]["descriptor"]["repflow"] |= {"e_sel": "auto", "a_sel": "auto:1.5"}
    text = json.dumps(settings, indent="\t") if "json" in name else yaml.safe_dump(settings)
    (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    assert main(["train", name, "training.report=false"]) == 0
    assert "training.disp_file" in capsys.readouterr().err  # among what was ignored
    ours = yaml.safe_load((tmp_path / "runs/model/config.yaml").read_text())
    model, training = ours["model"], ours["training"]
    assert (model["elements"], model["precision"]) == (["Cu", "Ni"], "float64")
    assert (model["max_edges"], model["max_angle_edges"]) == (20, 20)
    assert (training["batch_min_atoms"], training["start_weights"]) == (32, [0.02, 1000, 0.5])


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("model/descriptor", {"type": "se_atten"}, "descriptor is se_atten"),
        ("model/descriptor/repflow", {"update_angle": False}, "repflow.update_angle = False"),
        ("model/descriptor/repflow", {"nlayer": 3}, "repflow.nlayer = 3"),
        ("model/descriptor/repflow", {"e_sel": "many"}, "wrong type"),
        ("model/fitting_net", {"numb_aparam": 1}, "fitting_net.numb_aparam"),
        ("model/descriptor/repflow", {"use_dynamic_sel": "false"}, "use_dynamic_sel is in quotes"),
        ("model/fitting_net", {"resnet_td": False}, "fitting_net.resnet_td"),
        ("model", {"model_dict": {}}, "multi-task training"),
        ("model", {"type": "DPA4", "descriptor": {}}, "lacks DPA4.*family: equivariant"),
        ("model/descriptor", {"type": "sezm"}, "lacks DPA4.*family: equivariant"),
        ("training", {"opt_type": "LKF"}, "optimizer.type = LKF"),
        ("learning_rate", {"type": "cosine"}, "learning_rate.type = cosine"),
        ("loss", {"use_huber": True, "start_pref_ae": 1}, "use_huber.*start_pref_ae"),
        ("training/training_data", {"sys_probs": [1]}, "sys_probs"),
        ("training/training_data", {"batch_size": [1, 2]}, "batch_size"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(settings, section, change, message):
    part = settings
    for key in section.split("/"):
        part = part[key]
    part |= change
    with pytest.raises(InputError, match=message):
        minidp.train(settings)


@needs_shared
@needs_native
def test_the_published_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    overrides = [f"output={tmp_path}", "training.steps=1", "training.report=false"]
    overrides += ["data.train=data/water/test.extxyz"]
    ours = minidp.train(SHARED / "peers/dpa3-water.json", overrides)
    assert ours.architecture == minidp.import_deepmd(SHARED / "deepmd/water-L6.pt").architecture


def test_a_label_that_no_frame_has_is_left_out(tmp_path, settings):
    for virial in list((tmp_path / "system").rglob("virial.*")):
        virial.unlink()
    with pytest.warns(UserWarning, match="no frame has a stress label"):
        lacking = minidp.train(settings, ["training.report=false"])
    settings["loss"] = {}
    without = minidp.train(settings, ["training.report=false", "output=other"])
    assert lacking.predict(alloy(0)).energy == without.predict(alloy(0)).energy


def test_keys_of_older_releases(settings):
    modern = copy.deepcopy(settings) | {"optimizer": {"type": "AdamW", "weight_decay": 0.1}}
    modern["learning_rate"]["warmup_steps"] = 2
    settings["training"] |= {"numb_test": 9, "warmup_steps": 2, "opt_type": "AdamW"}
    settings["training"] |= {"weight_decay": 0.1}
    settings["training"]["training_data"]["set_prefix"] = "other"
    ours, notes = translate_input(settings, "a")
    assert ours == translate_input(modern, "a")[0]
    assert "numb_test" in notes[-1] and "set_prefix" in notes[-1]
    settings["training"] |= settings["training"].pop("training_data")  # as in version 1
    assert translate_input(settings, "a")[0] == ours
    settings["learning_rate"]["warmup_steps"] = 3
    with pytest.raises(InputError, match="both have warmup_steps"):
        translate_input(settings, "a")


def test_adamw_has_no_decay_unless_given(settings):
    ours, _ = translate_input(settings | {"optimizer": {"type": "AdamW"}}, "a")
    assert ours["training"]["weight_decay"] == 0


def test_a_filter_leaves_large_systems_out(tmp_path, settings):
    write_system(tmp_path / "large", [labelled(alloy(1) * (3, 1, 1))])
    settings["training"]["training_data"] = {
        "systems": ["system", "large"],
        "batch_size": "filter:8",
    }
    with pytest.warns(UserWarning, match="1 frames have over 8 atoms"):
        origin = minidp.train(settings, ["training.report=false"]).origin
    assert (origin["frames"], origin["training"]["batch_atoms"]) == (13, 8)
    with pytest.raises(InputError, match="over 3 atoms, as has every frame"):
        minidp.train(settings, ["training.max_frame_atoms=3"], overwrite=True)
