"""A DeePMD-kit training input, as our config."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from minidp.core.errors import InputError
from minidp.interfaces.deepmd.model import read_model, refuse_dpa4
from minidp.interfaces.deepmd.options import REQUIRED, Options, Reader

_TOP = Options(
    {
        "model": REQUIRED,
        "training": REQUIRED,
        "learning_rate": REQUIRED,
        "loss": {},
        "optimizer": {},
    },
    ignored="validating",
)
_TRAINING = Options(
    {"training_data": REQUIRED, "validation_data": None, "numb_steps": None, "numb_epoch": None}
    | {"seed": 0, "gradient_max_norm": None, "enable_ema": False, "ema_decay": 0.999}
    | {"disp_freq": 1000},
    {"acc_freq": [1]},
    "stat_file stat_file_mode disp_file save_freq save_dir save_ckpt max_ckpt_keep ckpt_keep_ratio "
    "ema_ckpt_keep disp_training time_training disp_avg profiling profiling_file enable_profiler "
    "tensorboard tensorboard_log_dir tensorboard_freq zero_stage neighbor_graph_method "
    "enable_compile enable_tf32 numb_test",
)
_DATA = Options(
    {"systems": REQUIRED, "batch_size": "auto"}, {"auto_prob": ["prob_sys_size"]}, "set_prefix"
)
_VALIDATION = Options(
    {"systems": REQUIRED}, ignored="batch_size numb_btch auto_prob sys_probs set_prefix"
)
_RATE = Options(
    {"start_lr": REQUIRED, "stop_lr": None, "stop_lr_ratio": None, "warmup_steps": 0}
    | {"warmup_ratio": None, "decay_steps": 5000, "decay_rate": None, "smooth": False},
    {"type": ["exp"]},
    "scale_by_worker",
)
_OPTIMIZER = Options({"type": "Adam", "adam_beta1": 0.9, "adam_beta2": 0.999, "weight_decay": 0.0})
_LOSS = Options(
    {"start_pref_e": 0.02, "limit_pref_e": 1.0, "start_pref_f": 1000.0, "limit_pref_f": 1.0}
    | {"start_pref_v": 0.0, "limit_pref_v": 0.0},
    {"type": ["ener"], "loss_func": ["mse"]},
    "huber_delta",
)
_BATCH_RULES = {"auto": ["batch_min_atoms"], "mixed": ["batch_size"], "max": ["batch_atoms"]}
_BATCH_RULES |= {"mix": ["batch_atoms"], "filter": ["batch_atoms", "max_frame_atoms"]}
MOST_VALIDATIONS = 100  # each of ours measures every validation frame


def is_deepmd_input(settings: Mapping[str, Any]) -> bool:
    model, training = (
        s if isinstance(s := settings.get(k), dict) else {} for k in ("model", "training")
    )
    return "training_data" in training or bool({"descriptor", "model_dict"} & model.keys())


def _modern(settings: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Move the keys that older releases had in `training` to where DeePMD-kit 3.2 moves them."""
    if not isinstance(settings.get("training"), Mapping):
        return dict(settings)
    training, result = dict(settings["training"]), dict(settings)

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
    result["optimizer"] = (settings.get("optimizer") or {}) | optimizer
    return result | {"training": training, "learning_rate": rate | warmup}


def _batches(reader: Reader, size: Any) -> dict[str, Any]:
    if isinstance(size, list) and len(set(size)) == 1:
        size = size[0]
    if isinstance(size, int | float):
        return {"batch_size": size}
    rule, _, count = ("auto:32" if size == "auto" else str(size)).partition(":")
    if rule in _BATCH_RULES and count.isdecimal():
        return dict.fromkeys(_BATCH_RULES[rule], int(count))
    reader.refuse("training_data.batch_size", size)
    return {}


def _schedule(reader: Reader, given: Any, steps: int) -> dict[str, Any]:
    rate = reader.section("learning_rate", given, _RATE)
    start, ratio, factor = rate["start_lr"], rate["stop_lr_ratio"], rate["decay_rate"]
    if (rate["stop_lr"] is None) == (ratio is None):
        raise InputError(f"{reader.source}: give one of learning_rate.stop_lr and stop_lr_ratio.")
    if rate["warmup_steps"] and rate["warmup_ratio"] is not None:
        raise InputError(f"{reader.source}: give only one of warmup_steps and warmup_ratio.")
    warm = int(rate["warmup_ratio"] * steps) if rate["warmup_ratio"] else rate["warmup_steps"]
    every, falling = rate["decay_steps"], steps - warm
    if factor is None and every >= falling:  # DeePMD-kit's rule for a short run
        every = 100 if falling // 10 > 100 else falling // 100 + 1
    if rate["smooth"]:
        every, factor = 1, factor and factor ** (1 / every)
    return {
        "schedule": "exponential",
        "learning_rate": start,
        "final_learning_rate": max(rate["stop_lr"] if ratio is None else start * ratio, 1e-10),
        "decay_steps": every,
        "decay_factor": factor,
        "warmup": warm / max(steps, 1),
    }


