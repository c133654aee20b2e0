import re
import runpy
import sys

import pytest

from tests.helpers import ROOT, needs_native


def run(monkeypatch, capsys, script, *arguments):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    runpy.run_path(script, run_name="__main__")
    return capsys.readouterr().out


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


@needs_native
def test_train_relax_and_md(tmp_path, monkeypatch, capsys):
    model, structure = tmp_path / "model.safetensors", "data/ethanol/test.extxyz"
    overrides = ["training.steps=150", "training.validations=1", f"output={tmp_path}"]
    out = run(monkeypatch, capsys, "examples/train.py", *overrides)
    assert numbers(r"RMSE: (\S+)", out)[0] < 0.4
    assert numbers(r"model (\S+)", out) == pytest.approx(numbers(r"DFT (\S+)", out), abs=0.3)

    out = run(monkeypatch, capsys, "examples/relax.py", model, structure, "--steps", 20)
    assert numbers(r"change: (\S+)", out)[0] < -0.1

    out = run(monkeypatch, capsys, "examples/md.py", model, structure, "--steps", 100)
    drifts = numbers(r"(\S+) meV/atom", out)
    assert len(drifts) == 11 and max(map(abs, drifts)) < 2


def test_the_config_page_is_current(monkeypatch, capsys):
    page = run(monkeypatch, capsys, "docs/make_config_page.py")
    assert page == (ROOT / "docs/config.md").read_text("utf-8"), "run `make docs`"
