"""Imported checkpoints against DeePMD-kit's own predictions."""

import json
import zipfile

import pytest
import torch
from ase.io import read
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.testing import assert_allclose

import minidp
from minidp import import_deepmd
from minidp.cli import main
from tests.helpers import (
    CONDITIONED,
    DEEPMD_STYLE,
    ROOT,
    SHARED,
    assert_same,
    crystal,
    labelled,
    methanol,
    needs_shared,
    random_potential,
    small_run,
)

CASES = SHARED / "deepmd"


@needs_shared
@pytest.mark.parametrize(
    "case",
    ["dynamic", "fixed-sel", "defaults", "conditioned", "multitask.bulk", "multitask.molecules"],
)
def test_same_numbers(tmp_path, kernels, case):
    path = tmp_path / "model.safetensors"
    name, *head = case.split(".")
    assert (
        main(["import", str(CASES / f"{name}.pt"), "-o", str(path), *(f"--head={h}" for h in head)])
        == 0
    )
    for atoms in read(CASES / f"{case}.extxyz", ":"):
        atoms.calc = minidp.Calculator(path, dtype="float64", ops={"kernels": kernels})
        assert atoms.get_potential_energy() == pytest.approx(atoms.info["ref_energy"], abs=1e-9)
        assert_allclose(atoms.get_forces(), atoms.arrays["ref_forces"], atol=1e-8, rtol=0)
        if atoms.pbc.any():
            stress = full_3x3_to_voigt_6_stress(atoms.info["ref_stress"].reshape(3, 3))
            assert_allclose(atoms.get_stress(), stress, atol=1e-10, rtol=0)


@needs_shared
@pytest.mark.slow
def test_training_continues_from_an_imported_model(tmp_path):
    import_deepmd(CASES / "water-L6.pt").save(tmp_path / "L6.safetensors")
    data = ROOT / "data/water/test.extxyz"
    settings = {"steps": 12, "init_from": tmp_path / "L6.safetensors", "validations": 1}
    settings |= {"learning_rate": 2e-3, "batch_size": 1, "replay": 0}
    tuned = minidp.train(
        {"data": {"train": data}, "training": settings, "output": tmp_path / "run"}
    )
    before, after = minidp.test(tmp_path / "L6.safetensors", data), minidp.test(tuned, data)
    assert tuned.architecture.layers == 6
    assert after["forces_rmse"] < before["forces_rmse"] and after["energy_rmse"] < 0.1


@needs_shared
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(type="se_e2_a"), "descriptor is se_e2_a"),
        (lambda d: d.update(env_protection=0.1), "descriptor.env_protection = 0.1"),
        (lambda d: d["repflow"].update(sequential_update=True), "repflow.sequential_update"),
        (lambda d: d.update(activation_function="gelu"), "'gelu' is no activation"),
        (lambda d: d["repflow"].update(e_dim=30), "misshapen"),
        (lambda d: d.pop("repflow"), "repflow is required"),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, change, message):
    checkpoint = torch.load(CASES / "dynamic.pt", weights_only=True)
    change(checkpoint["model"]["_extra_state"]["model_params"]["descriptor"])
    torch.save(checkpoint, tmp_path / "other.pt")
    with pytest.raises(minidp.InputError, match=f"other.pt: .*{message}"):
        import_deepmd(tmp_path / "other.pt")


@needs_shared
@pytest.mark.parametrize("head", [None, "liquids"])
def test_the_heads_are_listed(head):
    with pytest.raises(minidp.InputError, match="--head from: bulk, molecules"):
        import_deepmd(CASES / "multitask.pt", head=head)


@needs_shared
def test_a_weight_that_we_would_pass_over_is_refused(tmp_path):
    checkpoint = torch.load(CASES / "dynamic.pt", weights_only=True)
    checkpoint["model"]["model.Default.atomic_model.descriptor.novelty"] = torch.ones(3)
    torch.save(checkpoint, tmp_path / "other.pt")
    with pytest.raises(minidp.InputError, match=r"no place for descriptor\.novelty"):
        import_deepmd(tmp_path / "other.pt")


@pytest.mark.parametrize("recorded", [True, False])
def test_untrained_elements_survive_export_and_import(tmp_path, recorded):
    potential = random_potential(**DEEPMD_STYLE)
    potential.trained_elements, potential.element_energies[1] = ["H", "O", "Cu"], 0
    minidp.export_deepmd(potential, tmp_path / "m.pt")
    checkpoint = torch.load(tmp_path / "m.pt", weights_only=True)
    if recorded:
        checkpoint["model"]["model.Default.atomic_model.out_bias"] += 1
    else:
        del checkpoint["model"]["_extra_state"]["model_params"]["info"]
    torch.save(checkpoint, tmp_path / "m.pt")
    assert import_deepmd(tmp_path / "m.pt").trained_elements == ["H", "O", "Cu"]


