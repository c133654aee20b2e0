"""Let SIGTERM and Ctrl-C wait for the end of a step."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

_IMPATIENT_AFTER = 1.0  # seconds


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the signals received so far. On the way out, the first takes its usual course.

    Schedulers and torchrun repeat a signal, so repeats wait too. Only a later Ctrl-C does not.
    """
    received: list[int] = []
    first = 0.0

    def note(number: int, frame: object) -> None:
        nonlocal first
        first = first or time.monotonic()
        if number == signal.SIGINT and time.monotonic() - first > _IMPATIENT_AFTER:
            raise KeyboardInterrupt
        received.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM] if current_thread() is main_thread() else []
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # it was ignored or handled, but the work is still unfinished
