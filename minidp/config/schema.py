"""A whole training config. The text under each key, in every section, goes into docs/config.md."""

from typing import Any

from pydantic import Field, SerializeAsAny, field_validator

from minidp.config.data import DataConfig
from minidp.config.model import ModelConfig, family_for
from minidp.config.ops import OpsConfig
from minidp.config.section import Path, Section
from minidp.config.training import TrainingConfig


class Config(Section):
    """A whole training config. Only `data.train` is required."""

    data: DataConfig
    model: SerializeAsAny[ModelConfig] = Field(default=None, validate_default=True)
    ops: OpsConfig = OpsConfig()
    training: TrainingConfig = TrainingConfig()
    output: Path = "runs/model"
    """The folder for the models, the log, the report and the checkpoint."""

    @field_validator("model", mode="before")
    @classmethod
    def _by_family(cls, given: Any) -> Any:
        if not isinstance(given, dict | None):
            return given
        return family_for(given).config.model_validate(given)
