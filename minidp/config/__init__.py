"""The config: its schema, and how it is read from YAML."""

from minidp.config.data import DataConfig, Reading, Source
from minidp.config.loading import load_config, validate, validate_architecture
from minidp.config.model import Architecture, ModelConfig
from minidp.config.schema import Config, OpsConfig
from minidp.config.training import TrainingConfig
