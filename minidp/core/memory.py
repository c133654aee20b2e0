"""Refuse work that would get the process killed for lack of memory."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from minidp.core.errors import TooLargeError

# Asking the system takes about 0.1 ms, which a small molecule would notice.
_ALWAYS_FITS = 64 << 20
_ALLOCATOR_ERROR = re.compile("allocate memory|out of memory|bad_alloc|failed to allocate")
_GPU_ERROR = re.compile(r"(CUDA|HIP)\W+(error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED")
_CURE = "Use fewer atoms, a smaller batch or model, or a machine with more memory."

# A container's or a batch job's limit: (root, limit file, usage file), for cgroups v2 and v1.
_CGROUP_FILES = [
    (Path("/sys/fs/cgroup"), "memory.max", "memory.current"),
    (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "memory.usage_in_bytes"),
]


def _cgroup_room(folder: Path, limit_file: str, usage_file: str) -> int | None:
    try:
        limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
        stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # no such group, or the limit is "max"
        return None
    return limit - usage + int(stat.get("total_inactive_file", stat.get("inactive_file", 0)))


def _rlimit_room(kind: int, usage: str) -> int | None:
    """Under `ulimit` or `prlimit`."""
    process = psutil.Process()
    limit = process.rlimit(kind)[0]
    if limit == psutil.RLIM_INFINITY:
        return None
    return max(0, limit - getattr(process.memory_info(), usage))


def available_bytes() -> int:
    """The memory that this process can still take."""
    rooms: list[int | None] = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        rooms += [_rlimit_room(psutil.RLIMIT_DATA, "data"), _rlimit_room(psutil.RLIMIT_AS, "vms")]
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
    for group in groups.union(*(group.parents for group in groups)):
        rooms += [_cgroup_room(root / group, *files) for root, *files in _CGROUP_FILES]
    return min(room for room in rooms if room is not None)


def require_memory(size: float, purpose: str) -> None:
    """Raise TooLargeError unless `size` more bytes fit."""
    if size > _ALWAYS_FITS and size > (available := available_bytes()):
        raise TooLargeError(
            f"{purpose} needs about {size / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB "
            f"is free. {_CURE}"
        )


@contextmanager
def explained_memory_errors(
    purpose: str, on_gpu: str = "Use fewer atoms or a smaller model, or set the device to cpu."
) -> Iterator[None]:
    """For an allocation that fails although the estimates let it through, or that a GPU refuses."""
    try:
        yield
    except TooLargeError:
        raise
    except (MemoryError, RuntimeError) as error:
        if _GPU_ERROR.search(str(error)):
            raise TooLargeError(f"{purpose} ran out of GPU memory. {on_gpu}") from error
        if isinstance(error, RuntimeError) and not _ALLOCATOR_ERROR.search(str(error)):
            raise
        free = f"{available_bytes() / 1e9:.1f} GB"
        raise TooLargeError(f"{purpose} ran out of memory, with {free} free. {_CURE}") from error
