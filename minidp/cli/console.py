"""What a command shows of the log: plain lines everywhere, and a progress bar on a terminal."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minidp.core.log import logger, show


class _Console(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.bar: Any = None
        self._drawn = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if (share := getattr(record, "share", None)) is None:
            show(record.getMessage())
        elif time.monotonic() - self._drawn > 0.25:
            self.bar, self._drawn = self.bar or _started_bar(), time.monotonic()
            (task,) = self.bar.task_ids
            self.bar.update(task, completed=share, description=record.getMessage(), refresh=True)


def _started_bar() -> Any:
    from rich import console, progress  # late, so that only training waits for it

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
        console=console.Console(stderr=True),
        auto_refresh=False,  # its thread would compete with the kernels
        transient=True,
    )
    bar.add_task("", total=1.0)
    bar.start()
    return bar


@contextmanager
def showing_the_log() -> Iterator[None]:
    console, level, propagate = _Console(), logger.level, logger.propagate
    logger.setLevel(logging.DEBUG if sys.stderr.isatty() else logging.INFO)
    logger.propagate = False
    logger.addHandler(console)
    try:
        yield
    finally:
        if console.bar:
            console.bar.stop()
        logger.removeHandler(console)
        logger.setLevel(level)
        logger.propagate = propagate
