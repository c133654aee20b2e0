"""What training learns, and what it reports."""

import csv

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read, write

import minidp
from minidp import InputError
from minidp.config import TrainingConfig
from minidp.config.model import family_of
from minidp.data import Dataset, read_data
from minidp.data.dataset import label_rows
from minidp.evaluation.loss import batch_loss
from minidp.native.library import instruction_sets
from minidp.potential import Potential
from minidp.training.muon import orthogonalize
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks
from minidp.training.schedule import learning_rate
from minidp.training.setup.defaults import complete_settings
from tests.helpers import (
    CONDITIONED,
    SHARED,
    alloy,
    assert_same,
    crystal,
    labelled,
    methanol,
    needs_native,
    needs_shared,
    random_potential,
    small_run,
    with_energy,
)


def curve(folder):
    with open(folder / "run/learning_curve.csv") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_it_learns_unseen_frames(tmp_path, family, optimizer):
    config = small_run(
        tmp_path, [labelled(alloy(s)) for s in range(30)], family, steps=300, optimizer=optimizer
    )
    unseen = [labelled(alloy(seed)) for seed in range(100, 110)]
    write(tmp_path / "test.xyz", unseen)
    errors = minidp.test(minidp.train(config), tmp_path / "test.xyz")
    assert errors["forces_rmse"] < 0.2 * np.std([a.get_forces() for a in unseen])
    assert errors["stress_rmse"] < 0.4 * np.std([a.get_stress() for a in unseen])
    assert errors["energy_rmse"] < 0.5 * np.std([a.get_potential_energy() / 4 for a in unseen])


@needs_shared
@needs_native
@pytest.mark.slow
def test_400_steps_on_silicon(tmp_path):
    config = {"data": {"train": SHARED / "data/silicon/train.extxyz"}, "output": tmp_path}
    potential = minidp.train(config, ["training.steps=400", "training.validations=1"])
    assert minidp.test(potential, SHARED / "data/silicon/test.extxyz")["forces_mae"] < 0.2


@needs_shared
@needs_native
@pytest.mark.parametrize("data", ["water/data_0", "acetylacetone/train_300K.xyz"])
def test_real_data_beats_zero_forces(tmp_path, data):
    config = {"data": {"train": SHARED / "data" / data}, "output": tmp_path / "run"}
    potential = minidp.train(config, ["training.steps=40", "training.validations=1"])
    assert float(curve(tmp_path)[-1]["forces_rmse"]) < 0.7 * potential.architecture.energy_scale


def test_metrics_count_only_the_labels_that_exist(tmp_path):
    keeps = [("energy",), ("forces", "stress"), ("energy", "forces"), ()]
    frames = [labelled(crystal(seed) * (1, 1, 1 + seed), keep) for seed, keep in enumerate(keeps)]
    write(tmp_path / "a.xyz", [*frames, labelled(methanol(), ("forces",))])
    frames, potential = read(tmp_path / "a.xyz", ":"), random_potential()
    errors = {"energy": [], "forces": [], "stress": []}
    for atoms, result in zip(frames, potential.predict(frames), strict=True):
        for key, value in getattr(atoms.calc, "results", {}).items():
            errors[key] += [
                *np.ravel(getattr(result, key) - value) / (len(atoms) if key == "energy" else 1)
            ]
    expected = {"frames": 5}
    for key, values in errors.items():
        expected |= {
            f"{key}_mae": np.mean(np.abs(values)),
            f"{key}_rmse": np.mean(np.square(values)) ** 0.5,
        }
    found = minidp.test(potential, tmp_path / "a.xyz")
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-9)


def test_loss_masks_absent_labels_and_survives_zero_error(tmp_path, kernels):
    potential, frames = random_potential({"kernels": kernels}), [crystal(0), crystal(1), methanol()]
    write(tmp_path / "a.xyz", frames)
    frames = read(tmp_path / "a.xyz", ":")
    for atoms, key in zip(frames, ["stress", "energy", "forces"], strict=True):
        atoms.calc = SinglePointCalculator(atoms, **{key: getattr(potential.predict(atoms), key)})
    write(tmp_path / "a.xyz", frames)
    batch = Dataset(read_data([tmp_path]), potential.reach).batch([0, 1, 2], potential)
    output = potential.evaluate(batch.graph, training=True)
    batch.labels["forces"].values[:] = output.forces.detach().numpy()[8:]
    loss = batch_loss(
        output, batch, "length", dict.fromkeys(batch.labels, 1), label_rows(batch.frames)
    )
    assert loss < 1e-3
    assert all(
        g.isfinite().all() for g in torch.autograd.grad(loss, potential.network.parameters())
    )


