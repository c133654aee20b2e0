"""Keep other processes out, on any file system."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

LEASE_SECONDS = 20.0


def _acquired(path: Path, wait: bool) -> BaseFileLock:
    try:
        lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
        lock.acquire(timeout=-1 if wait else 0)
    except (Timeout, PermissionError):  # the second may be another user's lock
        raise
    except OSError:  # a cluster's file system may have no flock, and says so in many ways
        # Unlike a plain marker, a lease runs out when its holder was killed on another node.
        lock = SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=-1 if wait else 1.25 * LEASE_SECONDS)
    return lock


@contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Raises `TimeoutError` if another process holds it. It leaves no file behind."""
    lock = _acquired(path, wait)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)  # filelock notices, if it has it open
        lock.release()