def test_a_pickle_is_never_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"model": Payload()}, tmp_path / "bad.pt")
    for reader in (import_deepmd, minidp.load):
        with pytest.raises(minidp.InputError, match=r"bad\.pt"):
            reader(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


def test_export_names_what_deepmd_lacks(tmp_path):
    features = "pair_embedding.*angle_basis.*direction.*repulsion.*radial_basis"
    with pytest.raises(minidp.InputError, match=features):
        minidp.export_deepmd(random_potential(), tmp_path / "m.pt")
    assert not list(tmp_path.iterdir())


def exported(path, **changes):
    """A potential, and the state of its checkpoint."""
    potential = random_potential(**DEEPMD_STYLE | changes)
    minidp.export_deepmd(potential, path)
    return potential, torch.load(path, weights_only=True)["model"]


class Part(torch.nn.Module):
    pass


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_frozen_model(tmp_path):
    """test_live.py has one that DeePMD-kit froze."""
    potential, state = exported(tmp_path / "m.pt")
    root = Part()
    root.model_def_script = json.dumps(state.pop("_extra_state")["model_params"])
    for name, tensor in state.items():
        part, (*parents, last) = root, name.split(".")[2:]
        for parent in parents:
            if not hasattr(part, parent):
                part.add_module(parent, Part())
            part = getattr(part, parent)
        part.register_buffer(last, tensor.T.contiguous().T if tensor.dim() == 2 else tensor)
    torch.jit.script(root).save(tmp_path / "m.pth")
    assert_same(import_deepmd(tmp_path / "m.pth").predict(crystal()), potential.predict(crystal()))

    with zipfile.ZipFile(tmp_path / "bad.pth", "w") as archive:
        archive.writestr("m/constants.pkl", b"")
        archive.writestr("m/data.pkl", f"cbuiltins\nopen\n(V{tmp_path / 'ran'}\nVw\ntR.")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "m.pth").read_bytes()[:-500])
    for name in ("bad.pth", "cut.pth"):
        with pytest.raises(minidp.InputError, match=f"{name}: not a checkpoint"):
            import_deepmd(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_the_head_aliased_default(tmp_path):
    _, state = exported(tmp_path / "m.pt")
    params = state.pop("_extra_state")["model_params"]
    state = {name.replace("Default", head): t for name, t in state.items() for head in "ab"}
    heads = {"a": params, "b": params | {"model_branch_alias": ["Default"]}}
    torch.save(state | {"_extra_state": {"model_params": {"model_dict": heads}}}, tmp_path / "m.pt")
    assert import_deepmd(tmp_path / "m.pt").origin["head"] == "b"
    assert import_deepmd(tmp_path / "m.pt", head="a").origin["head"] == "a"


def test_charge_and_spin_as_the_frame_parameters_of_3_1_3(tmp_path):
    both, state = exported(tmp_path / "m.pt", **CONDITIONED | {"default_frame_parameters": [0, 1]})
    del state["_extra_state"]["model_params"]["descriptor"]["default_chg_spin"]
    state["model.Default.atomic_model.fitting_net.default_fparam_tensor"] = torch.tensor([0, 1])
    torch.save(state, tmp_path / "old.pt")
    import_deepmd(tmp_path / "old.pt").save(tmp_path / "old")

    def ion(**info):
        atoms = methanol()
        atoms.info = info
        return atoms

    old, expected = (
        minidp.load(tmp_path / "old"),
        both.predict(ion(charge=-1, spin=2, fparam=[-1, 2])),
    )
    assert_same(old.predict(ion(charge=-1, spin=2)), expected)
    assert_same(old.predict(ion(fparam=[-1, 2])), expected)
    assert_same(old.predict(ion()), both.predict(ion()))
    with pytest.raises(minidp.InputError, match="are the same thing"):
        old.predict(ion(charge=1, fparam=[0, 1]))
    # A later release keeps the two apart.
    later = import_deepmd(tmp_path / "m.pt").predict(ion(charge=-1, spin=2))
    assert abs(later.energy - expected.energy) > 1e-3

    config = small_run(tmp_path, [labelled(ion(charge=q, spin=2)) for q in (1, -1)], steps=0)
    config["training"] |= {"init_from": tmp_path / "old", "refit": False}
    assert_same(minidp.train(config | {"model": {}}).predict(ion(charge=-1, spin=2)), expected)
    with pytest.warns(UserWarning, match="both fparam and charge_spin"):
        minidp.export_deepmd(old, tmp_path / "again.pt")
    assert_same(import_deepmd(tmp_path / "again.pt").predict(ion(charge=-1, spin=2)), expected)