def test_a_wanted_label_in_no_frame(tmp_path):
    config = small_run(tmp_path, [labelled(alloy(s), ("energy",)) for s in range(4)])
    with pytest.raises(
        InputError, match=r"no frame has a usable forces.*are: energy.*forces_weight: 0"
    ):
        minidp.train(config)
    with pytest.raises(InputError, match="usable stress"):
        minidp.train(config, ["training.forces_weight=0", "training.stress_weight=1"])
    minidp.train(config, ["training.forces_weight=0"])
    assert curve(tmp_path)[-1]["forces_rmse"] == ""


def test_element_energies(tmp_path):
    truth = {"Cu": -3000.0, "Ni": -250.0, "H": -13.0}
    frames = [alloy(seed) for seed in range(9)] + [Atoms("H")]
    config = small_run(
        tmp_path, [with_energy(a, sum(truth[s] for s in a.symbols)) for a in frames], steps=0
    )
    potential = minidp.train(config)
    assert dict(
        zip(potential.elements, potential.element_energies.tolist(), strict=True)
    ) == pytest.approx(truth)

    config = small_run(tmp_path, [with_energy(methanol(s), -600.0) for s in range(3)], steps=0)
    assert minidp.train(config, overwrite=True).element_energies.tolist() == pytest.approx(
        [-100] * 3
    )


def test_contact_distances_lie_below_the_data(tmp_path):
    squeezed = labelled(Atoms("Cu2", [(0, 0, 0), (1.5, 0, 0)]))
    config = small_run(tmp_path, [squeezed, labelled(Atoms("Ni"))], steps=0)
    table = minidp.train(config).network.repulsion.contact_distances
    assert (table / 0.9).flatten().tolist() == pytest.approx([2.48, 2.56, 2.56, 1.5])


def test_lengths_of_a_run(tmp_path):
    config = small_run(tmp_path)
    minidp.train(config, ["training.epochs=3"])
    assert [(row["step"], row["epoch"]) for row in curve(tmp_path)] == [("8", "1"), ("15", "3")]
    minidp.train(config, ["training.minutes=0.01"], overwrite=True)
    assert float(curve(tmp_path)[-1]["seconds"]) >= 0.6
    assert float(curve(tmp_path)[-1]["learning_rate"]) == 0
    settings = TrainingConfig(learning_rate=1, warmup=0.2)
    assert [learning_rate(settings, share) for share in (0.1, 0.2, 0.6)] == pytest.approx(
        [0.5, 1, 0.5]
    )


def test_saved_models_have_no_energy_offset(tmp_path):
    config = small_run(tmp_path, [labelled(alloy(seed)) for seed in range(9)])
    potential = minidp.train(config, ["data.valid_fraction=0", "model.elements=[Cu, Ni, Au]"])
    frames = read(tmp_path / "train.extxyz", ":")
    errors = [potential.predict(atoms).energy - atoms.get_potential_energy() for atoms in frames]
    assert abs(np.median(errors)) < 1e-9 < np.std(errors) and potential.element_energies[2] == 0


