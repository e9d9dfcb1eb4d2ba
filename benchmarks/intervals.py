"""How much of another recording the 90% interval of `physical` covers, and how wide it is."""

import logging
import sys
from dataclasses import replace

import numpy as np

import torquefit
from benchmarks.common import print_table
from benchmarks.datasets import splits
from torquefit.estimation.runs import usable_rows


def row(name, split):
    robot, setup, train, (test,) = split.read()
    model = torquefit.fit(robot, train, validate=test, setup=setup).model
    frame, rows = torquefit.predict(model, test, details=True), usable_rows(test)
    tau, lower, upper = (
        frame.select(f"{key}_{joint}" for joint in test.joints).to_numpy()[rows]
        for key in ("tau", "lower", "upper")
    )
    measured = test.tau[rows]
    width = (upper - lower).mean(axis=0) / np.sqrt(np.square(measured - tau).mean(axis=0))
    return [name, f"{np.mean((lower <= measured) & (measured <= upper)):.1%}", width.mean()]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    chosen = splits()
    chosen["kr300, one log"] = replace(chosen["kr300"], train=chosen["kr300"].train[:1])
    rows = [row(name, chosen[name]) for name in sys.argv[1:] or chosen]
    print_table(["Data", "Covered", "Width, in RMS errors"], rows)
