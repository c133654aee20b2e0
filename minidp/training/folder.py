"""A run's output folder: its files, its lock, and replacing an earlier run."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from minidp.config import Architecture, Config
from minidp.core.errors import InputError
from minidp.core.files import EXAMPLES_FILE, remove_partial_files, write_atomically, writing
from minidp.core.locks import locked

REPLACEMENT = "overwrite-in-progress"
_CONFIG_HEADING = b"# Written by minidp train, with every default filled in.\n"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "model.safetensors"
        self.last = path / "last.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.config = path / "config.yaml"
        self.curve = path / "learning_curve.csv"
        self.log = path / "train.log"
        self.report = path / "report.html"
        self.examples = path / EXAMPLES_FILE
        self._weights = self.checkpoint, self.best, self.last
        self._records = self.curve, self.log, self.report, self.examples
        self._results = self._weights + self._records

    @property
    def replacement(self) -> "RunFolder":
        """Where a run that overwrites this one works, so that this one lasts until it is done."""
        return RunFolder(self.path / REPLACEMENT)

    def resumable(self) -> "RunFolder":
        """Where --resume goes on: a stopped replacement comes first."""
        return self.replacement if self.replacement.checkpoint.exists() else self

    def holds_weights(self) -> bool:
        return any(file.exists() for file in self._weights)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. Nothing that this makes is left behind."""
        if self.path.resolve().name == REPLACEMENT:
            raise InputError(f"{self.path} belongs to the run above it. Give that one as `output`.")
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        with ExitStack() as stack:
            stack.callback(_remove_if_empty, *made)
            with writing(self.path, "Check `output`."):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(locked(self.path / ".lock"))
                except TimeoutError as error:
                    cure = "Wait for it, stop it, or choose another folder with output=PATH."
                    raise InputError(f"{self.path} is in use by another run. {cure}") from error
            for folder in (self, self.replacement):
                for file in (*folder._results, folder.config):
                    remove_partial_files(file)
            yield

    def require_unused(self, own_config: bool) -> None:
        """What a run left before its first checkpoint is of no worth, and does not count."""
        files = [*self._weights, self.replacement.checkpoint]
        ours = self.config.is_file() and self.config.read_bytes().startswith(_CONFIG_HEADING)
        if not ours:
            files += [self.curve, self.report] + ([] if own_config else [self.config])
        if not (found := [str(file.relative_to(self.path)) for file in files if file.exists()]):
            return
        state, cure = "a run", "Continue it with --resume, replace it with --overwrite,"
        if not self.resumable().checkpoint.exists():
            state, cure = "files, but no checkpoint to resume", "Replace them with --overwrite,"
        raise InputError(
            f"{self.path} already holds {state} ({', '.join(found)}). {cure} "
            "or choose another folder with output=PATH."
        )

    def clear(self) -> None:
        for file in self._results:
            if file.is_file():
                file.unlink()

    def remove(self) -> None:
        if self.path.is_dir():
            self.clear()
            self.config.unlink(missing_ok=True)
            _remove_if_empty(self.path)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Make way for a new run here. This one comes back if the new one leaves nothing."""
        aside = RunFolder(self.path.with_suffix(".earlier"))
        if self.path.is_dir():
            aside.remove()
            self.path.rename(aside.path)
        try:
            yield
        finally:
            if aside.path.is_dir() and not self.path.exists():
                aside.path.rename(self.path)
            aside.remove()

    def adopt_replacement(self) -> None:
        """Copied, not moved: if this is cut short, `--resume` still finds the whole run there."""
        for file in (self.best, self.last, self.checkpoint, *self._records):
            if (new := self.replacement.path / file.name).is_file():
                write_atomically(file, new.read_bytes())
            else:
                file.unlink(missing_ok=True)
        if self.replacement.config.is_file():
            write_atomically(self.config, self.replacement.config.read_bytes())
        self.replacement.remove()

    def write_config(self, config: Config, model: Architecture) -> None:
        """It repeats the run."""
        settings = config.plain() | {"model": model.plain(exclude={"heads"})}
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        write_atomically(self.config, _CONFIG_HEADING + text.encode())

    def write_curve(self, rows: Sequence[Mapping[str, float | None]]) -> None:
        text = io.StringIO()
        columns = dict.fromkeys(key for row in reversed(rows) for key in row)
        writer = csv.DictWriter(text, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.curve, text.getvalue().encode())


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
