"""The `minidp` command: parse, call the Python API, and show its log, its result or its error."""

import io
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from minidp.cli.commands import COMMANDS, PARSER, execute
from minidp.core.errors import FailedTestError, InputError
from minidp.core.log import logger, show


class _Console(logging.Handler):
    """Plain lines everywhere, and a progress bar on a terminal."""

    bar: Any = None
    drawn = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "share"):
            show(record.getMessage())
        elif time.monotonic() - self.drawn > 0.25:
            self.bar = self.bar or _started_bar()
            (task,) = self.bar.task_ids
            self.bar.update(task, completed=record.share, description=record.getMessage())
            self.bar.refresh()
            self.drawn = time.monotonic()


def _started_bar() -> Any:
    from rich import console, progress  # late, so that only training waits for it

    screen = console.Console(stderr=True)
    # A thread that refreshed it would compete with the kernels.
    bar = progress.Progress(console=screen, auto_refresh=False, transient=True)
    bar.add_task("", total=1.0)
    bar.start()
    return bar


@contextmanager
def _showing_the_log() -> Iterator[None]:
    console, level, propagate = _Console(), logger.level, logger.propagate
    logger.setLevel(logging.DEBUG if sys.stderr.isatty() else logging.INFO)
    logger.propagate = False
    logger.addHandler(console)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: show(f"minidp: warning: {message}")
            yield
    finally:
        if console.bar:
            console.bar.stop()
        logger.removeHandler(console)
        logger.setLevel(level)
        logger.propagate = propagate


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments and arguments[0] in COMMANDS.choices:  # so that flags may stand between overrides
        options = COMMANDS.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    else:
        options = PARSER.parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file's name need not be valid text
            stream.reconfigure(errors="backslashreplace")
    try:
        with _showing_the_log():
            problems = execute(**vars(options))
    except BrokenPipeError:  # as in `minidp test ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        cure = ". Check the path and its permissions." if isinstance(error, OSError) else ""
        show(f"minidp: error: {error}{cure}")
        return 1 if isinstance(error, FailedTestError) else 2
    except KeyboardInterrupt:
        return 130
    return 1 if problems else 0
