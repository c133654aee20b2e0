"""One run: from a config to a trained potential."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch

from minidp.config import Config
from minidp.core import log
from minidp.core.devices import full_precision
from minidp.core.errors import DivergenceError, InputError
from minidp.core.memory import explained_memory_errors
from minidp.data import Dataset
from minidp.evaluation.breakdown import Breakdown
from minidp.evaluation.metrics import require_learnt, summary
from minidp.potential import Potential, load
from minidp.training.checkpoint import Checkpoint, fingerprint, identity
from minidp.training.folder import RunFolder
from minidp.training.logfile import LogFile, logged
from minidp.training.loop import Trainer
from minidp.training.optimizer import Optimizer
from minidp.training.ranks import Ranks, join_ranks
from minidp.training.records import record_examples
from minidp.training.schedule import Position, counted_start
from minidp.training.setup.defaults import complete_settings
from minidp.training.setup.element_energies import LoneAtoms
from minidp.training.setup.frames import training_frames
from minidp.training.setup.initial_model import mark_trained, new_model, tuned_model
from minidp.training.signals import deferred_signals
from minidp.training.snapshots import Snapshots


def _describe(trainer: Trainer) -> None:
    train, valid, potential = trainer.train, trainer.valid, trainer.potential
    model, weights = potential.architecture, potential.network.weight_count
    held = "errors are measured on them" if valid is train else f"{len(valid)} for validation"
    log.info(f"Data: {len(train)} frames for training, {held}")
    elements = " ".join(model.elements)
    log.info(f"Model: {elements}; {model.summary()}; {weights} weights, {model.precision}")
    if len(model.heads) > 1:
        counts = (f"{head} ({len(train.frames.heads.get(head, ()))})" for head in potential.heads)
        log.info(f"Heads, and their frames: {', '.join(counts)}")
    threads, ranks = torch.get_num_threads(), trainer.ranks.size
    log.info(f"Ops: {potential.ops.describe()}; on {potential.device} with {threads} threads")
    if ranks > 1:
        batch = len(train) / trainer.loader.sampler.count(0)
        idle = " Some ranks idle: raise training.batch_size." if batch < 0.9 * ranks else ""
        log.info(f"{ranks} ranks share batches of about {batch:.1f} frames.{idle}")


def _trainer(config: Config, folder: RunFolder, ranks: Ranks, resume: bool) -> Trainer:
    checkpoint = Checkpoint(folder.checkpoint) if resume else None
    config = checkpoint.resumed(config) if checkpoint else config
    resumed = checkpoint.model if checkpoint else None
    everything, train_frames, valid_frames = training_frames(config, resumed)
    data = fingerprint(train_frames, valid_frames)
    given, parent = LoneAtoms.from_config(config.data, everything, train_frames), None
    if checkpoint:
        checkpoint.learn_states(train_frames, valid_frames)
        parent = checkpoint.parent(config, ranks.device)
        potential, optimizer = checkpoint.restore(config, data, ranks.device)
        position, train = checkpoint.position, Dataset(train_frames, potential.reach)
        if not position.step and config.training.steps != 0:  # a run of no steps is extended
            mark_trained(potential, train, before=potential.trained_elements)
    else:
        if config.training.init_from:
            potential, train, parent = tuned_model(config, train_frames, given, ranks.device)
        else:
            potential, train = new_model(config, train_frames, ranks.device)
        weights = potential.network.weight_count
        settings = complete_settings(config.training, train_frames, config.model, weights)
        config, position = config.model_copy(update={"training": settings}), Position()
        optimizer = Optimizer(potential.network, settings, potential.ops.native)
    if parent and config.training.optimizer == "muon":
        optimizer.follow(parent.network)
    valid = Dataset(valid_frames, potential.reach) if valid_frames else train
    for index in range(len(valid_frames)):  # a bad frame should stop the run now, not hours in
        batch = valid.batch([index], potential)
        measured = config.data.valid and config.training.steps != 0 and not checkpoint
        require_learnt(potential if measured else potential.guessing(), batch)
    lone = []
    for head in potential.heads:
        own = given.get(head) or given.get(None) or LoneAtoms({}, {})
        inherited = parent.origin["lone"].get(head, {}) if parent else {}
        lone.append(LoneAtoms(inherited | own.energies, own.frames))
        lone[-1].pin(potential.with_head(head))
    ranks.require_same(identity(config, data, position))
    return Trainer(config, ranks, potential, optimizer, position, train, valid, lone, data, parent)


def _train(trainer: Trainer, snapshots: Snapshots, started: float) -> None:
    """`started` is the monotonic time at which reading the data began."""
    position, ranks, settings = trainer.position, trainer.ranks, trainer.settings
    if trainer.parent and not position.step and settings.steps != 0:
        position.start = snapshots.errors(trainer.potential).metrics()
    saved, stopping = time.monotonic(), 0.0
    zero = saved - counted_start(settings, saved - started) - position.seconds
    with deferred_signals() as signals:
        snapshots.save()
        while (before := trainer.share()) < 1 and not stopping:
            trainer.step()
            # All ranks follow the first one's clock, and any one's signal.
            seconds = time.monotonic() - zero if ranks.leads else 0
            position.seconds, stopping = ranks.sums([seconds, len(signals)])
            if due := snapshots.validation_due(before):
                snapshots.validate()
            if due or time.monotonic() - saved > 60 * settings.checkpoint_minutes:
                snapshots.save()
                saved = time.monotonic()
        if trainer.share() < 1:
            snapshots.save()
            log.info(f"Stopped at step {position.step} and saved. Continue with --resume.")
            ranks.wait()  # torchrun would end the writing rank once another has left
        elif snapshots.unvalidated():
            snapshots.validate()
            snapshots.save()
    if trainer.share() < 1:  # another rank had the signal
        raise KeyboardInterrupt


def _finish(snapshots: Snapshots, output: RunFolder, log_file: LogFile) -> Potential:
    """The best model, on every rank."""
    trainer, folder, ranks = snapshots.trainer, snapshots.folder, snapshots.ranks
    config = trainer.config
    if ranks.leads:
        best = load(folder.best, ops=config.ops, device=ranks.device)
    else:
        best = snapshots.averaged()
    for tensor in best.tensors().values():  # the other nodes may not see the folder
        share = tensor if ranks.leads else torch.zeros_like(tensor)
        tensor.copy_(ranks.add_up(share.to(ranks.device)))
    if best.novelty_maps is None:  # or else a finished run was resumed
        snapshots.record_novelty(best)
        if ranks.leads:
            best.save(folder.best)
    if not ranks.leads:
        return best
    changes = snapshots.changes(best)
    for name, metrics in changes.items():
        log.info(f"{name}, RMSE: {summary(metrics)}")
    if config.training.report:
        from minidp.evaluation.report import write_report

        kind = "training" if trainer.valid is trainer.train else "validation"
        breakdown = snapshots.best_breakdown or Breakdown(best.guessing(), trainer.valid)
        breakdown.potential.origin = best.origin
        parts = str(output.best), f"{kind} frames", breakdown, trainer.position.curve
        write_report(folder.report, *parts, changes=changes)
        log.info(f"The report is {output.report}")
    if folder is not output:
        output.adopt_replacement()
        log_file.path = output.log
    log.info(f"Done. The best model is {output.best}")
    return best


@explained_memory_errors(
    "Training",
    on_gpu="Lower training.batch_atoms, or the batch_size or batch_min_atoms that you have set. "
    "If one frame is too much, lower model.cutoff or choose a smaller model.preset.",
)
def run(
    config: Config,
    source: Path | None,
    notes: Sequence[str],
    resume: bool,
    overwrite: bool,
    quiet: bool = False,
) -> Potential:
    """`source` is the file that the config came from, and `notes` go into the log."""
    started, output = time.monotonic(), RunFolder(Path(config.output))
    if resume and overwrite:
        raise InputError("--resume and --overwrite exclude each other. Keep one.")
    own_config = source is not None and source.resolve() == output.config.resolve()
    ranks = join_ranks(config.training.device, config.ops.kernels)
    if resume and ranks.leads and not output.path.is_dir():
        raise InputError(
            f"{output.path}: no checkpoint to resume. Check `output`, or drop --resume."
        )
    with (
        output.locked() if ranks.leads else nullcontext(),
        logged(ranks.leads and not quiet) as log_file,
        torch.inference_mode(False),
        full_precision(ranks.device),
    ):
        (saved,) = ranks.sums([ranks.leads and output.resumable().checkpoint.exists()])
        if resume and not saved:  # it was killed before its first checkpoint
            resume, notes = False, [*notes, "There is no checkpoint, so the run starts at step 0."]
        if ranks.leads and not (resume or overwrite):
            output.require_unused(own_config)
        ranks.wait()
        replacing = output.resumable() is not output if resume else output.holds_weights()
        folder = output.replacement if replacing else output
        for note in notes:
            log.info(note)
        if replacing:
            log.info(
                f"This run works in {folder.path}, with its own config.yaml. "
                f"The earlier one stays in {output.path} until it is done."
            )
        trainer = _trainer(config, folder, ranks, resume)
        snapshots = Snapshots(trainer, folder)
        _describe(trainer)
        # Only now is anything changed: a mistake in the config or the data has cost nothing.
        with output.replacement.set_aside() if ranks.leads and overwrite else nullcontext():
            try:
                if ranks.leads:
                    if overwrite:
                        folder.clear()
                    folder.path.mkdir(exist_ok=True)
                    if not own_config:
                        folder.write_config(trainer.config, trainer.potential.architecture)
                    log_file.path = folder.log
                    record_examples(folder.examples, trainer.potential, trainer.train.frames)
                if resume:
                    log.info(f"Resuming at step {trainer.position.step}")
                _train(trainer, snapshots, started)
            except Exception as error:
                if isinstance(error, DivergenceError) and snapshots.saved_step:
                    error.args = (f"{error} The last good checkpoint is {folder.checkpoint}.",)
                if ranks.leads and replacing and not snapshots.saved_step:  # it is of no worth
                    folder.remove()
                    log_file.path = output.log
                    log.info("The run that was to overwrite this one has failed. This one stays.")
                elif ranks.leads and not (resume or snapshots.saved_step or folder.best.exists()):
                    # Untrained weights would only stand in the way of the corrected command.
                    folder.last.unlink(missing_ok=True)
                    folder.checkpoint.unlink(missing_ok=True)
                raise
        best = _finish(snapshots, output, log_file)
    best.source = str(output.best)
    return best
