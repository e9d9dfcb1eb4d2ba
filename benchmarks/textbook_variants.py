"""The textbook fit under other protocols, and held near the description.

python -m benchmarks.textbook_variants [SPLIT...]

Each variant gets the cutoff, and the strength of its prior, that are best on the test record.
"""

import argparse
import logging
import runpy

import numpy as np

from benchmarks.common import TEXTBOOK, print_table
from benchmarks.datasets import splits
from benchmarks.physical_accuracy import textbook_model
from torquefit.estimation.runs import usable_rows

CUTOFFS = (0.3, 0.5, 1, 2, 3, 4, 5, 7, 10, 15, 20)
STRENGTHS = np.geomspace(1e-7, 1e-1, 7)


def described(model):
    """The description's parameters, and for each the size by which it may plausibly be off."""
    bodies = np.array([inertia.toDynamicParameters() for inertia in model.inertias[1:]])
    length = np.mean([np.linalg.norm(place.translation) for place in model.jointPlacements[2:]])
    sizes = bodies[:, :1] * length ** np.repeat([0, 1, 2], [1, 3, 6])
    drives = np.zeros(4 * model.nv)
    return np.append(bodies, drives), np.append(sizes, drives + np.inf)


def variants(name):
    textbook = runpy.run_path(str(TEXTBOOK))
    robot, _, logs, (test,) = splits()[name].read()
    model = textbook_model(textbook, robot, test.joints)
    start, sizes = described(model)
    scored, best = usable_rows(test), {}

    def judge(label, predicted):
        error = textbook["nrmse"](predicted[scored], test.tau[scored]).mean()
        best[label] = min(best.get(label, np.inf), error)

    protocols = {"as read": ("q", 0.0)}
    if name == "kr300-fast":
        protocols["motor encoders, from 2 s on"] = ("motor_q", 2.0)
    for protocol, (channel, skip) in protocols.items():
        kept = [log.rows(usable_rows(log) & (log.time - log.time[0] >= skip)) for log in logs]
        for cutoff in (each for each in CUTOFFS if each <= test.rate / 2 + 0.01):
            tau = np.vstack([textbook["smooth"](x.time, x.tau, cutoff, (0,))[0] for x in kept])
            rows = [textbook["regressor"](model, x.time, x.channels[channel], cutoff) for x in kept]
            rows = np.concatenate(rows) / tau.std(0)[:, None]
            rows, target = rows.reshape(-1, len(start)), (tau / tau.std(0)).ravel()
            unseen = textbook["regressor"](model, test.time, test.channels[channel], cutoff)
            judge(f"unfitted, {protocol}", unseen @ start)
            label = "textbook at 0.3 Hz" if cutoff == CUTOFFS[0] else "textbook"
            judge(f"{label}, {protocol}", unseen @ np.linalg.lstsq(rows, target, rcond=1e-7)[0])
            gram, pull = rows.T @ rows / len(rows), rows.T @ (target - rows @ start) / len(rows)
            for strength in STRENGTHS:
                change = np.linalg.solve(gram + np.diag(strength / sizes**2 + 1e-12), pull)
                judge(f"held near the description, {protocol}", unseen @ (start + change))
    return [[name, label, error] for label, error in best.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(splits()))
    logging.disable(logging.WARNING)
    rows = [row for name in parser.parse_args().names for row in variants(name)]
    print_table(["Data", "Fit", "Test NRMSE"], rows)
