"""Results as text for a terminal."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

_SUSPECTS_SHOWN = 5  # of each kind


def as_json(value: Any) -> str:
    """JSON has no NaN and no infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def errors(metrics: Mapping[str, float | None]) -> str:
    from minidp.core.targets import TARGETS

    frames = f"{metrics['frames']} frames"
    lines = [f"{frames:<20}{'MAE':>10}{'RMSE':>10}"]
    for label, target in TARGETS.items():
        if f"{label}_mae" not in metrics:
            continue
        unit, size = target.shown
        values = (metrics[f"{label}_{kind}"] for kind in ("mae", "rmse"))
        cells = "".join(f"{'-' if v is None else format(v / size, '.4g'):>10}" for v in values)
        lines.append(f"{f'{label} ({unit})':<20}{cells}")
    return "\n".join(lines)


def verdict(found: Mapping[str, Any], page: object) -> str:
    """What `minidp.check` found."""
    lines = [f"PROBLEM: {problem}" for problem in found["problems"]]
    if not any(curve["hole"] for curve in found["dimers"] + found["compression"]):
        lines.append("The energy rises wherever the dimers and the structures were squeezed.")
    lines = [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines + found["notes"]]
    return "\n".join([*lines, "", textwrap.fill(found["verdict"], 100), f"The plots are in {page}"])


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{key} ({count})" for key, count in counts.items()) or "none"


def _settings(settings: Mapping[str, Any]) -> str:
    return "  ".join(f"{k}={json.dumps(v, separators=(',', ':'))}" for k, v in settings.items())


def _model(found: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "elements", " ".join(found["elements"])
    if untrained := [s for s in found["elements"] if s not in found["trained_elements"]]:
        yield "untrained", f"{' '.join(untrained)}: never seen with a neighbour"
    heads = [
        name + (" (with dipoles)" if x["dipoles"] else "") for name, x in found["heads"].items()
    ]
    if heads != ["default"]:
        yield "heads", ", ".join(heads)
    yield "weights", f"{found['weights']:,}"
    yield "config", _settings({k: v for k, v in found["config"].items() if k != "elements"})
    long = "curve", "examples"
    yield "origin", _settings({k: v for k, v in found["origin"].items() if k not in long}) or "none"


def _data(found: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    span = "{least} to {most}, {mean:.1f} on average"
    yield "frames", f"{found['frames']}, in {found['files']} file(s). Brackets count frames."
    yield "atoms", span.format(**found["atoms"])
    yield "elements", _counted({key: n["frames"] for key, n in found["elements"].items()})
    yield "periodicity", _counted(found["periodicity"])
    for label, keys in found["labels"].items():
        if keys or label != "dipole":
            yield label, _counted(keys)
    yield "all keys", _counted(found["keys"])
    if found["shortest"]:
        yield (
            "shortest",
            "{distance:.3f} Å, between atoms {atoms} in {frame}".format(**found["shortest"]),
        )
    if found["neighbors"]:
        yield "neighbours", f"{span.format(**found['neighbors'])}, within {found['cutoff']:g} Å"
    yield "suspects", _counted(found["suspect_counts"])
    for kind, count in found["suspect_counts"].items():
        for suspect in [s for s in found["suspects"] if s["kind"] == kind][:_SUSPECTS_SHOWN]:
            yield f"  {kind}", f"{suspect['frame']}: {suspect['problem']}"
        if count > _SUSPECTS_SHOWN:
            yield "", f"and {count - _SUSPECTS_SHOWN} more; see --json"


def contents(found: Mapping[str, Any]) -> str:
    """What `minidp.inspect` found. No character from a file can steer the terminal."""
    lines = []
    for name, text in (_model if found["kind"] == "model" else _data)(found):
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
        lines.append(
            textwrap.fill(
                text,
                100,
                break_long_words=False,
                break_on_hyphens=False,
                initial_indent=f"{name:<13}",
                subsequent_indent=" " * 13,
            )
        )
    return "\n".join(lines)
