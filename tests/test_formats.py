"""Files that a release wrote must open in every later release.

tests/formats/vN holds files of format version N, with the predictions that they gave then.
Never regenerate a folder: add a new one, with `python -m tests.test_formats`.
"""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import minidp
from minidp.storage import VERSIONS
from minidp.training.loop import Trainer
from tests.helpers import CONDITIONED, DEEPMD_STYLE, alloy, collision, random_potential, small_run

FORMATS = Path(__file__).parent / "formats"
FOLDERS = sorted(FORMATS.glob("v*"))
SAMPLE = FORMATS / "v1/default.safetensors"


def predictions(potential, atoms):
    result = potential.predict(atoms)
    return [result.energy, *result.forces.ravel(), *result.stress]


def finish(folder, scratch, **ops):
    """Resume a stored run, which has only its own settings and the data beside it."""
    shutil.copy(folder / "checkpoint.safetensors", scratch)
    overrides = [f"data.train={folder}/train.extxyz", f"output={scratch}"]
    minidp.train(
        folder / "config.yaml", overrides + [f"ops.{k}={v}" for k, v in ops.items()], resume=True
    )
    return minidp.load(scratch / "last.safetensors")


def test_the_current_version_has_samples():
    assert FORMATS / f"v{max(VERSIONS.values())}" in FOLDERS


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
class TestStoredFiles:
    @pytest.mark.parametrize("name", ["default", "deepmd", "conditioned"])
    def test_model(self, folder, name, kernels):
        potential = minidp.load(
            folder / f"{name}.safetensors", dtype="float64", ops={"kernels": kernels}
        )
        expected = json.loads((folder / "predictions.json").read_text())[name]
        assert_allclose(predictions(potential, collision()), expected, atol=1e-8)

    def test_checkpoint(self, folder, kernels, tmp_path):
        expected = json.loads((folder / "predictions.json").read_text())["checkpoint"]
        assert_allclose(
            predictions(finish(folder, tmp_path, kernels=kernels), alloy(1)), expected, atol=1e-7
        )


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


@given(st.integers(0, 8000), st.binary(max_size=2), st.booleans())
def test_damage_gives_a_model_or_an_input_error(tmp_path_factory, place, junk, cut):
    content, path = SAMPLE.read_bytes(), tmp_path_factory.getbasetemp() / "damaged.safetensors"
    path.write_bytes(content[:place] + junk + (b"" if cut else content[place + len(junk) :]))
    with contextlib.suppress(minidp.InputError):
        assert minidp.load(path).elements


def write_samples():
    import tempfile
    from unittest.mock import patch

    import yaml

    folder = FORMATS / f"v{max(VERSIONS.values())}"
    folder.mkdir(parents=True)
    expected = {}
    for name, style in [
        ("default", {}),
        ("deepmd", DEEPMD_STYLE | {"max_edges": 14}),
        ("conditioned", CONDITIONED),
    ]:
        random_potential(precision="float32", node_dim=5, fitting_dims=[5, 10], **style).save(
            folder / f"{name}.safetensors"
        )
        potential = minidp.load(folder / f"{name}.safetensors", dtype="float64")
        expected[name] = predictions(potential, collision())

    step = Trainer.step
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        config = small_run(Path())
        config["model"] |= {"layers": 2, "node_dim": 5, "fitting_dims": [5]}
        expected["checkpoint"] = predictions(minidp.train(config), alloy(1))
        halfway = patch.object(
            Trainer, "step", lambda self: step(self) if self.at.step < 3 else 1 / 0
        )
        with halfway, contextlib.suppress(ZeroDivisionError):
            minidp.train(config, overwrite=True)
        for name in ("train.extxyz", "run/checkpoint.safetensors"):
            shutil.copy(name, folder)
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "predictions.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_samples()