def test_settings_that_follow_from_the_data(tmp_path):
    def completed(frames, family="dpa3", **settings):
        write(tmp_path / "a.xyz", frames)
        return complete_settings(
            TrainingConfig(**settings), read_data(tmp_path), family_of(family).config()
        )

    shaken = [labelled(alloy(seed)) for seed in range(40)]
    usual = completed(shaken)
    assert (usual.batch_atoms, usual.weight_decay, usual.start_weights) == (64, 0.1, None)
    assert completed(shaken, batch_size=1, learning_rate=0.5).weight_decay == pytest.approx(0.01)
    assert completed(shaken, init_from="a", replay=0).weight_decay == 0.001
    assert completed(shaken, weight_decay=0).weight_decay == 0

    relaxed = [with_energy(Atoms([z]), z + e) for z in range(1, 41) for e in (0, 1)]
    assert (completed(relaxed).batch_atoms, completed(relaxed).start_weights) == (120, (3, 1, 3))

    assert completed(shaken, "equivariant").weight_decay == 0.1
    assert completed([labelled(methanol())], "equivariant").weight_decay == pytest.approx(0.01)
    assert completed(shaken, "nequip").weight_decay == pytest.approx(0.01)
    assert completed(shaken, "equivariant").energy_weight == 3
    assert completed(relaxed, "equivariant").start_weights == pytest.approx((0.3, 1, 3))
    assert completed(relaxed, "equivariant", energy_weight=3).start_weights == (3, 1, 3)
    assert completed(relaxed, "equivariant").embedding_noise == 0.4
    assert not completed(relaxed).embedding_noise
    assert not completed(relaxed[:8], "equivariant").embedding_noise  # 8 frames for 6 pairs


def test_embedding_noise_changes_training_and_follows_from_the_seed(tmp_path, family):
    def forces(noise):
        config = small_run(tmp_path, family=family, embedding_noise=noise)
        return minidp.train(config, overwrite=True).predict(alloy(1)).forces

    assert np.array_equal(forces(0.3), noisy := forces(0.3))
    assert np.abs(forces(0) - noisy).max() > 1e-4


def test_best_and_last_models(tmp_path):
    # Validation forces with the wrong sign get worse as training goes on.
    frames = [labelled(alloy(seed), ("forces",)) for seed in range(3)]
    for atoms in frames:
        atoms.calc.results["forces"] *= -1
    write(tmp_path / "valid.xyz", frames)
    minidp.train(small_run(tmp_path, steps=40), [f"data.valid={tmp_path}/valid.xyz"])
    best, last = (
        minidp.test(tmp_path / f"run/{name}.safetensors", tmp_path / "valid.xyz")["forces_rmse"]
        for name in ("model", "last")
    )
    assert best < last
    assert [best, last] == pytest.approx([float(row["forces_rmse"]) for row in curve(tmp_path)])


def test_set_up_and_validation_are_a_small_share_of_a_short_fine_tune(tmp_path, monkeypatch):
    frames = [labelled(alloy(3 * seed)) for seed in range(300)] + [labelled(alloy(1), shift=50)]
    random_potential(elements=["Ni", "Cu"]).save(tmp_path / "parent")
    config = small_run(tmp_path, frames, steps=30, batch_size=4, init_from=tmp_path / "parent")
    config["training"]["replay"] = 0
    atoms, evaluate = {True: 0, False: 0}, Potential.evaluate

    def spy(self, graph, training=False, **more):
        atoms[training] += graph.atom_count
        return evaluate(self, graph, training, **more)

    with monkeypatch.context() as patch:
        patch.setattr(Potential, "evaluate", spy)
        patch.setattr(
            "minidp.training.setup.element_energies._CHEAP_WORK", 0
        )  # as for a large model
        tuned = minidp.train(config, ["training.validations=null", "data.valid_fraction=0.05"])
    assert atoms[False] < atoms[True] and 1 < len(curve(tmp_path)) < 10
    # The one frame with nickel was in the sample.
    assert tuned.predict(frames[-1]).energy == pytest.approx(
        frames[-1].get_potential_energy(), abs=5
    )
    minidp.train(config, ["training.validations=null"], overwrite=True)
    assert len(curve(tmp_path)) == 10


def test_the_log_leaves_the_callers_logging_alone(tmp_path, caplog):
    frames = [labelled(alloy(seed)) for seed in range(6)]
    frames[2].calc.results["energy"] = np.nan
    with pytest.warns(UserWarning, match="is NaN"):
        minidp.train(small_run(tmp_path, frames))
    log = (tmp_path / "run/train.log").read_text()
    assert "warning: " in log and "is NaN" in log and "Done" in log and not caplog.text
    with caplog.at_level("INFO", "minidp"):
        minidp.train(small_run(tmp_path), overwrite=True)
    assert "Done" in caplog.text


