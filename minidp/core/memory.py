"""Refuse work that would get the process killed for lack of memory."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    ("/sys/fs/cgroup", "memory.max", "memory.current"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
]


def _linux_rooms() -> Iterator[int]:
    """What is left under each limit: `ulimit`'s or `prlimit`'s, and each enclosing cgroup's."""
    process = psutil.Process()
    for kind, used in [(psutil.RLIMIT_DATA, "data"), (psutil.RLIMIT_AS, "vms")]:
        limit = process.rlimit(kind)[0]
        if limit != psutil.RLIM_INFINITY:
            yield max(0, limit - getattr(process.memory_info(), used))
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
    for group in groups.union(*(group.parents for group in groups)):
        for root, *files in _CGROUP_FILES:
            with suppress(OSError, ValueError):  # no such group, or the limit is "max"
                limit, usage = (int(Path(root, group, name).read_text()) for name in files)
                rows = Path(root, group, "memory.stat").read_text().splitlines()
                stat = dict(row.split() for row in rows)
                cached = stat.get("total_inactive_file", stat.get("inactive_file", 0))
                yield limit - usage + int(cached)


def available_bytes() -> int:
    """The memory that this process can still take."""
    rooms = _linux_rooms() if sys.platform == "linux" else ()
    return min([psutil.virtual_memory().available, *rooms])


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
