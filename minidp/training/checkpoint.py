"""Everything that a run needs to go on exactly where it stopped."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.config import Config, DataConfig, TrainingConfig, validate
from minidp.config.section import Section
from minidp.config.training import LENGTH_KEYS
from minidp.core import log
from minidp.core.errors import InputError
from minidp.core.storage import Stored, damaged, read_file, write_file
from minidp.core.targets import TARGETS
from minidp.data import Frame, Frames
from minidp.potential import Potential, assemble
from minidp.potential.file import restored, unpack
from minidp.training.loop import Trainer
from minidp.training.optimizer import Optimizer
from minidp.training.schedule import Position
from minidp.training.setup.statistics import States

# The training keys that may change when a run is resumed. So may `ops` and the data's paths.
_FREE = {*LENGTH_KEYS, "device", "validations", "checkpoint_minutes", "report"}
_FIXED_DATA_KEYS = {"valid_fraction", "element_energies"}
_CURE = (
    "Restore it to resume. Or start a new run, with --overwrite or output=PATH in the place of "
    "--resume; training.init_from gives it this run's model to start from."
)


def fingerprint(*sets: Iterable[Frame]) -> str:
    """Of the frames' content, wherever the files now lie."""
    digest = hashlib.sha256()
    for frames in sets:
        for frame in frames:
            s = frame.structure
            parts: list[Any] = [s.numbers, s.positions, s.cell, s.pbc]
            for name, label in frame.labels.items():
                # A virial's conversion may differ in the last bit on another machine.
                parts.append(label.astype(np.float32) if TARGETS[name].rank == 2 else label)
            parts += [frame.weight, *(s.inputs[key] for key in sorted(s.inputs))]
            parts += frame.label_weights.values()
            digest.update((frame.head or "").encode())
            for part in parts:
                digest.update(np.asarray(part, "<f8").tobytes())
        digest.update(b"end")
    return digest.hexdigest()


def identity(config: Config, data: str, position: Position) -> str:
    """What the ranks of one run must agree on."""
    settings = [config.model.plain(), config.training.plain(exclude={"device"})]
    return hashlib.sha256(json.dumps([settings, data, position.step]).encode()).hexdigest()


def save_checkpoint(path: Path, trainer: Trainer) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in trainer.potential.tensors().items()}
    header = trainer.potential.header() | {"config": trainer.config.plain()}
    header |= {"data": trainer.fingerprint, "position": asdict(trainer.position)}
    if parent := trainer.parent:  # its file may go
        tensors |= {f"parent/{name}": tensor for name, tensor in parent.stored_tensors().items()}
        header["parent"] = parent.header() | {"origin": parent.origin}
    write_file(path, "checkpoint", tensors | trainer.optimizer.state(), header)


def _migrate(header: dict[str, Any], version: int) -> None:
    """Write down what an older release took for granted. Never change what a step does."""
    config = header["config"]
    if version < 2:
        if all(config["training"][key] is None for key in LENGTH_KEYS):
            config["training"]["minutes"] = 5.0
        config["model"]["preset"] = None
    if version < 3:
        config["training"]["dipole_weight"] = 0.0
    if version < 4:
        header["position"].pop("least_sample", None)
        # The digest depends on the split, and left out dipoles that the run did not learn.
        same_split = config["data"].pop("valid_every_group", False)
        header["other_digest"] = not same_split or config["training"]["dipole_weight"] == 0


def _given(section: Section) -> dict[str, Any]:
    """What the user has set. A null that is the default asks for nothing."""
    fields, values = type(section).model_fields, section.plain(exclude_unset=True)
    return {k: v for k, v in values.items() if v is not None or fields[k].default is not None}


