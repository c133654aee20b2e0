"""A DeePMD-kit training input, as our config."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from minidp.core.errors import InputError
from minidp.core.structure import Reach
from minidp.interfaces.deepmd.model import read_model, refuse_dpa4
from minidp.interfaces.deepmd.options import Options

_IGNORED = (  # in `training`
    "stat_file stat_file_mode disp_file save_freq save_dir save_ckpt max_ckpt_keep ckpt_keep_ratio "
    "ema_ckpt_keep disp_training time_training disp_avg profiling profiling_file enable_profiler "
    "tensorboard tensorboard_log_dir tensorboard_freq zero_stage neighbor_graph_method "
    "enable_compile enable_tf32 numb_test"
)
_BATCH_RULES = {"auto": ["batch_min_atoms"], "mixed": ["batch_size"], "max": ["batch_atoms"]}
_BATCH_RULES |= {"mix": ["batch_atoms"], "filter": ["batch_atoms", "max_frame_atoms"]}
# For each label: DeePMD-kit's letter, and its default prefactors at the start and at the end.
_PREFACTORS = {"energy": ("e", 0.02, 1.0), "forces": ("f", 1000.0, 1.0), "stress": ("v", 0.0, 0.0)}
MOST_VALIDATIONS = 100  # each of ours measures every validation frame


def is_deepmd_input(settings: Mapping[str, Any]) -> bool:
    marks = [("training", "training_data"), ("model", "descriptor"), ("model", "model_dict")]
    return any(isinstance(settings.get(top), dict) and key in settings[top] for top, key in marks)


def _modern(settings: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Move the keys that older releases had in `training` to where DeePMD-kit 3.2 moves them."""
    if not isinstance(settings.get("training"), Mapping):
        return dict(settings)
    training = dict(settings["training"])

    def taken(keys: str) -> dict[str, Any]:
        return {key: training.pop(key) for key in keys.split() if key in training}

    rate = dict(settings.get("learning_rate") or {})
    if "systems" in training and "training_data" not in training:  # version 1
        training["training_data"] = taken("systems set_prefix batch_size auto_prob auto_prob_style")
        if "decay_rate" in rate and {"start_lr", "decay_steps"} <= rate.keys():
            falls = training.get("stop_batch", 0) / rate["decay_steps"]
            rate["stop_lr"] = rate["start_lr"] * rate.pop("decay_rate") ** falls
    warmup = taken("warmup_steps warmup_ratio warmup_start_factor")
    if twice := warmup.keys() & rate.keys():
        raise InputError(f"{source}: training and learning_rate both have {min(twice)}. Keep one.")
    optimizer = taken("opt_type weight_decay adam_beta1 adam_beta2")
    optimizer = {key.removeprefix("opt_"): value for key, value in optimizer.items()}
    optimizer = (settings.get("optimizer") or {}) | optimizer
    return dict(settings, training=training, learning_rate=rate | warmup, optimizer=optimizer)


def _batches(data: Options) -> dict[str, Any]:
    size = data.get("batch_size", "auto")
    if isinstance(size, list) and len(set(size)) == 1:
        size = size[0]
    if isinstance(size, int | float):
        return {"batch_size": size}
    rule, _, count = ("auto:32" if size == "auto" else str(size)).partition(":")
    if rule in _BATCH_RULES and count.isdecimal():
        return dict.fromkeys(_BATCH_RULES[rule], int(count))
    data.refused["training_data.batch_size"] = size
    return {}


def _schedule(rate: Options, steps: int) -> dict[str, Any]:
    start = rate.get("start_lr")
    stop, stop_ratio = rate.get("stop_lr", None), rate.get("stop_lr_ratio", None)
    if (stop is None) == (stop_ratio is None):
        raise InputError(f"{rate.source}: give one of learning_rate.stop_lr and stop_lr_ratio.")
    warm, warm_ratio = rate.get("warmup_steps", 0), rate.get("warmup_ratio", None)
    if warm and warm_ratio is not None:
        raise InputError(f"{rate.source}: give only one of warmup_steps and warmup_ratio.")
    warm = int(warm_ratio * steps) if warm_ratio else warm
    every, factor = rate.get("decay_steps", 5000), rate.get("decay_rate", None)
    falling = steps - warm
    if factor is None and every >= falling:  # DeePMD-kit's rule for a short run
        every = 100 if falling // 10 > 100 else falling // 100 + 1
    if rate.get("smooth", False):
        every, factor = 1, factor and factor ** (1 / every)
    return {
        "schedule": "exponential",
        "learning_rate": start,
        "final_learning_rate": max(stop if stop_ratio is None else start * stop_ratio, 1e-10),
        "decay_steps": every,
        "decay_factor": factor,
        "warmup": warm / max(steps, 1),
    }


