"""The actuator network on real logs that have the controller's reference.

python -m benchmarks.actuator [kr300-fast] [go2] [so101]

Servo logs have no torque. The network then learns the torque that the description needs for the
logged motion, and is scored as a servo model is: by a free run from the commands.
"""

import logging
import sys

import numpy as np
import polars as pl
from scipy.signal import savgol_filter

from benchmarks.common import DATA, print_table
from benchmarks.datasets import splits
from torquefit.identify.families import recipes
from torquefit.identify.prepare import prepare
from torquefit.identify.scoring import HeldOut
from torquefit.identify.structured.actuator_loop import free_run
from torquefit.logs.motion import Motion
from torquefit.logs.read import read_recording
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot

SERVOS = {
    "go2": ("go2/go2.xml", "go2/train.csv", "go2/test.csv"),
    "so101": ("so101/so101.xml", "so101/train/*", "so101/test/*"),
}


def with_torque(name):
    robot, setup, train, test = splits()[name].read()
    problem = prepare(robot, setup, train)
    held, rows = HeldOut(test, problem.conditioning), []
    cases = [("physical", {}), ("actuator", {}), ("actuator", {"prior": False})]
    for family, options in cases:
        model = recipes([family], options)[0].fit(problem).model
        rows.append([family + ", prior=false" * bool(options), held.score(model).nrmse.mean()])
    print_table([name, "Test NRMSE"], rows)


def without_torque(name):
    description, train, test = SERVOS[name]
    train, test = ([pl.read_csv(f) for f in sorted(DATA.glob(each))] for each in (train, test))
    joints = tuple(column[2:] for column in train[0].columns if column.startswith("q_"))
    robot, setup = load_robot(DATA / description)
    rigid = nominal_model(robot, setup, joints)
    inverse_dynamics = Predictor(rigid)

    def signals(log):
        time = log["time"].to_numpy()
        ref, q = (log[[f"{kind}_{j}" for j in joints]].to_numpy() for kind in ("ref", "q"))
        return np.diff(time, prepend=time[0]), ref, q

    def recording(log):
        dt, _, q = signals(log)
        rates = [savgol_filter(q, 7, 3, k, np.median(dt), axis=0) for k in (1, 2)]
        torques = inverse_dynamics(Motion(q, *rates), dt).T
        columns = {f"tau_{joint}": tau for joint, tau in zip(joints, torques, strict=True)}
        return read_recording(log.with_columns(**columns), robot, setup)

    problem = prepare(robot, setup, [recording(log) for log in train])
    assert problem.joints == joints
    network = recipes(["actuator"], {"prior": False})[0].fit(problem).model

    run, errors = free_run(network, network.rigid), []
    for dt, ref, q in map(signals, test):
        simulated = run(dt, ref, q[0])
        errors.append([1e3 * np.abs(each - q).mean() for each in (ref, simulated)])
    print_table([name, "The command, mrad", "actuator, mrad"], [["free run", *np.mean(errors, 0)]])


@float64
def main():
    logging.disable(logging.WARNING)
    for name in sys.argv[1:] or ("kr300-fast", *SERVOS):
        (without_torque if name in SERVOS else with_torque)(name)


if __name__ == "__main__":
    main()
