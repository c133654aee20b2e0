"""Files that a release wrote must open in every later release.

tests/formats/vN holds files of format version N, with the predictions that they gave then.
Never regenerate a folder: add a new one, with `python -m tests.formats.test_formats`.
"""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from ase.io import read, write
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import minidp
from minidp.core.storage import VERSION, read_file, write_file
from minidp.training.loop import Trainer
from tests.helpers import (
    CONDITIONED,
    DEEPMD_STYLE,
    HEADS,
    alloy,
    collision,
    crystal,
    methanol,
    random_potential,
    small_run,
    with_novelty,
)

FORMATS = Path(__file__).parent
FOLDERS = sorted(FORMATS.glob("v*"))
SAMPLE = FORMATS / "v1/default.safetensors"


def predictions(potential, atoms):
    potential, molecule = potential.with_head(potential.heads[-1]), methanol()
    result = potential.predict(atoms)
    numbers = [result.energy, *result.forces.ravel(), *result.stress]
    if potential.has_dipoles:
        result = potential.predict(molecule, novelty=True)
        numbers += [*result.dipole, *result.novelties]
    return numbers


def finish(folder, scratch, **ops):
    """Resume a stored run, which has only its own settings and the data beside it."""
    shutil.copy(folder / "checkpoint.safetensors", scratch)
    overrides = [f"data.train={folder}/train.extxyz", f"output={scratch}"]
    minidp.train(
        folder / "config.yaml", overrides + [f"ops.{k}={v}" for k, v in ops.items()], resume=True
    )
    return minidp.load(scratch / "last.safetensors")


def test_the_current_version_has_samples():
    assert FORMATS / f"v{VERSION}" in FOLDERS


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
class TestStoredFiles:
    def test_models(self, folder, kernels):
        expected = json.loads((folder / "predictions.json").read_text())
        for name in expected.keys() - {"checkpoint"}:
            path = folder / f"{name}.safetensors"
            potential = minidp.load(path, dtype="float64", ops={"kernels": kernels})
            assert_allclose(predictions(potential, collision()), expected[name], atol=1e-8)

    def test_checkpoint(self, folder, kernels, tmp_path):
        expected = json.loads((folder / "predictions.json").read_text())["checkpoint"]
        assert_allclose(
            predictions(finish(folder, tmp_path, kernels=kernels), alloy(1)), expected, atol=1e-7
        )


def test_a_format_3_run_resumes_from_the_config_that_it_wrote(tmp_path):
    folder = FORMATS / "v3"
    shutil.copy(folder / "checkpoint.safetensors", tmp_path)
    config = read_file(folder / "checkpoint.safetensors", "checkpoint").header["config"]
    config["data"]["train"], config["output"] = str(folder / "train.extxyz"), str(tmp_path)
    assert config["data"]["valid_every_group"]
    assert minidp.train(config, resume=True).origin["step"] == 6


@pytest.mark.parametrize(("version", "resumes"), [(1, True), (3, False)])
def test_a_checkpoint_whose_frames_are_now_split_otherwise(tmp_path, version, resumes):
    """Groups change today's split, and did not change format 1's."""
    folder = shutil.copytree(FORMATS / f"v{version}", tmp_path / "old")
    frames = read(folder / "train.extxyz", ":")
    for index, atoms in enumerate(frames):
        atoms.info["config_type"] = f"group{index % 4}"
    write(folder / "train.extxyz", frames)
    if resumes:
        assert finish(folder, tmp_path).origin["step"] == 6
        assert "A new epoch starts" in (tmp_path / "train.log").read_text()
    else:
        with pytest.raises(minidp.InputError, match="the data has changed"):
            finish(folder, tmp_path)


