"""A force call and a training step here and in an earlier release, taking turns."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import hardware, parser_for, print_table, spread
from speed import ONE, Contender

# Run by the release, so that both can open the files.
MAKE_MODELS = """
import sys, minidp
minidp.import_deepmd(f"{sys.argv[1]}/deepmd/water-L6.pt").save("DPA3-L6")
config = {"data": {"train": f"{sys.argv[1]}/data/water/data_0"}, "training": {"steps": 0}}
for family in ("dpa3", "equivariant"):
    minidp.train(config, [f"model.family={family}"], overwrite=True).save(family)
"""


def in_turns(pair: list[Contender], rounds: int, *request: object) -> list[str]:
    times = np.empty((rounds + 3, 2))
    for index in range(rounds + 3):
        for which in (index % 2, 1 - index % 2):
            times[index, which] = pair[which](*request)
    theirs, ours = times[3:].T  # the first three warm up
    return [spread(theirs, 1e3), spread(ours, 1e3), spread(ours / theirs)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("release", type=lambda p: Path(p).absolute(), help="its environment")
    parser.add_argument("--rounds", type=int, default=30)
    options, rows = parser.parse_args(), []
    python = options.release / "bin/python"
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        subprocess.run([python, "-c", MAKE_MODELS, options.inputs], cwd=scratch, check=True)
        for name in ("DPA3-L6", "dpa3", "equivariant"):
            options.model = options.scratch / name
            pair = [Contender("native", options, python), Contender("native", options)]
            for task, repeat, calls in [("192 atoms", ONE, 3), ("15 atoms", None, 30)]:
                cells = in_turns(pair, options.rounds, "force_call", repeat, calls)
                rows.append([name, f"Force call, {task}", *cells])
            for ask in pair:
                ask("train", "muon", options.rounds + 10)
            rows.append([name, "Training step", *in_turns(pair, options.rounds, "go on")])
            for ask in pair:
                ask.process.kill()  # what follows the last step is not measured
                ask.close()
    print_table(["Model", "", "The release (ms)", "This checkout (ms)", "Ratio"], rows)


if __name__ == "__main__":
    main()
