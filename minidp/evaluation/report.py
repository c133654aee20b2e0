"""The report: one HTML page, with its plots inside it. report.html lays out its tables."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from minidp.core.files import PathLike, write_atomically
from minidp.core.targets import TARGETS
from minidp.evaluation.breakdown import Breakdown
from minidp.evaluation.curves import energy_curves
from minidp.evaluation.metrics import shown, with_unit
from minidp.potential import Potential

CURVE_SECONDS = 2


def _picture(draw: Callable[[Figure, Any], None], data: Any) -> dict[str, Any] | None:
    """The panels that `draw` adds, in a row."""
    figure = Figure(layout="constrained")
    draw(figure, data)
    if not figure.axes:
        return None
    row = figure.add_gridspec(1, len(figure.axes))
    for place, panel in enumerate(figure.axes):
        panel.set_subplotspec(row[place])
    figure.set_size_inches(3.3 * row.ncols, 3.1)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return {"data": base64.b64encode(png.getvalue()).decode(), "inches": figure.get_figwidth()}


def _series(curve: Any, key: str) -> np.ndarray:
    """Rows of (step, value). The curve may come from a file, so nothing about it is assumed."""
    rows = [row for row in curve if isinstance(row, dict)] if isinstance(curve, list) else []
    pairs = [(row.get("step"), row.get(key)) for row in rows]
    sound = [p for p in pairs if all(isinstance(x, int | float) and 0 < x < 1e30 for x in p)]
    return np.array(sound, float).reshape(-1, 2)


class _PlainTicks(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def _learning_curves(figure: Figure, curve: Any) -> None:
    plots = {"loss": _series(curve, "valid_loss")}
    for name, target in TARGETS.items():
        plots[with_unit(name, " RMSE")] = _series(curve, f"{name}_rmse") / (1, target.shown[1])
    for title, points in plots.items():
        if not len(points):
            continue
        panel = figure.add_subplot(title=title, xlabel="step", yscale="log")
        panel.plot(*points.T, ".-", label="validation")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(_PlainTicks(minor_thresholds=(1.5, 0.6)))
        if title == "loss":
            panel.plot(*_series(curve, "train_loss").T, ".-", label="training")
            panel.legend(frameon=False)


def _parity(figure: Figure, sampled: Mapping[str, list[np.ndarray]]) -> None:
    for name in filter(sampled.get, TARGETS):
        unit, size = TARGETS[name].shown
        if size == 1e-3:  # labels are a thousand times their errors
            unit, size = unit.removeprefix("m"), 1.0
        title = "energy − element energies" if name == "energy" else name
        points = np.concatenate(sampled[name]) / size
        panel = figure.add_subplot(xlabel="label", ylabel="prediction", aspect="equal")
        panel.plot(*[[points.min(), points.max()]] * 2, color="0.6", linewidth=0.8)
        panel.plot(*points.T, ".", markersize=2 if len(points) > 500 else 5, alpha=0.6)
        panel.set_title(f"{title} ({unit})", fontsize=10)


def _physics(figure: Figure, found: Mapping[str, Any]) -> None:
    runs = [{"name": run["name"], **run["md"]} for run in found.get("simulations", ()) if run["md"]]
    for lines, key, title, x, y, scale in [
        (found["dimers"], "sizes", "dimers", "distance (Å)", "eV/atom", "symlog"),
        (found["compression"], "sizes", "compression", "scale of lengths", "eV/atom", "symlog"),
        (found["pushes"], "sizes", "one atom pushed", "distance (Å)", "eV", "symlog"),
        (runs, "times", "MD at constant energy", "ps", "meV/atom", "linear"),
    ]:
        if lines:
            panel = figure.add_subplot(title=title, xlabel=x, ylabel=y, yscale=scale)
            for line in lines:
                panel.plot(line[key], line["energies"], linewidth=1, label=line["name"][:20])
            panel.legend(frameon=False, fontsize=7)


def _properties(figure: Figure, curves: Mapping[str, Any]) -> None:
    for title, own in curves["model"].items():
        panel = figure.add_subplot(title=title, xlabel=own["units"][0], ylabel=own["units"][1])
        for name, style in [("model", "C0-"), ("against", "C1--")]:
            if line := curves[name].get(title):
                panel.plot(line["x"], line["y"], style, linewidth=1)[0].set_label(name)
        if "ticks" in own:
            panel.set_xticks(*own["ticks"])
        panel.legend(frameon=False, fontsize=7)


def write_page(path: PathLike, model: str, potential: Potential, found: Any, **parts: Any) -> None:
    """With no `parts`, it has only what `minidp check` has `found`."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    pages.globals.update(plot=partial(_picture, _properties), shown=shown, with_unit=with_unit)
    parts |= {"architecture": potential.architecture, "physics": _picture(_physics, found)}
    settings = potential.origin.get("data")
    parts["trusted"] = isinstance(settings, dict) and settings.get("trust_labels")
    page = pages.get_template("report.html").render(model=model, found=found, **parts)
    write_atomically(path, page.encode(errors="replace"))


def write_report(
    path: PathLike,
    model: str,
    data: str,
    breakdown: Breakdown,
    curve: Any,
    problems: Sequence[str] = (),
    changes: Mapping[str, Any] | None = None,
) -> None:
    """`problems` are those of the labels that it was measured on. `changes` are fine-tuning's."""
    potential = breakdown.potential.with_head(next(iter(breakdown.overall.heads), None))
    found = energy_curves(potential, CURVE_SECONDS)
    curves = _picture(_learning_curves, curve)
    parity = _picture(_parity, breakdown.points)
    parts = {"data": data, "breakdown": breakdown, "curves": curves, "parity": parity}
    write_page(path, model, potential, found, problems=problems, changes=changes, **parts)