def _optimizer(reader: Reader, given: Any) -> dict[str, Any]:
    found = reader.section("optimizer", given, _OPTIMIZER)
    kind, decay = found["type"], found["weight_decay"]
    if kind not in ("Adam", "AdamW"):
        reader.refuse("optimizer.type", kind)
    elif kind == "Adam" and decay:
        reader.refuse("optimizer.weight_decay with Adam", decay)
    return {
        "optimizer": "adamw",
        "adam_betas": [found["adam_beta1"], found["adam_beta2"]],
        "weight_decay": decay,
    }


def _loss(reader: Reader, given: Any) -> dict[str, Any]:
    found = reader.section("loss", given, _LOSS)
    pairs = [(found[f"start_pref_{x}"], found[f"limit_pref_{x}"]) for x in "efv"]
    # DeePMD-kit drops a term if either of its prefactors is zero.
    energy, forces, virial = (limit if start else 0.0 for start, limit in pairs)
    return {
        "loss": "squared",
        "start_weights": [start for start, _ in pairs],
        "energy_weight": energy,
        "forces_weight": forces,
        "stress_weight": virial,
        "dipole_weight": 0,
    }


def _most_neighbors(frames: Any, radius: float) -> int:
    from minidp.core.structure import Reach
    from minidp.graph import find_neighbors

    reach = Reach(radius)
    return max(int(find_neighbors(frame.structure, reach).counts.max()) for frame in frames)


def _translate(reader: Reader, settings: Mapping[str, Any]) -> dict[str, Any]:
    top = reader.section("", _modern(settings, reader.source), _TOP)
    training = reader.section("training", top["training"], _TRAINING)
    train = reader.section("training_data", training["training_data"], _DATA)
    data: dict[str, Any] = {"train": train["systems"], "valid_fraction": 0}
    if valid := training["validation_data"]:
        data["valid"] = reader.section("validation_data", valid, _VALIDATION)["systems"]

    batches = _batches(reader, train["batch_size"])

    @cache
    def frames() -> Any:
        from minidp.data import read_data

        found = read_data(data["train"], type_map=top["model"]["type_map"])
        return found.select(found.sizes <= batches.get("max_frame_atoms", math.inf)) or found

    def sel(value: Any, radius: float) -> Any:
        if not (rule := re.fullmatch(r"auto(?::([\d.]+))?", str(value))):
            return value
        return 4 * math.ceil(int(_most_neighbors(frames(), radius) * float(rule[1] or 1.1)) / 4)

    model, frozen = read_model(reader, top["model"], sel)
    data["type_map"] = model["elements"]
    if (steps := training["numb_steps"]) is None:
        reader.refuse("a run without training.numb_steps; numb_epoch", training["numb_epoch"])
    steps = int(steps or 0)
    ours = {
        "steps": steps,
        "seed": training["seed"],
        "initialization": "fan_sum",
        "freeze": frozen,
        "clip_norm": training["gradient_max_norm"] or None,
        "average_decay": training["ema_decay"] if training["enable_ema"] else 0,
        "validations": min(
            max(steps // training["disp_freq"], 1), MOST_VALIDATIONS if valid else 10
        ),
    }
    ours |= batches | _schedule(reader, top["learning_rate"], steps)
    ours |= _optimizer(reader, top["optimizer"]) | _loss(reader, top["loss"])
    return {"data": data, "model": model, "training": ours}


def translate_input(settings: Mapping[str, Any], source: str) -> tuple[dict[str, Any], list[str]]:
    """Our settings, and notes for the log."""
    reader = Reader(source)
    refuse_dpa4(settings.get("model"), source)
    if isinstance(model := settings.get("model"), dict) and "model_dict" in model:
        reader.refuse("multi-task training: model.model_dict", "…")
        reader.finish()
    try:
        result = _translate(reader, settings)
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{source}: a value has the wrong type or is zero ({error}). "
            "Compare it with a working input."
        ) from error
    reader.finish()
    notes = [f"{source} is a DeePMD-kit input. config.yaml in the output shows it in our terms."]
    if reader.ignored:
        notes.append(f"Ignored, as they do not change what is trained: {', '.join(reader.ignored)}")
    return result, notes
