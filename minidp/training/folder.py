"""A run's output folder."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from minidp.config import Architecture, Config
from minidp.errors import InputError
from minidp.files import write_atomically


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()
        self.best = self.path / "model.safetensors"
        self.last = self.path / "last.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.config = self.path / "config.yaml"
        self.curve = self.path / "learning_curve.csv"
        self.log = self.path / "train.log"
        self.report = self.path / "report.html"
        self._results = self.checkpoint, self.best, self.last, self.curve, self.log, self.report

    def require_unused(self, own_config: bool) -> None:
        files = self._results if own_config else (*self._results, self.config)
        if found := [file.name for file in files if file.exists()]:
            raise InputError(
                f"{self.path} already holds a run ({', '.join(found)}). Continue it with --resume, "
                "replace it with --overwrite, or choose another folder with output=PATH."
            )

    def clear(self) -> None:
        for file in self._results:
            if file.is_file():
                file.unlink()

    def write_config(self, config: Config, model: Architecture) -> None:
        """With every default filled in, so that it repeats the run."""
        settings = config.model_dump(mode="json") | {"model": model.model_dump(mode="json")}
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        write_atomically(self.config, text.encode())

    def write_curve(self, rows: Sequence[Mapping[str, float | None]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[-1]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.curve, text.getvalue().encode())
