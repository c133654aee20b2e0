"""What a model file records of the run that made it."""

from importlib.metadata import version
from typing import Any

from minidp.config import Config
from minidp.training.schedule import Position

_CURVE_ROWS = 100


def describe_run(config: Config, frames: int, at: Position) -> dict[str, Any]:
    return {
        "made_by": f"minidp {version('minidp')}",
        "data": config.data.model_dump(mode="json", exclude_defaults=True),
        "frames": frames,
        "training": config.training.model_dump(mode="json", exclude_defaults=True),
        "step": at.step,
        "curve": at.curve[:: -1 - len(at.curve) // _CURVE_ROWS][::-1],
    }
