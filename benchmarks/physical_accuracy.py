"""The physical model with default settings on the real recordings, and the UR10e's payload."""

import logging
import runpy
import tempfile
from pathlib import Path

import numpy as np

import torquefit
from benchmarks.common import DATA, TEXTBOOK, print_table
from benchmarks.datasets import UR_LOGGED_GAINS, splits, ur10e_setup
from torquefit.estimation.runs import usable_rows

TARGETS = {"kr300": 0.20, "kr300-fast": 0.22, "ur10e": 0.15, "lwr4": 0.40, "pendulum": None}


def textbook_model(textbook, robot, joints):
    """Pinocchio's model. It needs a link that one of the descriptions only refers to."""
    with tempfile.TemporaryDirectory() as folder:
        urdf, text = Path(folder, "robot.urdf"), robot.urdf
        if 'link="world"' in text and 'name="world"' not in text:
            text = text.replace("</robot>", '<link name="world"/></robot>')
        urdf.write_text(text)
        return textbook["load_model"](urdf, joints)


def textbook_error(robot, train, test):
    """The baseline's mean NRMSE, at the cutoff that is best on the test record itself."""
    textbook = runpy.run_path(str(TEXTBOOK))
    model = textbook_model(textbook, robot, test.joints)

    def rows(log):
        kept = usable_rows(log)
        return log.time[kept], log.q[kept], log.tau[kept]

    def error(cutoff):
        parameters = textbook["fit"](model, [*map(rows, train)], cutoff)
        errors = []
        for fed in (usable_rows(test), slice(None)):  # The scored rows alone, or the whole log.
            predicted = np.zeros_like(test.tau)
            regressor = textbook["regressor"](model, test.time[fed], test.q[fed], cutoff)
            predicted[fed] = regressor @ parameters
            errors.append(textbook["nrmse"](predicted[usable_rows(test)], rows(test)[2]).mean())
        return np.nanmin(errors)

    return min(map(error, (0.5, 1, 2, 3, 4, 5, 7, 10, 15, 20, 40, 100)))


def accuracy():
    rows = []
    for name, target in TARGETS.items():
        robot, setup, train, test = splits()[name].read()
        metrics = torquefit.fit(robot, train, validate=test, setup=setup).metrics
        joints = " ".join(f"{error:.2f}" for error in metrics["nrmse"].values())
        unfitted = metrics["baselines"]["unfitted"]["mean_nrmse"]
        rows.append(
            [
                name,
                unfitted,
                textbook_error(robot, train, *test),
                target,
                metrics["mean_nrmse"],
                joints,
            ]
        )
    print_table(["Data", "Unfitted", "Textbook", "Target", "physical", "By joint"], rows)


def native_ur10e():
    """The same rows as a user would export them: time, positions and torques, and no setup file."""
    split = splits()["ur10e"]
    train, test = (
        {"time": log.time[log.usable]}
        | {
            f"{name}_{joint}": column
            for name in ("q", "tau")
            for joint, column in zip(log.joints, log.channels[name][log.usable].T, strict=True)
        }
        for (log,) in split.read()[2:]
    )
    error = torquefit.fit(split.robot, train, validate=test).metrics["mean_nrmse"]
    print_table(["Data", "Target", "physical"], [["ur10e, native CSV", TARGETS["ur10e"], error]])


def payload():
    urdf, bare, loaded = (DATA / "ur10e" / f for f in ("ur10e.urdf", "unloaded.csv", "loaded.csv"))
    both = torquefit.fit(urdf, bare, loaded=loaded, setup=ur10e_setup(UR_LOGGED_GAINS))
    refit = torquefit.fit(urdf, loaded, start=both.model, only="payload")
    estimated = torquefit.fit(urdf, bare, loaded=loaded, setup=ur10e_setup())
    masses = {
        "--loaded": both.metrics["calibration"]["payload"]["mass"],
        "--start, --only payload": refit.metrics["parameters"]["payload.mass"]["value"],
        "--loaded, with the authors' gains": estimated.metrics["calibration"]["payload"]["mass"],
    }
    rows = [[way, mass, f"{mass / 2.805 - 1:+.1%}"] for way, mass in masses.items()]
    print_table(["Method", "Payload, kg", "Against 2.805 kg"], rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    accuracy()
    print()
    native_ur10e()
    print()
    payload()
