"""Results as text for a terminal."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

_SUSPECTS_SHOWN = 5  # of each kind


def as_json(value: Any) -> str:
    """JSON has no NaN and no infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _printable(text: str) -> str:
    """No character from a file can steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _problems(found: Mapping[str, Any]) -> list[str]:
    """Not wrapped, so that a cure can be copied whole."""
    return [f"PROBLEM: {_printable(problem)}" for problem in found.get("problems", ())]


def errors(metrics: Mapping[str, Any]) -> str:
    from minidp.evaluation.metrics import shown, with_unit

    rows = [(f"{metrics['frames']} frames", "MAE", "RMSE")]
    for label in (key.removesuffix("_mae") for key in metrics if key.endswith("_mae")):
        mae, rmse = metrics[f"{label}_mae"], metrics[f"{label}_rmse"]
        rows.append((with_unit(label), shown(mae, label), shown(rmse, label)))
    return "\n".join(["{:<20}{:>10}{:>10}".format(*row) for row in rows] + _problems(metrics))


def verdict(found: Mapping[str, Any], page: object) -> str:
    """What `minidp.check` found."""
    lines = _problems(found)
    if not any(curve["hole"] for curve in found["dimers"] + found["compression"] + found["pushes"]):
        lines.append("The energy rises wherever the dimers and the structures were squeezed.")
    lines = [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines + found["notes"]]
    for run in (run for run in found["simulations"] if run["table"]):
        both = any(row["against"] is not None for row in run["table"].values())
        lines.append(f"\n{run['name']:<34}{'model':>10}{'against' * both:>10}".rstrip())
        for name, row in run["table"].items():
            cells = ["" if row[key] is None else f"{row[key]:z.3f}" for key in ("model", "against")]
            lines.append("{:<34}{:>10}{:>10}{}".format(name, *cells, "  differs" * row["differs"]))
    return "\n".join(
        [
            *map(str.rstrip, lines),
            "",
            textwrap.fill(found["verdict"], 100),
            f"The plots are in {page}",
        ]
    )


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{key} ({count})" for key, count in counts.items()) or "none"


def _settings(settings: Mapping[str, Any], *too_long: str) -> str:
    kept = {key: value for key, value in settings.items() if key not in too_long}
    return "  ".join(f"{k}={json.dumps(v, separators=(',', ':'))}" for k, v in kept.items())


def _model(found: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "elements", " ".join(found["elements"])
    if untrained := [s for s in found["elements"] if s not in found["trained_elements"]]:
        yield "untrained", f"{' '.join(untrained)}: never seen with a neighbour"
    heads = [name + " (with dipoles)" * head["dipoles"] for name, head in found["heads"].items()]
    if heads != ["default"]:
        yield "heads", ", ".join(heads)
    yield "weights", f"{found['weights']:,}"
    yield "config", _settings(found["config"], "elements")
    yield "origin", _settings(found["origin"], "curve", "examples", "credits") or "none"
    for credit in found["origin"].get("credits", ()):
        yield "credit", credit["model"]
        yield from (("", f"{k.replace('_', ' ')}: {v}") for k, v in credit.items() if k != "model")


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
        shortest = "{distance:.3f} Å, between atoms {atoms} in {frame}"
        yield "shortest", shortest.format(**found["shortest"])
    if found["neighbors"]:
        yield "neighbours", f"{span.format(**found['neighbors'])}, within {found['cutoff']:g} Å"
    yield "suspects", _counted(found["suspect_counts"])
    for kind, count in found["suspect_counts"].items():
        for suspect in [s for s in found["suspects"] if s["kind"] == kind][:_SUSPECTS_SHOWN]:
            yield f"  {kind}", f"{suspect['frame']}: {suspect['problem']}"
        if count > _SUSPECTS_SHOWN:
            yield "", f"and {count - _SUSPECTS_SHOWN} more; see --json"


def contents(found: Mapping[str, Any]) -> str:
    """What `minidp.inspect` found."""
    lines = []
    wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
    for name, text in (_model if found["kind"] == "model" else _data)(found):
        wrapper.initial_indent, wrapper.subsequent_indent = f"{name:<13}", " " * 13
        lines.append(wrapper.fill(_printable(text)))
    return "\n".join(lines + _problems(found))
