"""Everything that a run needs to go on exactly where it stopped."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.config import Architecture, Config, validate
from minidp.data import Frame
from minidp.errors import InputError
from minidp.potential import Potential, assemble
from minidp.storage import read_file, write_file
from minidp.training.optimizer import Optimizer
from minidp.training.schedule import Position

# The training keys that may change when a run is resumed. So may `ops` and the data's paths.
_FREE = {"steps", "epochs", "minutes", "device", "validations", "checkpoint_minutes", "report"}


def fingerprint(*sets: Iterable[Frame]) -> str:
    """Of the frames' content, wherever the files now lie."""
    digest = hashlib.sha256()
    for frames in sets:
        for frame in frames:
            s = frame.structure
            # Rounded to float32, since a virial's conversion may differ in the last bit elsewhere.
            stress = None if frame.stress is None else frame.stress.astype(np.float32)
            for part in (s.numbers, s.positions, s.cell, s.pbc, frame.energy, frame.forces, stress):
                digest.update(np.asarray([] if part is None else part, "<f8").tobytes())
            for extra in (frame.weight, *(s.inputs[key] for key in sorted(s.inputs))):
                digest.update(np.asarray(extra, "<f8").tobytes())
        digest.update(b"end")
    return digest.hexdigest()


def identity(config: Config, data: str, at: Position) -> str:
    """What the ranks of one run must agree on."""
    settings = config.model.model_dump_json() + config.training.model_dump_json(exclude={"device"})
    return hashlib.sha256(f"{settings} {data} {at.step}".encode()).hexdigest()


def save_checkpoint(
    path: Path, config: Config, data: str, potential: Potential, optimizer: Optimizer, at: Position
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in potential.tensors().items()}
    header = {
        "model": potential.architecture.model_dump(),
        "config": config.model_dump(mode="json"),
        "data": data,
        "position": asdict(at),
    }
    write_file(path, "checkpoint", tensors | optimizer.state(), header)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: dict[str, Tensor]
    header: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        if not path.exists():
            raise InputError(f"{path}: no checkpoint to resume. Check `output`, or drop --resume.")
        return cls(path, *read_file(path, "checkpoint"))

    def restore(
        self, config: Config, data: str, device: torch.device
    ) -> tuple[Potential, Optimizer, Position]:
        try:
            model = validate(Architecture, self.header["model"], str(self.path))
            self._check_same_run(config, model, data)
            weights = {k[6:]: v for k, v in self.tensors.items() if k.startswith("model/")}
            potential = assemble(model, weights, self.path, None, config.ops, device)
            optimizer = Optimizer(potential.network, config.training)
            optimizer.restore(self.tensors)
            return potential, optimizer, Position(**self.header["position"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(
                f"{self.path}: damaged ({error!r}). Continue from last.safetensors with "
                "training.init_from."
            ) from error

    def _check_same_run(self, config: Config, model: Architecture, data: str) -> None:
        cure = "Restore it to resume, or start a new run from this one with training.init_from."
        if self.header["data"] != data:
            raise InputError(f"{self.path}: the data has changed since this checkpoint. {cure}")
        saved = self.header["config"]
        before = saved | {"model": model.model_dump(mode="json")}
        now = {
            # Keys left to their defaults keep the run's values.
            "model": config.model.model_dump(mode="json", exclude_unset=True, exclude_none=True),
            "training": config.training.model_dump(mode="json", exclude=_FREE),
            "data": config.data.model_dump(include={"element_energies"}),
        }
        for section, keys in now.items():
            for key, value in keys.items():
                old = before[section].get(key, value)
                # Fine-tuning puts the parent's elements first, whatever the config's order.
                if old != value and not (key == "elements" and set(old) == set(value)):
                    raise InputError(
                        f"{self.path}: {section}.{key} was {old} and is now {value}. {cure}"
                    )
