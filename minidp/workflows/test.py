"""`minidp.test`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minidp.config import DataConfig, Reading, Source, validate
from minidp.core.errors import InputError
from minidp.core.files import PathLike, require_new
from minidp.data import Data, Dataset, Frame, Frames, read_frames, require_label
from minidp.data.checks import Sample, check, label_settings, source_of
from minidp.data.checks.common import Settings, flag
from minidp.data.checks.pairs import misfit
from minidp.data.checks.readings import factor
from minidp.data.frames import as_sources
from minidp.evaluation.breakdown import Breakdown
from minidp.evaluation.metrics import Metrics, measure
from minidp.potential import ModelLike, Potential, load
from minidp.potential.origin import public_origin

_TRIED_SOURCES, _TRIED_ATOMS = 10, 500  # to compare two ways of reading


def _training_sources(potential: Potential) -> list[Source]:
    """How this head's training data was read. A model file has no paths."""
    with suppress(InputError, KeyError):  # an imported model has none
        settings = public_origin(potential.origin)["data"]
        settings["train"] = [source | {"path": "unknown"} for source in settings["train"]]
        data = validate(DataConfig, settings, "")
        sources = (source.within(data) for source in data.train)
        return [s for s in sources if s.head in (None, potential.heads[potential.head_index])]
    return []


def _fits_better(potential: Potential, frames: list[Frame], now: Settings, cure: Settings) -> bool:
    """Whether the frames hold a key that `cure` names, or its units bring them to the model's."""
    keys = {value for key, value in cure.items() if key.endswith("_key")}
    if any(keys & set(frame.keys_seen) - set(frame.keys_used) for frame in frames):
        return True
    frames = frames[: 1 + np.searchsorted(np.cumsum([len(f) for f in frames]), _TRIED_ATOMS)]
    results = potential.predict_batch([frame.structure for frame in frames])
    for label in ("energy", "forces", "stress"):
        if have := [index for index, frame in enumerate(frames) if label in frame.labels]:
            given = np.concatenate([frames[i].labels[label] for i in have], axis=None)
            predicted = np.concatenate([getattr(results[i], label) for i in have], axis=None)
            if misfit(given * factor(label, now, cure), predicted) < misfit(given, predicted) / 2:
                return True
    return False


def _doubts(potential: Potential, frames: Frames, sources: Sequence[Source]) -> Iterator[str]:
    """What the checks find; and the settings of the model's training, where they seem missing."""
    sample = Sample()
    for frame in frames:
        sample.add(frame)
    energies = dict(zip(potential.elements, potential.element_energies.tolist(), strict=True))
    findings = check(sample, sources, potential.cutoff, (energies, "the model's element energies"))
    yield from map(str, findings)
    if not (trained := [s for s in _training_sources(potential) if label_settings(s)]):
        return
    chosen = [(source_of(frame, sources), frame) for _, frame in sample.chosen()]
    for source in sources[:_TRIED_SOURCES]:
        own, now = [frame for s, frame in chosen if s is source], label_settings(source)
        for theirs in {repr(s): s for s in map(label_settings, trained)}.values():
            cure = {key: value for key, value in theirs.items() if key not in now}
            found = any(key.startswith(finding.label) for key in cure for finding in findings)
            if cure and (found or (own and _fits_better(potential, own, now, cure))):
                flags = " ".join(f"--read {flag(*item)}" for item in cure.items())
                yield (
                    f"{source.path}: the model's training data was read with other settings, "
                    f"which this likely needs too. Add {flags}."
                )


def test(
    model: ModelLike,
    data: Data,
    *,
    report: PathLike | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Metrics:
    """`frames`, and the MAE and RMSE of each label in ASE's units; None for an absent label.

    `report` is an HTML file to write. `reading` takes the config's keys for reading data, such as
    `energy_key` and `head`. Where sources name the heads of a model of several, `heads` has each
    one's errors.
    """
    if report:
        require_new(report, overwrite)
    potential = model if isinstance(model, Potential) else load(model)
    sources = as_sources(data, reading)
    heads = {source.head: potential.with_head(source.head) for source in sources}
    frames = read_frames(sources, Reading())
    if not any(frame.keys_used for frame in frames):
        require_label(frames, "energy", "Name the labels, as in --read energy_key=NAME.")
    for head, own in frames.by_head.items():
        for doubt in _doubts(heads[head], own, [s for s in sources if s.head == head]):
            warnings.warn(doubt, stacklevel=2)
    dataset = Dataset(frames, potential.reach, cache=False)
    if not report:
        return measure(potential, dataset).metrics()
    from minidp.evaluation.report import write_report

    breakdown, paths = Breakdown(potential, dataset), ", ".join(source.path for source in sources)
    write_report(report, potential.source, paths, breakdown, potential.origin.get("curve"))
    return breakdown.overall.metrics()


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it where it is imported