class Checkpoint:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no checkpoint to resume. Each node needs a copy of it.")
        self.path, self.stored = path, read_file(path, "checkpoint")
        header, version, self.weights = (
            self.stored.header,
            self.stored.version,
            self._part("model/"),
        )
        self.model, self.trained = unpack(Stored(self.weights, header, version), path, "checkpoint")
        try:
            _migrate(header, version)
            self.settings = {k: dict(header["config"][k]) for k in ("data", "model", "training")}
            self.position = Position(**header["position"])
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(path, "checkpoint", repr(error)) from error

    def _part(self, prefix: str) -> dict[str, Tensor]:
        tensors = self.stored.tensors.items()
        return {name.removeprefix(prefix): x for name, x in tensors if name.startswith(prefix)}

    def parent(self, config: Config, device: torch.device) -> Potential | None:
        if not (header := self.stored.header.get("parent")):
            return None
        stored = Stored(self._part("parent/"), header, self.stored.version)
        return restored(stored, self.path, ops=config.ops, device=device)

    def resumed(self, config: Config) -> Config:
        """The run's own settings, with what `config` may change. Today's defaults play no part."""
        training, data = _given(config.training), config.data.plain(exclude_unset=True)
        # The same preset's name stands for the run's sizes, even if it has been retuned since.
        model, preset = config.model.given(), self.settings["model"].get("preset")
        if config.model.preset == preset:
            model = {k: v for k, v in model.items() if k in config.model.model_fields_set}
        elif preset and "preset" in config.model.model_fields_set and not config.training.init_from:
            self._require_same("model", {"preset": config.model.preset}, {"preset": preset})
        if model.get("elements") == self.settings["model"].get("elements"):  # those to keep
            model.pop("elements", None)
        self._require_same("model", model, self.model.plain())
        fixed = {key: value for key, value in training.items() if key not in _FREE}
        self._require_same("training", fixed, self.settings["training"])
        fixed = {key: value for key, value in data.items() if key in _FIXED_DATA_KEYS}
        self._require_same("data", fixed, self.settings["data"])

        if lengths := {key: training[key] for key in LENGTH_KEYS if key in training}:
            self._require_not_shorter(*lengths.popitem())
            training = dict.fromkeys(LENGTH_KEYS) | training
        training = self.settings["training"] | training | {"device": config.training.device}
        sections = {
            "training": validate(TrainingConfig, training, str(self.path)),
            "data": validate(DataConfig, self.settings["data"] | data, str(self.path)),
            "model": config.model.model_copy(update={"preset": preset or config.model.preset}),
        }
        return config.model_copy(update=sections)

    def _require_same(self, section: str, given: dict[str, Any], before: dict[str, Any]) -> None:
        for key, value in given.items():
            old = before.get(key)
            # Fine-tuning puts the parent's elements first, whatever the config's order.
            if old != value and not (key == "elements" and set(old or ()) == set(value)):
                raise InputError(
                    f"{self.path}: {section}.{key} was {old} and is now {value}. {_CURE}"
                )

    def _require_not_shorter(self, key: str, length: float) -> None:
        position = self.position
        done = {
            "steps": position.step,
            "epochs": position.epoch + (position.batch > 0),
            "minutes": position.seconds / 60,
        }[key]
        # A timed run ends a little after its time.
        if length < done and length != self.settings["training"][key]:
            raise InputError(
                f"{self.path}: training.{key} is {length}, but the run has already reached "
                f"{round(done, 2)}. Ask for at least that, or start again with --overwrite "
                "in the place of --resume."
            )

    def learn_states(self, train: Frames, valid: Frames) -> None:
        """Before format 4, fewer keys gave a frame's state, and only a model that read states
        recorded them."""
        if self.stored.version >= 4:
            return
        if any(frame.structure.inputs or frame.label_weights for frame in chain(train, valid)):
            self.stored.header["other_digest"] = True
        if not (self.model.charge_spin or (states := States(train, self.model)).differing):
            self.model = self.model.model_copy(update=states.known(self.model, reading=False))

    def restore(
        self, config: Config, data: str, device: torch.device
    ) -> tuple[Potential, Optimizer]:
        if self.stored.header.get("data") != data:
            if not self.stored.header.get("other_digest"):
                raise InputError(
                    f"{self.path}: the data has changed since this checkpoint. {_CURE}"
                )
            log.info("An older release split or read these frames otherwise. A new epoch starts.")
            self.position.batch, self.position.best_loss = 0, None
        parts = self.model, self.weights, self.trained
        potential = assemble(*parts, self.path, ops=config.ops, device=device)
        optimizer = Optimizer(potential.network, config.training, potential.ops.native)
        try:
            optimizer.restore(self.stored.tensors)
        except (KeyError, RuntimeError) as error:
            raise damaged(self.path, "checkpoint", repr(error)) from error
        return potential, optimizer
