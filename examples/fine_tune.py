"""Fine-tuning against training from scratch: python examples/fine_tune.py MODEL TRAIN TEST"""

import argparse
import tempfile

from ase.io import read, write

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--frames", type=int, default=20, help="how many of TRAIN to use")
parser.add_argument("--steps", type=int, default=500)
options = parser.parse_args()
family = minidp.load(options.model).architecture.family  # so that like is compared with like

with tempfile.TemporaryDirectory() as folder:
    write(f"{folder}/few.extxyz", read(options.train, f":{options.frames}"))
    for name, parent in [("from scratch", None), ("fine-tuned", options.model)]:
        training = {"init_from": parent, "steps": options.steps, "validations": 1, "report": False}
        data = {"train": f"{folder}/few.extxyz", "valid_fraction": 0}
        config = {"data": data, "model": {"family": family}, "training": training}
        model = minidp.train(config | {"output": f"{folder}/{name}"})
        print(
            f"{name}, test force RMSE: {minidp.test(model, options.test)['forces_rmse']:.4f} eV/Å"
        )
