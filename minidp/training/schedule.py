"""Where a run stands, and the learning rate and the loss weights there."""

from dataclasses import dataclass, field
from typing import Any

from minidp.config import TrainingConfig
from minidp.core.targets import TARGETS

MINUTES = 5.0
START_SHARE = 0.01
TUNING_EPOCHS, TUNING_STEPS = 100, 1000


@dataclass
class Position:
    """What a checkpoint keeps beside the tensors."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # within the epoch
    seconds: float = 0.0
    loss_sum: float = 0.0  # of the steps since the last validation
    loss_count: int = 0
    best_loss: float | None = None
    start: dict[str, Any] | None = None  # a parent's validation errors
    curve: list[dict[str, float | None]] = field(default_factory=list)


def share_done(
    config: TrainingConfig, position: Position, epoch_batches: int, ahead: float = 0
) -> float:
    """From 0 to 1, `ahead` steps from now."""
    if config.steps is not None:
        return min(1.0, (position.step + ahead) / config.steps) if config.steps else 1.0
    epochs = position.epoch + (position.batch + ahead) / epoch_batches
    if config.epochs:
        return min(1.0, epochs / config.epochs)
    share = position.seconds / (60 * (config.minutes or MINUTES))
    if config.init_from and config.replay:  # more passes over a few frames only overfit them
        share = max(share, min(epochs / TUNING_EPOCHS, (position.step + ahead) / TUNING_STEPS))
    return min(1.0, share)


def counted_start(config: TrainingConfig, seconds: float) -> float:
    """How much of the start-up comes off a time budget: large data must not use it all."""
    timed = config.steps is None and not config.epochs
    return min(seconds, START_SHARE * 60 * (config.minutes or MINUTES)) if timed else seconds


def _exponential(config: TrainingConfig, share: float) -> float:
    total, peak, final = config.steps or 1, config.learning_rate, config.final_learning_rate
    step, warm = int(share * total), round(config.warmup * total)
    if step < warm:
        return peak * step / warm
    factor = config.decay_factor or (final / peak) ** (config.decay_steps / max(total - warm, 1))
    return max(final, peak * factor ** ((step - warm) // config.decay_steps))


def learning_rate(config: TrainingConfig, share: float) -> float:
    if config.schedule == "exponential":
        return _exponential(config, share)
    if share < config.warmup:
        return config.learning_rate * share / config.warmup
    fall = config.learning_rate - config.final_learning_rate
    return config.final_learning_rate + fall * (1 - share) / (1 - config.warmup)


def loss_weights(config: TrainingConfig, share: float) -> dict[str, float]:
    """The labels that count, with their weights when this share of the run is done."""
    weights = config.loss_weights()
    if config.start_weights:
        early = learning_rate(config, share) / config.learning_rate
        start = weights | dict(zip(TARGETS, config.start_weights, strict=False))
        return {name: weight + (start[name] - weight) * early for name, weight in weights.items()}
    # While the steps are large, the energy error is mostly a wandering offset, and its gradient
    # is noise that slows the learning of forces.
    if "energy" in weights and "forces" in weights:
        weights["energy"] *= share**2
    return weights
