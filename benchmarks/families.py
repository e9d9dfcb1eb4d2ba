"""Every model family on real robots: error against amount of data, extrapolation and roll-outs.

    python -m benchmarks.families [--data ur10e kr300 pendulum] [--shares 1 0.3 0.1] [--keep FILE]

Each family is fitted with its defaults, and scored on the test record. A run on all three robots
also redraws the figures in docs/figures.
"""

import argparse
import json
import logging
import time
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import print_table
from benchmarks.datasets import splits
from benchmarks.families_figures import TITLES, draw
from benchmarks.rollouts import HORIZONS, Windows
from torquefit import parts
from torquefit.codegen import native
from torquefit.identify.families import STRUCTURED, recipes
from torquefit.identify.prepare import prepare
from torquefit.logs.conditioning import condition, steps
from torquefit.logs.motion import Motion
from torquefit.numerics.metrics import rmse, spread
from torquefit.numerics.precision import float64

ON_PHYSICS = ("parametric", "gp", "gp-kernel", "gp-recursive", "lwpr", "actuator")
MODELS = [
    "physical",
    "hybrid",
    *sorted(STRUCTURED, key=lambda name: name not in ON_PHYSICS),
    "neural",
    "continuous",
]
BASELINES = [f"{kind} {how}" for kind in ("forward", "transition") for how in ("gp", "network")]


def shortened(recordings, share):
    """The first `share` of the usable rows."""
    left, kept = round(share * sum(r.usable.sum() for r in recordings)), []
    for recording in recordings:
        usable = recording.usable & (np.cumsum(recording.usable) <= left)
        left -= usable.sum()
        if usable.any():
            kept.append(replace(recording, usable=usable))
    return kept


class Test:
    """The test record, with the quarter of its rows that lie farthest from the training rows."""

    def __init__(self, problem, recording):
        self.recording, self.use = recording, recording.usable
        self.motion = condition(recording, problem.conditioning, set(Motion._fields) - {"ref"})
        seen = problem.stack([np.hstack(run.motion[:3]) for run in problem.runs])
        tree = KDTree(seen[:: 1 + len(seen) // 5000] / seen.std(axis=0))
        distance = tree.query(np.hstack(self.motion[:3]) / seen.std(axis=0))[0]
        self.far = self.use & (distance > np.quantile(distance[self.use], 0.75))
        self.windows = Windows(recording, self.motion)

    def error(self, predicted, rows):
        measured = self.recording.tau
        return float(np.mean(rmse(predicted[rows], measured[rows]) / spread(measured[self.use])))

    def score(self, model, name, whole):
        def advance(_, state, row):
            std = model.details(state, *row)["std"] if whole and "gp" in name else jnp.zeros(0)
            state, tau = model.step(state, *row)
            return state, (state, tau, std)

        rows = (self.motion.only(model.inputs), steps(self.recording.time))
        states, tau, std = native.scan_rows(advance)(None, model.initial_state(), rows)[1]
        result = {"nrmse": self.error(tau, self.use), "far": self.error(tau, self.far)}
        if std.size:
            result["covered"] = np.mean((np.abs(tau - self.recording.tau) < 1.96 * std)[self.use])
        if whole and model.has_forward_dynamics:
            result["rollout"] = self.windows.of_model(model, states)
        return result


def baseline(problem, test, name):
    """The roll-outs of a black box, which learns from the logs resampled at 50 Hz or less."""
    kind, how = name.split()
    step, columns = max(0.02, 1 / test.recording.rate), []
    for run in problem.runs:
        times = np.arange(run.time[run.use][0], run.time[run.use][-1] - step, step)
        signals = [(x, 0) for x in (*run.motion[:3], run.tau)] + [(x, step) for x in run.motion[:2]]
        if kind == "transition":
            signals[3] = (run.tau, step / 2)
        columns.append(
            [np.column_stack([np.interp(times + d, run.time, c) for c in x.T]) for x, d in signals]
        )
    names = ("q", "qd", "qdd", "tau", "next_q", "next_qd")
    arrays = dict(zip(names, map(np.vstack, zip(*columns, strict=True)), strict=True))
    return {"rollout": test.windows.of_baseline(parts.fit_baseline(kind, how, **arrays), step)}


@float64
def measure(data, share, models, results, keep):
    """Fill in what `results` lacks."""
    names = [n for n in models if share == 1 or n not in BASELINES]
    names = [n for n in names if f"{data}/{share:g}/{n}" not in results]
    if not names:
        return
    robot, setup, train, (recording,) = splits()[data].read()
    problem = prepare(robot, setup, shortened(train, share))
    test = Test(problem, recording)
    results[f"{data}/{share:g}/constant speed"] = {"rollout": test.windows.of_coasting()}
    for name in dict.fromkeys(["physical", *names]):
        start = time.process_time()
        if name in BASELINES:
            result = baseline(problem, test, name)
        else:
            model = recipes([name], {})[0].fit(problem).model
            result = {"seconds": time.process_time() - start} | test.score(model, name, share == 1)
        results[f"{data}/{share:g}/{name}"] = result
        if keep:
            keep.write_text(json.dumps(results, indent=1))


def show(data, shares, models, results):
    rows = []
    for name in (*models, "constant speed"):
        whole = results.get(f"{data}/1/{name}", {})
        errors = [results.get(f"{data}/{share:g}/{name}", {}).get("nrmse") for share in shares]
        rollout = whole.get("rollout", [None] * len(HORIZONS))
        rows.append(
            [name, *errors, whole.get("far"), *rollout, whole.get("covered"), whole.get("seconds")]
        )
    header = [data, *(f"{share:.0%}" for share in shares), "far"]
    print_table([*header, *(f"{h} s [rad]" for h in HORIZONS), "within 95%", "CPU s"], rows)
    print()


def summarise(names, results):
    """The table of docs/reproduction.md."""
    rows = []
    for name in names:
        found = [results.get(f"{data}/1/{name}", {}) for data in TITLES]
        errors = [each.get("nrmse") for each in found]
        rows.append([name, *errors, *(each.get("rollout", [None])[-1] for each in found)])
    titles = [f"{what}, {t}" for what in ("NRMSE", "Roll-out") for t in TITLES.values()]
    print_table(["Model", *titles], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", nargs="+", default=list(TITLES))
    parser.add_argument("--shares", nargs="+", type=float, default=[1, 0.3, 0.1])
    parser.add_argument("--models", nargs="+", default=[*MODELS, *BASELINES])
    parser.add_argument("--keep", type=Path, help="a JSON file of results, to resume from")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    results = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    for data in args.data:
        for share in args.shares:
            measure(data, share, args.models, results, args.keep)
        show(data, sorted(args.shares), args.models, results)
    if all(f"{data}/1/{name}" in results for data in TITLES for name in MODELS):
        names = [*MODELS, *BASELINES, "constant speed"]
        summarise(names, results)
        draw(results, names)


if __name__ == "__main__":
    main()
