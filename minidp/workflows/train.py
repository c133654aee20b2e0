"""`minidp.train`."""

import os
from collections.abc import Iterable
from pathlib import Path

import minidp
from minidp.config import Config, validate
from minidp.config.loading import ConfigLike, apply_overrides, read_settings
from minidp.interfaces.deepmd.input import is_deepmd_input, translate_input


def train(
    config: ConfigLike,
    overrides: Iterable[str] = (),
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> "minidp.Potential":
    """Train, and return the model with the lowest validation loss.

    `config` is a YAML file, a DeePMD-kit input, a mapping or a `Config`; `overrides` are like
    "training.steps=100".
    """
    (settings, name), notes = read_settings(config), list[str]()
    if is_deepmd_input(settings):
        settings, notes = translate_input(settings, name)
    training = apply_overrides(settings, overrides).get("training")
    if resume and isinstance(settings.get("data"), dict):
        settings["data"].pop("valid_every_group", None)  # a format 3 run's own config.yaml has it
    if resume or (isinstance(training, dict) and training.get("init_from")):
        from minidp.training.setup.finetune import with_parent_family  # late: it needs torch

        settings = with_parent_family(settings, resume)
        if resume:  # with no checkpoint yet, a fine-tuning run starts from its parent
            settings = with_parent_family(settings)
    checked = validate(Config, settings, name)
    from minidp.training.run import run  # late, so that a mistake does not wait for torch

    source = Path(config) if isinstance(config, str | os.PathLike) else None
    return run(checked, source, notes, resume, overwrite)
