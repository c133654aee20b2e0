"""What a check reports."""

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from minidp.data.frame import Frame

Settings = Mapping[str, Any]  # for reading, by key; only those that are set
WHERE = "in the config's `data`, or with --read"


@dataclass(frozen=True)
class Finding:
    label: str  # or "length"
    where: str
    problem: str  # with its likely cause and its cure

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}"


def flag(key: str, value: Any) -> str:
    """A setting, as a shell takes it."""
    return shlex.quote(f"{key}={json.dumps(value) if isinstance(value, dict) else value}")


def listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def files(frames: Iterable[Frame]) -> str:
    return listed(frame.structure.source for frame in frames)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One for each problem, however many files have it."""
    places: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        places.setdefault((finding.label, finding.problem), []).append(finding.where)
    return [Finding(label, listed(where), problem) for (label, problem), where in places.items()]
