"""The physical model with default settings on the real recordings, and the UR10e's payload."""

import logging

import torquefit
from benchmarks.common import DATA, print_table
from benchmarks.datasets import UR_LOGGED_GAINS, splits, ur10e_setup

TARGETS = {"kr300": 0.20, "kr300-fast": 0.22, "ur10e": 0.15, "lwr4": 0.40}


def accuracy():
    rows = []
    for name, target in TARGETS.items():
        robot, setup, train, test = splits()[name].read()
        metrics = torquefit.fit(robot, train, validate=test, setup=setup).metrics
        joints = " ".join(f"{error:.2f}" for error in metrics["nrmse"].values())
        unfitted = metrics["baselines"]["unfitted"]["mean_nrmse"]
        rows.append([name, unfitted, target, metrics["mean_nrmse"], joints])
    print_table(["Data", "Unfitted", "Target", "physical", "By joint"], rows)


def payload():
    urdf, bare, loaded = (DATA / "ur10e" / f for f in ("ur10e.urdf", "unloaded.csv", "loaded.csv"))
    both = torquefit.fit(urdf, bare, loaded=loaded, setup=ur10e_setup(UR_LOGGED_GAINS))
    refit = torquefit.fit(urdf, loaded, start=both.model, only="payload")
    masses = {
        "--loaded": both.metrics["calibration"]["payload"]["mass"],
        "--start, --only payload": refit.metrics["parameters"]["payload.mass"]["value"],
    }
    rows = [[way, mass, f"{mass / 2.805 - 1:+.1%}"] for way, mass in masses.items()]
    print_table(["Method", "Payload, kg", "Against 2.805 kg"], rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    accuracy()
    print()
    payload()
