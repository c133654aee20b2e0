"""Export, import and training, against a real DeePMD-kit."""

import json
import os
import subprocess

import numpy as np
import pytest
from ase.data import chemical_symbols
from ase.io import read, write
from numpy.testing import assert_allclose

import minidp
from minidp.cli import main
from tests.data.test_data import write_system
from tests.helpers import (
    CONDITIONED,
    DEEPMD,
    DEEPMD_STYLE,
    ROOT,
    alloy,
    crystal,
    labelled,
    methanol,
    needs_deepmd,
    random_potential,
)
from tests.interfaces.deepmd.test_input import small_input

pytestmark = [needs_deepmd, pytest.mark.slow]


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    """One process for all tests, since DeePMD-kit is slow to start."""
    log = tmp_path_factory.mktemp("peer") / "log"
    command = [DEEPMD / "python", ROOT / "tests/interfaces/deepmd/peer.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"NUM_WORKERS": "0", "CUDA_VISIBLE_DEVICES": ""}
    with (
        open(log, "w") as file,
        subprocess.Popen(command, stderr=file, env=environment, **pipes) as process,
    ):

        def ask(*request):
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, log.read_text()[-1200:]
            return json.loads(answer)

        yield ask


def predicted(potential, path):
    frames, numbers = read(path, ":"), []
    for atoms, result in zip(frames, potential.predict(frames), strict=True):
        numbers += [
            result.energy,
            *result.forces.ravel(),
            *(result.stress if atoms.pbc.all() else []),
        ]
    return np.array(numbers)


EXPORTS = {
    "odd widths": {},
    "compressed": {"angle_dim": 4, "angle_node_dim": 4, "angle_edge_dim": 4, "max_edges": 14},
    "fixed sel": {"radial_basis": "inverse", "switch": "polynomial", "smooth_edge_update": False}
    | {"max_edges": 30, "max_angle_edges": 12, "angle_norm": 12, "fitting_dims": [5, 10, 10]},
    "conditioned": CONDITIONED | {"head_dim": 3},
}


@pytest.mark.parametrize("case", EXPORTS)
def test_export(tmp_path, peer, case):
    potential, frames = random_potential(**DEEPMD_STYLE | EXPORTS[case]), [crystal(), methanol()]
    if case == "conditioned":
        frames[0].info = {"charge": -1, "spin": 2, "fparam": [0.5, 2.0]}
    write(data := tmp_path / "a.xyz", frames)
    potential.save(tmp_path / "m")
    assert main(["export", str(tmp_path / "m"), "-o", str(tmp_path / "m.pt")]) == 0
    expected = predicted(potential, data)
    assert_allclose(peer("predict", tmp_path / "m.pt", data), expected, atol=1e-8, rtol=0)
    assert_allclose(predicted(minidp.import_deepmd(tmp_path / "m.pt"), data), expected, atol=1e-10)
    if case == "compressed":  # the form that DeePMD-kit's LAMMPS reads
        peer("dp", tmp_path, "freeze -c m.pt -o frozen.pth")
        assert_allclose(peer("predict", tmp_path / "frozen.pth", data), expected, atol=1e-8, rtol=0)
        frozen = minidp.import_deepmd(tmp_path / "frozen.pth")
        assert_allclose(predicted(frozen, data), expected, atol=1e-10)


@pytest.mark.parametrize("recipe", ["defaults", "published"])
def test_an_input_trains_as_in_deepmd(tmp_path, peer, recipe):
    """From the same weights, on the same frame, six steps end at the same model."""
    write_system(tmp_path / "system", [labelled(alloy(1))])
    write(data := tmp_path / "a.xyz", alloy(2))
    settings = small_input(tmp_path / "system")
    if recipe == "defaults":  # with no weight decay, and without the larger system
        write_system(tmp_path / "large", [labelled(alloy(3) * (2, 1, 1))])
        data_keys = {"batch_size": "filter:4", "set_prefix": "set"}
        systems = [str(tmp_path / name) for name in ("system", "large")]
        settings["training"] |= {
            "training_data": {"systems": systems} | data_keys,
            "opt_type": "AdamW",
        }
    if recipe == "published":
        flow = {"use_dynamic_sel": True, "smooth_edge_update": True, "use_exp_switch": True}
        flow |= {"edge_init_use_dist": True, "a_compress_rate": 1, "a_compress_use_split": True}
        settings = small_input(tmp_path / "system", **flow)
        settings["optimizer"] = {"type": "AdamW", "weight_decay": 0.1}
        settings["training"]["gradient_max_norm"] = 5
        settings["training"] |= {"warmup_steps": 2, "numb_test": 1}  # as older releases had them
    (tmp_path / "input.json").write_text(json.dumps(settings))
    peer("dp", tmp_path, "train input.json --skip-neighbor-stat")
    (start := minidp.import_deepmd(tmp_path / "model.ckpt.pt")).save(tmp_path / "start")
    assert_allclose(
        predicted(start, data), peer("predict", tmp_path / "model.ckpt.pt", data), atol=1e-9
    )

    (tmp_path / "on").mkdir()
    peer("dp", tmp_path / "on", "train ../input.json --skip-neighbor-stat -i ../model.ckpt.pt")
    theirs = peer("predict", tmp_path / "on/model.ckpt.pt", data)
    overrides = [f"training.init_from={tmp_path}/start", "training.refit=false"]
    minidp.train(tmp_path / "input.json", [*overrides, f"output={tmp_path}/run"])
    assert np.abs(predicted(start, data) - theirs).max() > 1e-3
    assert_allclose(predicted(minidp.load(tmp_path / "run"), data), theirs, atol=1e-6)


def test_a_checkpoint_of_the_large_pretrained_models_form(tmp_path, peer):
    """As DPA-3.1-3M: 16 layers, 118 elements, and many heads on one descriptor and fitting net."""
    heads, flow = [f"head{index}" for index in range(6)], {"n_dim": 128, "e_dim": 64, "a_dim": 32}
    flow |= {"nlayers": 16, "axis_neuron": 4, "e_sel": 1200, "a_sel": 300, "use_dynamic_sel": True}
    flow |= {"a_compress_rate": 1, "a_compress_e_rate": 2, "a_compress_use_split": True}
    flow |= dict.fromkeys(["smooth_edge_update", "edge_init_use_dist", "use_exp_switch"], True)
    settings = small_input("unused", **flow)
    single = {"activation_function": "silut:3.0", "precision": "float32"}
    shared = {"types": chemical_symbols[1:], "descriptor": settings["model"]["descriptor"] | single}
    shared["fitting"] = {"neuron": [240] * 3, "dim_case_embd": 31} | single
    parts = {"type_map": "types", "descriptor": "descriptor", "fitting_net": "fitting"}
    settings["model"] = {"shared_dict": shared, "model_dict": dict.fromkeys(heads, parts)}
    settings["loss_dict"] = dict.fromkeys(heads, settings.pop("loss"))
    for index, head in enumerate(heads):
        write_system(tmp_path / head, [labelled(alloy(index), shift=index)])
    sources = {head: {"training_data": {"systems": [head]}} for head in heads}
    settings["training"] = {"numb_steps": 1, "data_dict": sources, "seed": 1}
    (tmp_path / "input.json").write_text(json.dumps(settings))
    peer("dp", tmp_path, "train input.json --skip-neighbor-stat")

    write(data := tmp_path / "a.xyz", [crystal(), methanol()])
    theirs = peer("predict", tmp_path / "model.ckpt.pt", data, "head4")
    potential = minidp.import_deepmd(tmp_path / "model.ckpt.pt", head="head4")
    assert len(potential.elements) == 118 and potential.architecture.layers == 16
    # It is float32, and was trained on other elements.
    assert_allclose(predicted(potential.guessing(), data), theirs, atol=2e-5)
