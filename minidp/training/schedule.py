"""Where a run stands, and the learning rate there."""

from dataclasses import dataclass, field

from minidp.config import TrainingConfig

MINUTES = 5.0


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
    curve: list[dict[str, float | None]] = field(default_factory=list)


def share_done(config: TrainingConfig, at: Position, epoch_batches: int, ahead: float = 0) -> float:
    """From 0 to 1, `ahead` steps from now."""
    if config.steps is not None:
        return min(1.0, (at.step + ahead) / config.steps) if config.steps else 1.0
    if config.epochs:
        return min(1.0, (at.epoch + (at.batch + ahead) / epoch_batches) / config.epochs)
    return min(1.0, at.seconds / (60 * (config.minutes or MINUTES)))


def learning_rate(config: TrainingConfig, share: float) -> float:
    if share < config.warmup:
        return config.learning_rate * share / config.warmup
    return config.learning_rate * (1 - share) / (1 - config.warmup)
