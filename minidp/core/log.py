"""The package's log. It goes to the `minidp` logger, which only the command line configures."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

logger = logging.getLogger("minidp")
# A run sends its thread's lines elsewhere, so that its log file needs no logging level.
destination: ContextVar[Callable[[str], None]] = ContextVar("destination", default=logger.info)


def info(line: str) -> None:
    destination.get()(line)


def show(line: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal is no reason to lose a run
        print(line, file=sys.stderr, flush=True)


def progress(share: float, step: int, loss: float) -> None:
    logger.debug("step %d  loss %-9.4g", step, loss, extra={"share": share})
