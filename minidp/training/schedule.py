"""Where a run stands, and the learning rate and the weight decay that it follows."""

from dataclasses import dataclass, field

from minidp.config import TrainingConfig

MINUTES = 5.0
START_SHARE = 0.01
DECAY_EPOCHS, MOST_DECAY, LIGHT_DECAY = 5, 0.1, 1e-3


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


def counted_start(config: TrainingConfig, seconds: float) -> float:
    """How much of the start-up comes off a time budget: large data must not use it all."""
    timed = config.steps is None and not config.epochs
    return min(seconds, START_SHARE * 60 * (config.minutes or MINUTES)) if timed else seconds


def with_weight_decay(config: TrainingConfig, epoch_batches: int) -> TrainingConfig:
    """Small data is seen so often that its noise is learnt, unless weights fade in a few epochs."""
    if config.weight_decay is not None:
        return config
    decay = min(MOST_DECAY, 1 / (config.learning_rate * DECAY_EPOCHS * epoch_batches))
    if config.init_from or config.optimizer == "adamw":  # the parent, or the tables, would fade
        decay = LIGHT_DECAY
    return config.model_copy(update={"weight_decay": decay})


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