def _optimizer(optimizer: Options) -> dict[str, Any]:
    kind, decay = optimizer.get("type", "Adam"), optimizer.get("weight_decay", 0.0)
    if kind not in ("Adam", "AdamW"):
        optimizer.refused["optimizer.type"] = kind
    elif kind == "Adam" and decay:
        optimizer.refused["optimizer.weight_decay with Adam"] = decay
    betas = [optimizer.get("adam_beta1", 0.9), optimizer.get("adam_beta2", 0.999)]
    return {"optimizer": "adamw", "adam_betas": betas, "weight_decay": decay}


def _loss(loss: Options) -> dict[str, Any]:
    ours: dict[str, Any] = {"loss": "squared", "start_weights": [], "dipole_weight": 0}
    for label, (letter, start, limit) in _PREFACTORS.items():
        start = loss.get(f"start_pref_{letter}", start)
        limit = loss.get(f"limit_pref_{letter}", limit)
        ours["start_weights"].append(start)
        # DeePMD-kit drops a term if either of its prefactors is zero.
        ours[f"{label}_weight"] = limit if start else 0.0
    return ours


def _translate(top: Options) -> dict[str, Any]:
    training = top.section("training", _IGNORED, acc_freq=[1])
    train = training.section("training_data", "set_prefix", auto_prob=["prob_sys_size"])
    data: dict[str, Any] = {"train": train.get("systems"), "valid_fraction": 0}
    if training.get("validation_data", None):
        ignored = "batch_size numb_btch auto_prob sys_probs set_prefix"
        data["valid"] = training.section("validation_data", ignored).get("systems")
    batches = _batches(train)

    @cache
    def frames() -> Any:
        from minidp.data import read_data

        found = read_data(data["train"], type_map=top.get("model")["type_map"])
        return found.select(found.sizes <= batches.get("max_frame_atoms", math.inf)) or found

    def sel(value: Any, radius: float) -> Any:
        if not (rule := re.fullmatch(r"auto(?::([\d.]+))?", str(value))):
            return value
        from minidp.graph import find_neighbors

        most = max(find_neighbors(f.structure, Reach(radius)).counts.max() for f in frames())
        return 4 * math.ceil(int(int(most) * float(rule[1] or 1.1)) / 4)

    model, frozen = read_model(top, sel)
    data["type_map"] = model["elements"]
    steps, epochs = training.get("numb_steps", None), training.get("numb_epoch", None)
    if steps is None:
        top.refused["a run without training.numb_steps; numb_epoch"] = epochs
    steps = int(steps or 0)
    displays = max(steps // training.get("disp_freq", 1000), 1)
    average_decay = training.get("ema_decay", 0.999)
    ours = batches | {
        "steps": steps,
        "seed": training.get("seed", 0),
        "initialization": "fan_sum",
        "freeze": frozen,
        "replay": 0,
        "clip_norm": training.get("gradient_max_norm", None) or None,
        "average_decay": average_decay if training.get("enable_ema", False) else 0,
        "validations": min(displays, MOST_VALIDATIONS if "valid" in data else 10),
    }
    ours |= _schedule(top.section("learning_rate", "scale_by_worker", type=["exp"]), steps)
    ours |= _optimizer(top.section("optimizer"))
    top.given.setdefault("loss", {})
    ours |= _loss(top.section("loss", "huber_delta", type=["ener"], loss_func=["mse"]))
    top.finish()
    return {"data": data, "model": model, "training": ours}


def translate_input(settings: Mapping[str, Any], source: str) -> tuple[dict[str, Any], list[str]]:
    """Our settings, and notes for the log."""
    model = settings.get("model")
    refuse_dpa4(model, source)
    if isinstance(model, dict) and "model_dict" in model:
        Options(source, {}, refused={"multi-task training: model.model_dict": "…"}).finish()
    try:
        top = Options(source, {"": _modern(settings, source)}).section("", "validating")
        result = _translate(top)
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{source}: a value has the wrong type or is zero ({error}). "
            "Compare it with a working input."
        ) from error
    notes = [f"{source} is a DeePMD-kit input. config.yaml in the output shows it in our terms."]
    if top.ignored:
        notes.append(f"Ignored, as they do not change what is trained: {', '.join(top.ignored)}")
    return result, notes
