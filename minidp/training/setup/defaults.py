"""The training settings that follow from the data, where the config leaves them open."""

import math
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from minidp.config import ModelConfig, TrainingConfig
from minidp.core.targets import TARGETS
from minidp.data import Frames, Sampler
from minidp.data.composition import fit_composition
from minidp.training.schedule import MINUTES
from minidp.training.setup.statistics import sampled_frames

ATOMS_PER_ELEMENT = 3
DECAY_EPOCHS, MOST_DECAY, LIGHT_DECAY = 5, 0.1, 1e-3
LEAST_DECAY_STEPS = 40
SHORT_WAY = 0.5  # Å
REPLAY, TUNING_RATE, FEW_WEIGHTS = 0.15, 0.3, 10_000


def _weight_decay(config: TrainingConfig, frames: Frames, scale: float) -> float:
    """Small data is seen so often that its noise is learnt, unless weights fade in a few epochs."""
    if config.optimizer == "adamw" or (config.init_from and not config.replay):
        return LIGHT_DECAY  # the tables, or the parent, would fade
    steps = DECAY_EPOCHS * Sampler(frames, config).count(0)
    if config.init_from:  # towards the parent, or a long run would wander from it
        return 1 / (config.learning_rate * max(2 * steps, LEAST_DECAY_STEPS))
    return scale * min(MOST_DECAY, 1 / (config.learning_rate * steps))


def _nearly_relaxed(frames: Frames) -> bool:
    """Whether the forces are too small to explain how the energies differ."""
    rows, lengths, atoms = [], 0.0, 0
    for frame in (frames[index] for index in sampled_frames(frames)):
        if frame.energy is not None and frame.forces is not None:
            rows.append((frame.structure.numbers.astype(np.uint8), frame.energy))
            lengths += np.linalg.norm(frame.forces, axis=1).sum()
            atoms += len(frame)
    fitted = fit_composition(rows, len(chemical_symbols))
    gaps = [abs(energy - fitted[numbers].sum()) / len(numbers) for numbers, energy in rows]
    return bool(rows) and bool(np.mean(gaps) > SHORT_WAY * lengths / atoms)


def complete_settings(
    config: TrainingConfig, frames: Frames, model: ModelConfig, weight_count: int = 1
) -> TrainingConfig:
    """Checkpoints store the result, so that a later release's defaults cannot alter the run."""
    found: dict[str, Any] = {}
    if config.steps is None and not (config.epochs or config.minutes):
        found["minutes"] = MINUTES
    if config.init_from and config.replay is None:
        found["replay"] = REPLAY
    if config.init_from and "learning_rate" not in config.model_fields_set:
        found["learning_rate"] = float(f"{TUNING_RATE / max(weight_count, FEW_WEIGHTS) ** 0.5:.2g}")
    for label, weight in config.loss_weights().items():
        if config.given_weight(label) is None and frames.has(label):
            found[f"{label}_weight"] = weight
    if not (config.batch_size or config.batch_atoms or config.batch_min_atoms):
        found["batch_atoms"] = max(model.batch_atoms, ATOMS_PER_ELEMENT * len(frames.elements))
    if config.weight_decay is None:
        batched = config.model_copy(update=found)
        scale = model.decay_scales["H" in frames.elements]
        found["weight_decay"] = _weight_decay(batched, frames, scale)
    # On such forces alone the network would learn to be constant, and not recover.
    if config.start_weights is None and _nearly_relaxed(max(frames.by_head.values(), key=len)):
        weights = config.loss_weights()
        if "energy_weight" not in config.model_fields_set:
            weights["energy"] *= model.relaxed_energy_scale
            found["energy_weight"] = weights["energy"]
        found["start_weights"] = tuple(weights.get(n, 0.0) for n in TARGETS if not TARGETS[n].extra)
        pairs = math.comb(len(frames.elements), 2)  # with fewer frames, most are seen once or never
        if config.embedding_noise is None and not config.init_from and len(frames) < pairs:
            found["embedding_noise"] = model.relaxed_noise
    return config.model_copy(update=found)
