"""`minidp.test`."""

from typing import Any

from minidp.config import Reading
from minidp.core.files import PathLike, require_new
from minidp.data import Data, Dataset, read_frames, require_label
from minidp.data.frames import as_sources
from minidp.evaluation.breakdown import Breakdown
from minidp.evaluation.metrics import Metrics, measure
from minidp.potential import Model, as_potential


def test(
    model: Model,
    data: Data,
    *,
    report: PathLike | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Metrics:
    """`frames`, and the MAE and RMSE of each label in ASE's units; None for an absent label.

    `report` is an HTML file to write. `reading` takes the config's keys for reading data, such as
    `energy_key`.
    """
    if report:
        require_new(report, overwrite)
    potential, sources = as_potential(model), as_sources(data, reading)
    frames = read_frames(sources, Reading())
    if not any(frame.keys_used for frame in frames):
        require_label(frames, "energy", "Name the labels, as in --read energy_key=NAME.")
    dataset = Dataset(frames, potential.reach, cache=False)
    if not report:
        return measure(potential, dataset).metrics()
    from minidp.evaluation.report import write_report

    breakdown, paths = Breakdown(potential, dataset), ", ".join(source.path for source in sources)
    write_report(report, potential.source, paths, breakdown, potential.origin.get("curve"))
    return breakdown.overall.metrics()


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it where it is imported