def test_format_3s_mark_of_states_in_fparam(tmp_path, monkeypatch):
    stored = read_file(FORMATS / "v3/conditioned.safetensors", "model")
    stored.header["model"]["known_spins"] = list(range(100))
    monkeypatch.setattr("minidp.core.storage.VERSION", 3)
    write_file(tmp_path / "m", "model", stored.tensors, stored.header)
    assert minidp.load(tmp_path / "m").architecture.states_in_fparam
    assert not minidp.load(FORMATS / "v3/conditioned.safetensors").architecture.states_in_fparam


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors, header: header.update(format_version="99"), "version 99.*Upgrade"),
        (lambda tensors, header: header.update(format="minidp-checkpoint"), "not a minidp model"),
        (lambda tensors, header: header.pop("model"), "required"),
        (lambda tensors, header: tensors.pop("angle_embedding"), "'angle_embedding' is missing"),
        (lambda tensors, header: tensors["element_energies"].fill_(float("nan")), "not finite"),
    ],
)
def test_other_files_are_refused(tmp_path, change, message):
    with safetensors.safe_open(SAMPLE, "pt") as file:
        tensors, header = safetensors.torch.load(SAMPLE.read_bytes()), file.metadata()
    change(tensors, header)
    safetensors.torch.save_file(tensors, tmp_path / "m.safetensors", header)
    with pytest.raises(minidp.InputError, match=f"m.safetensors: .*{message}"):
        minidp.load(tmp_path / "m.safetensors")


@settings(max_examples=300)
@given(
    st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.sampled_from(["bit", "page", "cut"])
)
@example(0.001, 0, "bit")  # in the metadata's own key
def test_any_damage_is_noticed(tmp_path_factory, share, bit, kind):
    sound = (FORMATS / f"v{VERSION}/default.safetensors").read_bytes()
    content, place = bytearray(sound), int(share * len(sound))
    if kind == "bit":
        content[place] ^= 1 << bit
    else:
        content[place : place + 4096] = bytes(len(content[place : place + 4096]))
        content = content[:place] if kind == "cut" else content
    assume(content != sound)
    (path := tmp_path_factory.getbasetemp() / "m.safetensors").write_bytes(content)
    with pytest.raises(minidp.InputError, match=r"damaged.*last\.safetensors"):
        minidp.load(path)


def test_no_default_fills_a_file_in(tmp_path):
    stored = read_file(FORMATS / f"v{VERSION}/default.safetensors", "model")
    del stored.header["model"]["activation"]
    write_file(tmp_path / "m", "model", stored.tensors, stored.header)
    with pytest.raises(minidp.InputError, match="the setting 'activation' is missing"):
        minidp.load(tmp_path / "m")


def test_format_1_has_its_untrained_elements_found(tmp_path):
    tensors = safetensors.torch.load(SAMPLE.read_bytes())
    tensors["element_energies"][1] = 0
    with safetensors.safe_open(SAMPLE, "pt") as file:
        safetensors.torch.save_file(tensors, tmp_path / "m", file.metadata())
    assert minidp.load(tmp_path / "m").trained_elements == ["H", "O", "Cu"]


def write_samples():
    import tempfile
    from unittest.mock import patch

    import yaml

    folder = FORMATS / f"v{VERSION}"
    folder.mkdir(parents=True)
    expected = {}
    for name, style in [
        ("default", {}),
        ("deepmd", DEEPMD_STYLE | {"max_edges": 14}),
        ("conditioned", CONDITIONED | {"head_dim": 3}),
        ("equivariant", CONDITIONED | {"family": "equivariant"}),
        ("heads", HEADS | {"family": "equivariant"}),
        ("nequip", {"family": "nequip", "parity": False, "element_scales": True}),
    ]:
        potential = random_potential(precision="float32", node_dim=5, fitting_dims=[5, 10], **style)
        potential = with_novelty(potential.with_head(potential.heads[0]), [crystal(), methanol(1)])
        potential.save(folder / f"{name}.safetensors")
        potential = minidp.load(folder / f"{name}.safetensors", dtype="float64")
        expected[name] = predictions(potential, collision())

    step = Trainer.step
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        config = small_run(Path(), family="equivariant")
        config["model"] |= {"layers": 2, "node_dim": 5, "fitting_dims": [5]}
        expected["checkpoint"] = predictions(minidp.train(config), alloy(1))
        halfway = patch.object(
            Trainer, "step", lambda self: step(self) if self.position.step < 3 else 1 / 0
        )
        with halfway, contextlib.suppress(ZeroDivisionError):
            shutil.rmtree("run")
            minidp.train(config)
        for name in ("train.extxyz", "run/checkpoint.safetensors"):
            shutil.copy(name, folder)
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "predictions.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_samples()
