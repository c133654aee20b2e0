"""From ten DFT frames to a fast potential at their level of theory.

    python examples/distil.py FRAMES STRUCTURE

It fine-tunes nequix-oam-1 on the frames, and has that model teach a small one around the structure.
"""

import argparse

from ase.io import read

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("frames", help="with DFT's labels")
parser.add_argument("structure", help="such as a primitive cell")
parser.add_argument("--minutes", type=float, default=5, help="for each of the two steps")
parser.add_argument("--output", default="runs/distil")
options = parser.parse_args()

teacher = minidp.train(
    {
        "data": {"train": options.frames},
        "training": {"init_from": "nequix-oam-1", "minutes": options.minutes},
        "output": f"{options.output}/teacher",
    }
)
print("The teacher is ready. Learning from it.")
atoms, folder = read(options.structure), f"{options.output}/student"
student = minidp.learn(
    [atoms], teacher, minutes=options.minutes, model={"preset": "small"}, output=folder
)
result = minidp.check(student, structures=[atoms], against=teacher)
for name, row in result["simulations"][0]["table"].items():
    if None not in row.values():
        print(f"{name}: {row['model']:z.4g}, and the teacher's {row['against']:z.4g}")
print(f"{result['verdict']} The model is {student.source}")
