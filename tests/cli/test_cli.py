import json
import os
import pty
import subprocess
import sys

import pytest
import yaml
from ase.io import write

import minidp
from minidp.cli import main
from tests.helpers import alloy, random_potential, small_run, with_energy


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(small_run(tmp_path)))
    return "c.yaml"


def test_train_then_test(config, capsys):
    assert main(["train", config, "training.report=true", "--overwrite", "ops.layout=padded"]) == 0
    log = capsys.readouterr().err
    assert "labels from energy, forces, stress" in log and "layout=padded" in log
    assert "meV/Å" in log and "\x1b" not in log
    assert sorted(os.listdir("run")) == [
        *("check-structures.extxyz", "checkpoint.safetensors", "config.yaml", "last.safetensors"),
        *("learning_curve.csv", "model.safetensors", "report.html", "train.log"),
    ]

    assert main(["test", "run/model.safetensors", "train.extxyz", "--json"]) == 0
    errors = json.loads(capsys.readouterr().out)
    labels = ("energy", "forces", "stress")
    assert errors.pop("problems") == []
    assert list(errors) == ["frames", *(f"{k}_{kind}" for k in labels for kind in ("mae", "rmse"))]
    assert main(["test", "run", "*.extxyz", "--ops", "kernels=torch"]) == 0
    table = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert float(table[2][2]) == pytest.approx(1000 * errors["forces_mae"], rel=1e-3)
    assert float(table[3][3]) == pytest.approx(160.218 * errors["stress_rmse"], rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train none.yaml", "none.yaml: cannot be read"),
        ("train train.extxyz", "train.extxyz: not"),
        ("train c.yaml training.step=3", "Did you mean 'steps'"),
        ("train c.yaml model.angle_cutoff=9", "angle_cutoff must be at most cutoff"),
        ("train c.yaml model.elements=[Cu]", "does not know Ni"),
        ("train c.yaml training.device=abacus", "'abacus' is not available"),
        ("train c.yaml output=c.yaml/run", "cannot be written"),
        ("train c.yaml data.train=c.yaml", "c.yaml: its format is not recognised"),
        ("test none.safetensors train.extxyz", "none.safetensors: no such file"),
        ("test c.yaml train.extxyz", "not a readable minidp model"),
        ("import c.yaml -o m.safetensors", "not a checkpoint"),
        ("import none.pt -o c.yaml", "c.yaml exists"),
    ],
)
def test_a_mistake_exits_with_one_message(config, capsys, arguments, message):
    assert main(arguments.split()) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("minidp: error: ") and message in last
    assert not os.path.exists("run")


@pytest.mark.parametrize("command", ["test", "inspect"])
def test_a_problem_is_printed_and_sets_the_exit_status(config, monkeypatch, capsys, command):
    random_potential(elements=["Ni", "Cu"]).save("m")
    arguments = [command, "m", "train.extxyz"]
    found = minidp.inspect("train.extxyz") if command == "inspect" else {"frames": 12}
    for problems in ([], ["Set data.forces_sign=-1.\x1b"]):
        monkeypatch.setattr(minidp, command, lambda *_, p=problems, **__: found | {"problems": p})
        assert main([*arguments, "--json"]) == main(arguments) == len(problems)
        printed = capsys.readouterr().out
        assert (r"PROBLEM: Set data.forces_sign=-1.\x1b" in printed) == bool(problems)


def test_a_terminal_gets_a_progress_bar(config):
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "minidp", "train", config]
    with subprocess.Popen(command, stderr=writer, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(writer)
        screen = b""
        try:
            while chunk := os.read(reader, 4096):
                screen += chunk
        except OSError:  # the other end has closed
            pass
    os.close(reader)
    assert process.returncode == 0 and b"%" in screen and b"\x1b[" in screen and b"RMSE" in screen
    with open("run/train.log") as log:
        assert "\x1b" not in log.read()


def test_names_that_are_not_utf_8(config, capsys):
    data, output = os.fsdecode(b"donn\xe9es.extxyz"), os.fsdecode(b"r\xe9sultat")
    os.rename("train.extxyz", data)
    overrides = [f"data.train={data}", f"output={output}", "training.report=true"]
    for arguments in (
        ["train", config, *overrides],
        ["train", f"{output}/config.yaml", "training.steps=8", "--resume"],
        ["test", output, data, "--report"],
        ["inspect", output, data],
        ["predict", output, data, "-o", f"{output}.xyz"],
    ):
        assert main(arguments) == 0, capsys.readouterr().err


def test_json_is_valid_whatever_the_labels(config, capsys):
    assert main(["train", config]) == 0
    write("huge.xyz", [with_energy(alloy(seed), energy) for seed, energy in enumerate([1, 1e300])])
    assert main(["test", "run", "huge.xyz", "--json"]) == 2
    assert "frame 1: 'energy' reaches 1e+300" in capsys.readouterr().err
    assert main(["inspect", "huge.xyz", "--json"]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert found["suspect_counts"] == {"labels": 1}
