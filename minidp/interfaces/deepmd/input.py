"""A DeePMD-kit training input, as our config."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from minidp.core.errors import InputError
from minidp.interfaces.deepmd.model import read_model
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
    "enable_compile enable_tf32",
)
_DATA = Options({"systems": REQUIRED, "batch_size": "auto"}, {"auto_prob": ["prob_sys_size"]})
_VALIDATION = Options({"systems": REQUIRED}, ignored="batch_size numb_btch auto_prob sys_probs")
_RATE = Options(
    {"start_lr": REQUIRED, "stop_lr": None, "stop_lr_ratio": None, "warmup_steps": 0}
    | {"warmup_ratio": None, "decay_steps": 5000, "decay_rate": None, "smooth": False},
    {"type": ["exp"]},
    "scale_by_worker",
)
_OPTIMIZER = Options({"type": "Adam", "adam_beta1": 0.9, "adam_beta2": 0.999, "weight_decay": None})
_LOSS = Options(
    {"start_pref_e": 0.02, "limit_pref_e": 1.0, "start_pref_f": 1000.0, "limit_pref_f": 1.0}
    | {"start_pref_v": 0.0, "limit_pref_v": 0.0},
    {"type": ["ener"], "loss_func": ["mse"]},
    "huber_delta",
)
MOST_VALIDATIONS = 100  # each of ours measures every validation frame


def is_deepmd_input(settings: Mapping[str, Any]) -> bool:
    model, training = (
        s if isinstance(s := settings.get(k), dict) else {} for k in ("model", "training")
    )
    return "training_data" in training or bool({"descriptor", "model_dict"} & model.keys())


def _batches(reader: Reader, size: Any) -> dict[str, Any]:
    if isinstance(size, list) and len(set(size)) == 1:
        size = size[0]
    if isinstance(size, int | float):
        return {"batch_size": size}
    if rule := re.fullmatch(r"(auto|max|mixed):(\d+)", "auto:32" if size == "auto" else str(size)):
        keys = {"auto": "batch_min_atoms", "max": "batch_atoms", "mixed": "batch_size"}
        return {keys[rule[1]]: int(rule[2])}
    reader.refuse("training_data.batch_size", size)
    return {}


def _schedule(reader: Reader, given: Any, steps: int) -> dict[str, Any]:
    rate = reader.section("learning_rate", given, _RATE)
    start, ratio, factor = rate["start_lr"], rate["stop_lr_ratio"], rate["decay_rate"]
    if (rate["stop_lr"] is None) == (ratio is None):
        raise InputError(f"{reader.source}: give one of learning_rate.stop_lr and stop_lr_ratio.")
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
    usual = 1e-3 if kind == "AdamW" else 0.0
    if kind not in ("Adam", "AdamW"):
        reader.refuse("optimizer.type", kind)
    elif kind == "Adam" and decay:
        reader.refuse("optimizer.weight_decay with Adam", decay)
    return {
        "optimizer": "adamw",
        "adam_betas": [found["adam_beta1"], found["adam_beta2"]],
        "weight_decay": usual if decay is None else decay,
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
    }


def _most_neighbors(frames: Any, radius: float) -> int:
    from minidp.core.structure import Reach
    from minidp.graph import find_neighbors

    reach = Reach(radius)
    return max(int(find_neighbors(frame.structure, reach).counts.max()) for frame in frames)


def _translate(reader: Reader, settings: Mapping[str, Any]) -> dict[str, Any]:
    top = reader.section("", settings, _TOP)
    training = reader.section("training", top["training"], _TRAINING)
    train = reader.section("training_data", training["training_data"], _DATA)
    data: dict[str, Any] = {"train": train["systems"], "valid_fraction": 0}
    if valid := training["validation_data"]:
        data["valid"] = reader.section("validation_data", valid, _VALIDATION)["systems"]

    @cache
    def frames() -> Any:
        from minidp.data import read_data

        return read_data(data["train"], type_map=top["model"]["type_map"])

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
    ours |= _batches(reader, train["batch_size"]) | _schedule(reader, top["learning_rate"], steps)
    ours |= _optimizer(reader, top["optimizer"]) | _loss(reader, top["loss"])
    return {"data": data, "model": model, "training": ours}


def translate_input(settings: Mapping[str, Any], source: str) -> tuple[dict[str, Any], list[str]]:
    """Our settings, and notes for the log."""
    reader = Reader(source)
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
