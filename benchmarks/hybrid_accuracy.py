"""Neural and hybrid models on the real test records, with their intervals and their C.

python -m benchmarks.hybrid_accuracy [SPLIT...] [--model NAME]... [--set KEY=VALUE]...
"""

import argparse
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.datasets import splits
from torquefit.cli.options import assignments
from torquefit.estimation.posterior import Posterior
from torquefit.exports.c_check import self_test
from torquefit.exports.c_model import write_c
from torquefit.identify.comparison import fit_all
from torquefit.identify.families import recipes
from torquefit.identify.prepare import prepare
from torquefit.identify.scoring import HeldOut
from torquefit.numerics.metrics import rmse, spread
from torquefit.numerics.precision import float64

HEADER = [
    *("Split", "Model", "Training folds", "Test NRMSE", "Over physical", "In motion"),
    *("One step, from measured torque", "90% interval covers", "Fit [CPU s]", "C [µs]"),
]


def all_splits():
    """The prescribed splits, and other pairings of the same logs to strain the fallback."""
    known = splits()

    def pair(name, *logs):
        folder = known[name].train[0].parent
        return replace(
            known[name], train=[folder / log for log in logs[:-1]], test=[folder / logs[-1]]
        )

    return known | {
        "kr300-one-log": pair("kr300", "train_01.csv", "train_09.csv"),
        "kr300-fast-reversed": pair("kr300-fast", "B.csv", "A.csv"),
        "ur10e-reversed": pair("ur10e", "validate.csv", "train.csv"),
        "ur10e-new-payload": pair("ur10e", "unloaded.csv", "loaded.csv"),
        "lwr4-reversed": pair("lwr4", "measurements_3.npz", "measurements_2.npz"),
        "lwr4-same-motion": pair("lwr4", "measurements_2.npz", "measurements_1.npz"),
        "lwr4-repeated": pair("lwr4", *(f"measurements_{index}.npz" for index in (1, 2, 3))),
        "ur10e-two-logs": pair("ur10e", "validate.csv", "unloaded.csv", "train.csv"),
    }


def in_motion(split, score, measured):
    """On the KR300 benchmark, samples 75 to 524 of each run; elsewhere, as `fit` reports it."""
    if split != "kr300":
        return score.in_motion.mean()
    moving = np.isin(np.arange(len(measured)) % 606, np.arange(75, 525))
    return np.mean(rmse(score.predicted[moving], measured[moving]) / spread(measured))


def microseconds(model):
    with tempfile.TemporaryDirectory() as folder:
        write_c(model, Path(folder))
        return 1e6 * self_test(folder)["torque"]


def compare(split, chosen):
    robot, setup, train, test = all_splits()[split].read()
    problem = prepare(robot, setup, train)
    held, reference = HeldOut(test, problem.conditioning), None
    for recipe in chosen:
        started = time.process_time()
        (entry,) = fit_all(problem, [recipe]).entries
        fitted, seconds = entry.fitted, time.process_time() - started
        score = held.score(fitted.model, entry.interval, Posterior.from_facts(fitted.details))
        reference = reference or score.nrmse.mean()
        yield [
            split,
            recipe.name + " (fell back)" * fitted.details.get("fell_back", False),
            problem.error(fitted.out_of_fold).mean(),
            score.nrmse.mean(),
            score.nrmse.mean() / reference,
            in_motion(split, score, held.measured),
            *(None if each is None else each.mean() for each in (score.one_step, score.coverage)),
            seconds,
            microseconds(fitted.model) if split == "kr300" else None,
        ]


@float64
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("split", nargs="*", default=list(all_splits()))
    parser.add_argument("--model", action="append")
    parser.add_argument("--set", action="append")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    names = ["physical", *(args.model or ["hybrid", "neural"])]
    chosen = recipes(names, assignments("--set", args.set))
    print_table(HEADER, [row for split in args.split for row in compare(split, chosen)])


if __name__ == "__main__":
    main()
