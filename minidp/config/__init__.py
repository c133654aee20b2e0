"""The config: its schema, and how it is read from YAML."""

from minidp.config.data import DataConfig, Reading, Source
from minidp.config.loading import load_config, validate
from minidp.config.model import Architecture, ModelConfig
from minidp.config.schema import Config, OpsConfig, TrainingConfig

__all__ = [
    "Architecture",
    "Config",
    "DataConfig",
    "ModelConfig",
    "OpsConfig",
    "Reading",
    "Source",
    "TrainingConfig",
    "load_config",
    "validate",
]
