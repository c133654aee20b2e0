"""The package's log. It goes to the `minidp` logger, which only the command line configures."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

logger = logging.getLogger("minidp")
_destination: ContextVar[Callable[[str], None]] = ContextVar("destination", default=logger.info)


def info(line: str) -> None:
    _destination.get()(line)


def show(line: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal is no reason to lose a run
        print(line, file=sys.stderr, flush=True)


def progress(share: float, step: int, loss: float) -> None:
    logger.debug("step %d  loss %.4g", step, loss, extra={"share": share})


@contextmanager
def redirected(destination: Callable[[str], None]) -> Iterator[None]:
    """Send this thread's lines elsewhere, so that a run's log file needs no logging level."""
    token = _destination.set(destination)
    try:
        yield
    finally:
        _destination.reset(token)