def test_mixed_sizes_are_batched_by_atoms_in_validation_too(tmp_path, monkeypatch):
    frames = [labelled(alloy(s) * ((5, 5, 5) if s == 9 else (2, 1, 1))) for s in range(70)]
    config, seen, evaluate = small_run(tmp_path, frames), [], Potential.evaluate

    def spy(self, graph, training=False, **more):
        seen.append((training, graph.frame_count, graph.atom_count))
        return evaluate(self, graph, training, **more)

    monkeypatch.setattr(Potential, "evaluate", spy)
    overrides = ["training.batch_atoms=64", "training.epochs=1", "data.valid_fraction=0"]
    overrides += ["training.validations=1", "model.layers=1", "model.repulsion=false"]  # no copies
    minidp.train(config, overrides)
    for mode, budget in [(True, 64), (False, 256)]:
        batches = [(count, atoms) for training, count, atoms in seen if training == mode]
        passes = 1 if mode else 3  # two more, for the energy offset and for novelty
        assert sum(count for count, _ in batches) == 70 * passes and (1, 500) in batches
        assert max(atoms for count, atoms in batches if count > 1) == budget


def test_a_full_neighbour_cache_changes_nothing(tmp_path, monkeypatch):
    cached = minidp.train(small_run(tmp_path))
    monkeypatch.setattr("minidp.data.dataset.CACHE_BYTES", 5000)
    data = Dataset(read_data([tmp_path / "train.extxyz"]), cached.reach)
    list(data.in_order(cached))
    assert 0 < sum(x.nbytes for n in data._cache.values() for x in vars(n).values()) <= 5000
    assert_same(
        minidp.train(small_run(tmp_path), overwrite=True).predict(alloy(1)),
        cached.predict(alloy(1)),
        0,
    )


def test_adamw_clipping_and_averaging_match_torch():
    ours, theirs = random_potential().network, random_potential().network
    settings = TrainingConfig(optimizer="adamw", weight_decay=0, clip_norm=1, average_decay=0.1)
    optimizer = Optimizer(ours, settings)
    reference = torch.optim.Adam(theirs.parameters(), 0.01, betas=(0.9, 0.99))
    average = None
    for step in range(4):
        losses = [sum((w * (step + 1)).sin().sum() for w in n.parameters()) for n in (ours, theirs)]
        loss, _ = optimizer.step(losses[0], 0.01, step, Ranks(torch.device("cpu")))
        assert loss == losses[0]
        reference.zero_grad()
        losses[1].backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        reference.step()
        now, decay = theirs.angle_embedding.detach().clone(), [0, 1 / 11, 0.1, 0.1][step]
        average = decay * average + (1 - decay) * now if step else now
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(optimizer.average["angle_embedding"], average)


def test_orthogonalize_keeps_directions_and_evens_out_sizes():
    generator = torch.Generator().manual_seed(0)
    matrices = [
        1e-3 * torch.randn(shape, generator=generator) for shape in [(40, 8), (8, 30), (20, 5)]
    ]
    for matrix, result in zip(matrices, orthogonalize(matrices), strict=True):
        u, _, v = torch.linalg.svd(matrix, full_matrices=False)
        core = u.T @ result @ v.T
        assert ((core.diag() - 1).abs() < 0.35).all()
        torch.testing.assert_close(core, core.diag().diag(), atol=2e-3, rtol=0)
    assert not orthogonalize([torch.zeros(3, 2)])[0].any()


@pytest.mark.parametrize("instruction_set", instruction_sets())
@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
def test_the_native_update_matches_torchs(family, instruction_set, optimizer, precision, tolerance):
    def updated(native):
        network = random_potential(family=family, precision=precision, **CONDITIONED).network
        settings = TrainingConfig(optimizer=optimizer, weight_decay=0.5, clip_norm=9, replay=0.1)
        own = Optimizer(network, settings, native)
        own.follow(random_potential(family=family, precision=precision, **CONDITIONED).network)
        for step in range(3):
            slopes = torch.randn(len(own.flat), generator=torch.Generator().manual_seed(step))
            slopes[-network.model.embedding_dim :] *= step == 1  # a table's row that is absent
            weights = torch.cat([leaf.flatten() for leaf in own.leaves])
            own.step((weights * slopes * 10.0**-step).sum(), 0.01, step, Ranks(torch.device("cpu")))
        return own.state() | own.weights

    torch.testing.assert_close(updated(instruction_set), updated(None), atol=tolerance, rtol=0)
