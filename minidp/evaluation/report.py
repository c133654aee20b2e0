"""The report: one HTML page, with its plots inside it."""

import base64
import io
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from minidp.core.files import PathLike, write_atomically
from minidp.core.targets import TARGETS
from minidp.evaluation.breakdown import Breakdown
from minidp.evaluation.curves import energy_curves
from minidp.evaluation.metrics import Errors
from minidp.potential import Potential

CURVE_SECONDS = 2


def _panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(3.3 * count, 3.1), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _image(figure: Figure) -> dict[str, Any]:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=150, metadata={"Software": None})
    data = base64.b64encode(content.getvalue()).decode()
    return {"data": data, "width": round(96 * figure.get_figwidth())}


def _series(curve: Any, key: str) -> np.ndarray:
    """Rows of (step, value). The curve may come from a file, so nothing about it is assumed."""
    rows = [row for row in curve if isinstance(row, dict)] if isinstance(curve, list) else []
    pairs = [(row.get("step"), row.get(key)) for row in rows]
    sound = [p for p in pairs if all(isinstance(x, int | float) and 0 < x < 1e30 for x in p)]
    return np.array(sound, float).reshape(-1, 2)


def _curves(curve: Any) -> dict[str, Any] | None:
    plots = {"loss": {kind: _series(curve, f"{kind}_loss") for kind in ("train", "valid")}}
    for name, target in TARGETS.items():
        unit, size = target.shown
        plots[f"{name} RMSE ({unit})"] = {"valid": _series(curve, f"{name}_rmse") / (1, size)}
    if not (plots := {title: lines for title, lines in plots.items() if len(lines["valid"])}):
        return None
    figure, panels = _panels(len(plots))
    for panel, (title, lines) in zip(panels, plots.items(), strict=True):
        for kind, points in lines.items():
            label, color = ("training", "C1") if kind == "train" else ("validation", "C0")
            panel.semilogy(*points.T, ".-", label=label, color=color)
        panel.set(title=title, xlabel="step")
        panel.yaxis.set(
            major_formatter="{x:g}", minor_formatter=_PlainTicks(minor_thresholds=(1.5, 0.6))
        )
    panels[0].legend(frameon=False)
    return _image(figure)


class _PlainTicks(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def _parity(breakdown: Breakdown) -> dict[str, Any] | None:
    if not (names := [name for name in TARGETS if breakdown.points[name]]):
        return None
    figure, panels = _panels(len(names))
    for panel, name in zip(panels, names, strict=True):
        unit, size = TARGETS[name].shown
        if size == 1e-3:  # labels are a thousand times their errors
            unit, size = unit.removeprefix("m"), 1.0
        title = "energy − element energies" if name == "energy" else name
        points = np.concatenate(breakdown.points[name]) / size
        panel.plot(*[[points.min(), points.max()]] * 2, color="0.6", linewidth=0.8)
        panel.plot(*points.T, ".", markersize=2 if len(points) > 500 else 5, alpha=0.6)
        panel.set(xlabel="label", ylabel="prediction", aspect="equal")
        panel.set_title(f"{title} ({unit})", fontsize=10)
    return _image(figure)


def _shown(value: float | None, name: str) -> str:
    return "–" if value is None else f"{value / TARGETS[name].shown[1]:.4g}"


def _table(rows: Mapping[str, Errors]) -> dict[str, Any]:
    metrics = {key: errors.metrics() for key, errors in rows.items()}
    names = [n for n in TARGETS if any(row.get(f"{n}_mae") is not None for row in metrics.values())]
    cells = {
        key: [
            row["frames"],
            *(_shown(row.get(f"{n}_{k}"), n) for n in names for k in ("mae", "rmse")),
        ]
        for key, row in metrics.items()
    }
    return {"labels": [f"{name} ({TARGETS[name].shown[0]})" for name in names], "rows": cells}


def _physics(found: Mapping[str, Any]) -> dict[str, Any]:
    runs = [{"name": run["name"], **run["md"]} for run in found.get("simulations", ()) if run["md"]]
    plots = [
        (found["dimers"], "sizes", "dimers", "distance (Å)", "eV/atom"),
        (found["compression"], "sizes", "compression", "scale of lengths", "eV/atom"),
        (runs, "times", "MD at constant energy", "ps", "meV/atom"),
    ]
    plots = [plot for plot in plots if plot[0]]
    figure, panels = _panels(len(plots))
    for panel, (lines, key, title, x, y) in zip(panels, plots, strict=True):
        for line in lines:
            panel.plot(line[key], line["energies"], linewidth=1, label=line["name"][:20])
        panel.set(title=title, xlabel=x, ylabel=y, yscale="symlog" if key == "sizes" else "linear")
        panel.legend(frameon=False, fontsize=7)
    return _image(figure)


def _write(path: PathLike, model: str, potential: Potential, found: Any, **parts: Any) -> None:
    template = files("minidp.evaluation").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        model=model,
        architecture=potential.architecture,
        found=found,
        physics=_physics(found),
        **parts,
    )
    write_atomically(path, page.encode(errors="replace"))


def write_check(path: PathLike, potential: Potential, found: Mapping[str, Any]) -> None:
    _write(path, potential.source, potential, found)


def write_report(path: PathLike, model: str, data: str, breakdown: Breakdown, curve: Any) -> None:
    worst = {
        f"{name} RMSE ({TARGETS[name].shown[0]})": [
            (*rest, _shown(error, name)) for error, *rest in rows
        ]
        for name, rows in breakdown.worst.items()
        if rows
    }
    heads = breakdown.overall.heads
    _write(
        path,
        model,
        breakdown.potential,
        energy_curves(breakdown.potential.with_head(next(iter(heads), None)), CURVE_SECONDS),
        data=data,
        overall=_table(heads or {"all": breakdown.overall}),
        groups=_table(breakdown.groups),
        elements=_table(dict(sorted(breakdown.elements.items()))),
        worst=worst,
        curves=_curves(curve),
        parity=_parity(breakdown),
    )
