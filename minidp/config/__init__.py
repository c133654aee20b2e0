"""The config: its schema, and how it is read from YAML."""

from minidp.config.loading import load_config, validate
from minidp.config.model import Architecture, ModelConfig
from minidp.config.schema import Config, DataConfig, OpsConfig, TrainingConfig

__all__ = [
    "Architecture",
    "Config",
    "DataConfig",
    "ModelConfig",
    "OpsConfig",
    "TrainingConfig",
    "load_config",
    "validate",
]
