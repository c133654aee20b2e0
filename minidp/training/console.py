"""What a run shows: plain lines everywhere, and a progress bar on a terminal."""

import logging
import sys
import time
from pathlib import Path
from types import TracebackType

from rich.console import Console as Terminal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

log = logging.getLogger("minidp")


class Console(logging.Handler):
    """While entered, shows the package's log. Lines wait in memory until there is a log file."""

    def __init__(self, shown: bool = True) -> None:
        super().__init__(logging.INFO if shown else logging.WARNING)
        self._file: Path | None = None
        self._waiting: list[str] = []
        self._bar: Progress | None = None
        self._drawn = 0.0

    def __enter__(self) -> "Console":
        self._saved = log.level, log.propagate
        log.setLevel(logging.INFO)
        log.propagate = False
        log.addHandler(self)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar:
            self._bar.stop()
        if isinstance(error, Exception):
            self._write(f"error: {error}")
        log.removeHandler(self)
        log.setLevel(self._saved[0])
        log.propagate = self._saved[1]

    def emit(self, record: logging.LogRecord) -> None:
        self._write(record.getMessage())
        try:
            print(record.getMessage(), file=sys.stderr, flush=True)
        except OSError:  # a closed pipe or terminal is no reason to lose the run
            return

    def _write(self, line: str) -> None:
        self._waiting.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {line}\n")
        if self._file:
            try:
                with open(self._file, "a", encoding="utf-8", errors="replace") as file:
                    file.writelines(self._waiting)
                self._waiting.clear()
            except OSError:  # kept for the next try; a full disk is reported by the next save
                return

    def start(self, file: Path) -> None:
        self._file = file
        if sys.stderr.isatty():
            columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
            self._bar = Progress(
                *columns,
                TextColumn("{task.description}"),
                console=Terminal(stderr=True),
                auto_refresh=False,  # its thread would compete with the kernels
                transient=True,
            )
            self._task = self._bar.add_task("", total=1.0)
            self._bar.start()

    def progress(self, share: float, step: int, loss: float) -> None:
        if self._bar and time.monotonic() - self._drawn > 0.25:
            self._drawn = time.monotonic()
            text = f"step {step}  loss {loss:.4g}"
            self._bar.update(self._task, completed=share, description=text, refresh=True)
