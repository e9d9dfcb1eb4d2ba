"""`learn` beside PyTorch and deepSI, in processor time on one core.

python -m benchmarks.learn_speed [step|race|memory ...] --peers PYTHON_WITH_TORCH_AND_DEEPSI
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks import learn_data
from benchmarks.common import DATA, best_seconds, print_table
from benchmarks.learn_simulated import wiener_hammerstein
from torquefit.logs.read import read_signals
from torquefit.numerics.precision import float64
from torquefit.progress import silent
from torquefit.statespace.training.adam import STEPS_PER_CALL, adam_for
from torquefit.statespace.training.networks import with_networks
from torquefit.statespace.training.prepare import prepare
from torquefit.statespace.training.run import Checkpoint
from torquefit.statespace.training.settings import Settings
from torquefit.statespace.training.trials import Trainer
from torquefit.workflows.learn import learn

THESIS = Settings(
    states=6, hidden=(64, 64), activation="leaky_relu", output_network=True, integrator="rk4",
    initial_state="encoder", lag=5, horizon=128, batch=64, optimizer="adam", start="random",
    weight_decay=1e-8, learning_rate=3e-3, iterations=200,
)  # fmt: skip
QUICK = {"structure": "outputs", "states": 2, "effort": 0.01, "iterations": 40, "ensemble": 5}


def peer(python, *arguments):
    script, data = Path(__file__).with_name("learn_peers.py"), DATA / "tanks" / "dataBenchmark.mat"
    command = [python, "-P", script, arguments[0], data, *map(str, arguments[1:])]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


@float64
def step(arguments):
    task, _ = prepare([read_signals(learn_data.tanks().train[0], ["u", "y"])], 1, THESIS)
    linear = Trainer(task, Checkpoint(), silent, 1.0, 6).linear.get("latent", 6, "constant")[0]
    start = with_networks(task, linear, THESIS, np.random.default_rng(0))
    adam = adam_for(task, None, start, THESIS, 0.0, 0)
    state = adam.begin()
    ours = best_seconds(lambda: adam.advance(state, 0), 3, time.process_time) / STEPS_PER_CALL
    theirs = peer(arguments.peers, "step")["seconds"]
    print_table(
        ["Training step", "torquefit, ms", "PyTorch, ms", "Ratio"],
        [["thesis tanks", 1e3 * ours, 1e3 * theirs, theirs / ours]],
    )


def race(arguments):
    """The first seed compiles the kernels into an empty cache; the others find them there."""
    tanks, rows = learn_data.tanks(), []
    for seed in range(arguments.seeds):
        began = learn_data.cpu_seconds()
        model = tanks.learn(seed=seed, **QUICK).model
        seconds = learn_data.cpu_seconds() - began
        theirs = peer(arguments.peers, "race", seed, arguments.limit)
        ratio = theirs["seconds"] / seconds
        rows.append([seed, tanks.error(model), seconds, theirs["error"], theirs["seconds"], ratio])
    print_table(["Seed", "torquefit, V", "s", "deepSI, V", "s", "Ratio"], rows)
    print("Where deepSI is still above 0.30 V, it ran out of time and the ratio is a lower bound.")


def memory(_):
    rows = []
    for count in (20_000, 100_000, 1_000_000):
        rate, u, y = wiener_hammerstein(np.random.default_rng(0), count)
        log = {"time": np.arange(count) / rate, "u": u, "y": y}
        tracemalloc.start()
        learn(log, inputs="u", outputs="y", **QUICK | {"iterations": 5, "ensemble": 1})
        rows.append([count, 24 * count / 2**20, tracemalloc.get_traced_memory()[1] / 2**20])
        tracemalloc.stop()
    print_table(["Rows (simulated)", "Data, MB", "Peak of arrays, MB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["race", "step", "memory"])
    parser.add_argument("--peers", default=sys.executable)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=int, default=300, help="deepSI's most seconds for a seed")
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORQUEFIT_CACHE"] = cache
        for part in arguments.parts:
            {"step": step, "race": race, "memory": memory}[part](arguments)


if __name__ == "__main__":
    main()
