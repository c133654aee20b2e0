"""Refuse work that would get the process killed for lack of memory."""

from pathlib import Path

import psutil

from minidp.errors import TooLargeError

# Asking the system takes about 0.1 ms, which a small molecule would notice.
_ALWAYS_FITS = 64 << 20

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


def available_bytes() -> int:
    """The memory that this process can still take."""
    rooms: list[int | None] = [psutil.virtual_memory().available]
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
    for group in groups.union(*(group.parents for group in groups)):
        rooms += [_cgroup_room(root / group, *files) for root, *files in _CGROUP_FILES]
    return min(room for room in rooms if room is not None)


def require_memory(size: float, purpose: str, available: int | None = None) -> None:
    """Raise TooLargeError unless `size` more bytes fit."""
    if size <= _ALWAYS_FITS:
        return
    available = available_bytes() if available is None else available
    if size > available:
        raise TooLargeError(
            f"{purpose} needs about {size / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB "
            "is free. Use fewer atoms, a smaller batch or model, or a machine with more memory."
        )
