"""A run's `train.log`: its lines, its warnings and its error."""

import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from minidp.core import log


class LogFile:
    """Lines wait in memory until there is a `path`."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._waiting: list[str] = []

    def write(self, line: str) -> None:
        self._waiting.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {line}\n")
        if not self.path:
            return
        with suppress(OSError):  # kept for the next try; a full disk is reported by the next save
            with open(self.path, "a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._waiting)
            self._waiting.clear()


@contextmanager
def logged(speaks: bool) -> Iterator[LogFile]:
    """A run that `speaks` logs its lines too, or prints them if the caller has no logging."""
    file, show_warning = LogFile(), warnings.showwarning

    def on_line(line: str) -> None:
        if speaks:
            file.write(line)
            (log.logger.info if log.logger.hasHandlers() else log.show)(line)

    def on_warning(message: Warning | str, *details: Any, **more: Any) -> None:
        file.write(f"warning: {message}")
        show_warning(message, *details, **more)

    with ExitStack() as stack:
        stack.callback(log.destination.reset, log.destination.set(on_line))
        if threading.current_thread() is threading.main_thread():  # the hook is the whole process's
            stack.enter_context(warnings.catch_warnings())
            warnings.showwarning = on_warning
        try:
            yield file
        except Exception as error:
            file.write(f"error: {error}")
            raise
