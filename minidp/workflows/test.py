"""`minidp.test`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minidp.config import DataConfig, Reading, Source, validate
from minidp.config.model import DEFAULT_HEAD
from minidp.core.errors import InputError
from minidp.core.files import PathLike, require_new
from minidp.data import Data, Dataset, Frame, Frames, read_frames, require_label
from minidp.data.checks import Sample, check, label_settings, source_of
from minidp.data.checks.common import Finding, Settings, flag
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


def _doubts(potential: Potential, frames: Frames, sources: Sequence[Source]) -> Iterator[Finding]:
    """What the checks find; and the settings of the model's training, where they seem missing."""
    sample = Sample()
    for frame in frames:
        sample.add(frame)
    energies = dict(zip(potential.elements, potential.element_energies.tolist(), strict=True))
    whose = energies, "the model's element energies", "test on labels computed as the model's were"
    yield from (findings := check(sample, sources, potential.cutoff, whose))
    if not (trained := [s for s in _training_sources(potential) if label_settings(s)]):
        return
    chosen = [(source_of(frame, sources), frame) for _, frame in sample.chosen()]
    for source in sources[:_TRIED_SOURCES]:
        own, now = [frame for s, frame in chosen if s is source], label_settings(source)
        for theirs in {repr(s): s for s in map(label_settings, trained)}.values():
            cure = {key: value for key, value in theirs.items() if key not in now}
            found = any(key.startswith(f.label) and f.sure for key in cure for f in findings)
            if cure and (found or (own and _fits_better(potential, own, now, cure))):
                flags = " ".join(f"--read {flag(*item)}" for item in cure.items())
                problem = "the model's training data was read with other settings, which this "
                yield Finding("settings", source.path, f"{problem}likely needs too. Add {flags}.")


def _at_heads(potential: Potential, frames: Frames, sources: Sequence[Source]) -> Frames:
    """With the heads that frames name themselves made the model's."""
    given = {source.head for source in sources}
    if not (own := [head for head in frames.heads if head not in given]):
        return frames
    if potential.chosen_head or potential.heads == [DEFAULT_HEAD]:
        if len(own) == 1:
            return frames.with_heads({own[0]: None})
        raise frames.by_head[own[1]][0].structure.error(
            f"it names the head '{own[1]}' and others '{own[0]}', but one head is being tested. "
            "Split the file; or for a model that has them all, choose no head."
        )
    default = DEFAULT_HEAD if DEFAULT_HEAD in potential.heads else None
    for head in own:
        if head not in (DEFAULT_HEAD, *potential.heads):
            raise frames.by_head[head][0].structure.error(
                f"it names the head '{head}', and {potential.source} has "
                f"{', '.join(potential.heads)}. Correct it, or choose one with --head NAME."
            )
    return frames.with_heads({None: default, DEFAULT_HEAD: default})


def test(
    model: ModelLike,
    data: Data,
    *,
    report: PathLike | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Metrics:
    """`frames`, and the MAE and RMSE of each label in ASE's units; None for an absent label.

    `problems` lists the labels that cannot be right, each with its cure.
    `report` is an HTML file to write. `reading` takes the config's keys for reading data, such as
    `energy_key` and `head`. Where sources or frames name the heads of a model of several, `heads`
    has each one's errors.
    """
    if report:
        require_new(report, overwrite)
    potential = model if isinstance(model, Potential) else load(model)
    sources = as_sources(data, reading)
    frames = _at_heads(potential, read_frames(sources, Reading()), sources)
    if not any(frame.keys_used for frame in frames):
        require_label(frames, "energy", "Name the labels, as in --read energy_key=NAME.")
    problems = []
    for head, own in frames.by_head.items():
        theirs = [source for source in sources if source.head in (None, head)]
        for doubt in _doubts(potential.with_head(head), own, theirs):
            warnings.warn(str(doubt), stacklevel=2)
            problems += [str(doubt)] if doubt.sure else []
    dataset = Dataset(frames, potential.reach, cache=False)
    if not report:
        return measure(potential, dataset).metrics() | {"problems": problems}
    from minidp.evaluation.report import write_report

    breakdown, paths = Breakdown(potential, dataset), ", ".join(source.path for source in sources)
    curve = potential.origin.get("curve")
    write_report(report, potential.source, paths, breakdown, curve, problems)
    return breakdown.overall.metrics() | {"problems": problems}


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it where it is imported
