"""The actuator network on real logs that have the controller's reference.

python -m benchmarks.actuator [kr300-fast] [go2] [so101]

Servo logs have no torque. The network then learns the torque that the description needs for the
logged motion, and is scored as a servo model is: by a free run from the commands.
"""

import logging
import sys

import jax
import numpy as np
import polars as pl
from scipy.signal import savgol_filter

from benchmarks.common import DATA, print_table
from benchmarks.datasets import splits
from torquefit.codegen import native
from torquefit.identify.families import recipes
from torquefit.identify.prepare import prepare
from torquefit.identify.scoring import HeldOut
from torquefit.logs.motion import Motion
from torquefit.logs.read import read_recording
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup

SERVOS = {
    "go2": ("go2/go2.xml", "go2/train.csv", "go2/test.csv"),
    "so101": ("so101/so101.xml", "so101/train/*", "so101/test/*"),
}
SUBSTEPS = 8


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
    rigid = nominal_model(*load_robot(DATA / description), joints)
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
        return read_recording(log.with_columns(**columns), None, Setup())

    problem = prepare(None, Setup(), [recording(log) for log in train])
    assert problem.joints == joints
    network = recipes(["actuator"], {})[0].fit(problem).model

    def advance(_, carry, row):
        ref, h = row[0], row[1] / SUBSTEPS

        def substep(_, carry):
            state, q, qd = carry
            motion = Motion(q, qd, 0 * q, ref=ref)
            state, tau = network.step(state, motion, h)
            qd = qd + h * rigid.acceleration(rigid.initial_state(), motion, tau, 1)
            return state, q + h * qd, qd

        carry = jax.lax.fori_loop(0, SUBSTEPS, substep, carry)
        return carry, carry[1]

    run, errors = native.scan_rows(advance), []
    for dt, ref, q in map(signals, test):
        held = np.vstack([ref[:1], ref[:-1]])
        simulated = run(None, (network.initial_state(), q[0], 0 * q[0]), (held, dt))[1]
        errors.append([1e3 * np.abs(each - q).mean() for each in (ref, simulated)])
    print_table([name, "The command, mrad", "actuator, mrad"], [["free run", *np.mean(errors, 0)]])


@float64
def main():
    logging.disable(logging.WARNING)
    for name in sys.argv[1:] or ("kr300-fast", *SERVOS):
        (without_torque if name in SERVOS else with_torque)(name)


if __name__ == "__main__":
    main()
