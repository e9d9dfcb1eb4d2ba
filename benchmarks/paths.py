"""The time of a move beside toppra's, on the same curve and under the same limits.

    python -m benchmarks.paths

The robot is the UR10e with 10 kg, rotors and dry friction. The jerk is left free, and there is no
viscous friction, as toppra has neither. Torques are judged by Pinocchio.
"""

import logging
import time

import numpy as np
import pinocchio as pin
from scipy.interpolate import CubicSpline
from toppra import SplineInterpolator, algorithm, constraint

import torquefit
from benchmarks.common import DATA, best_seconds, print_table

ROBOT, FRAME = DATA / "ur10e" / "ur10e.urdf", "ee_link"
ROTOR, DRY = np.array([3, 3, 1.5, 0.3, 0.3, 0.3]), np.array([12, 12, 6, 2, 2, 2.0])
PAYLOAD, ACCELERATION = 10.0, 50.0
START = [0, -1.2, 1.5, -1.8, -1.57, 0]
MOVES = {
    "joint move": [{"kind": "joint", "joints": [1.2, -0.6, 0.6, -1, -1, 1]}],
    "short lift": [{"kind": "joint", "joints": [0, -1.6, 1.3, -1.8, -1.57, 0]}],
    "line": [{"kind": "line", "by": [-0.3, 0.6, 0.2]}],
    "figure of eight": [{"kind": "lemniscate", "a": 0.2, "b": 0.3}],
    "postures": [
        {"kind": "spline", "joints": [[0.5, -1, 1, -1, -1, 0], [1, -1.5, 0.5, -2, -2, 1], START]}
    ],
    "three blended lines": [
        {"kind": "line", "by": by, "blend": 0.05} for by in ([0, 0, 0.2], [0, 0.5, 0], [0, 0, -0.2])
    ],
}


def peer_seconds(model, torque, q):
    """toppra on the spline through the planned rows, over their arc length."""
    way = np.append(0, np.cumsum(np.linalg.norm(np.diff(q, axis=0), axis=1)))
    distinct = np.append(True, np.diff(way) > 1e-6)
    s = np.linspace(0, way[-1], 400)
    curve = SplineInterpolator(s, CubicSpline(way[distinct], q[distinct])(s))
    limits = [
        constraint.JointVelocityConstraint(np.outer(model.velocityLimit, [-1, 1])),
        constraint.JointAccelerationConstraint(np.outer([ACCELERATION] * 6, [-1, 1])),
        constraint.JointTorqueConstraint(torque, np.outer(model.effortLimit, [-1, 1]), DRY),
    ]
    grid = np.linspace(0, way[-1], 1500)
    speed = algorithm.TOPPRA(limits, curve, grid).compute_parameterization(0, 0)[1]
    return np.sum(2 * np.diff(grid) / (speed[1:] + speed[:-1]))


def rows():
    model = pin.buildModelFromUrdf(str(ROBOT))
    frame = model.frames[model.getFrameId(FRAME)]
    load = pin.Inertia(PAYLOAD, np.zeros(3), np.zeros((3, 3)))
    model.appendBodyToJoint(frame.parentJoint, load, frame.placement)
    data = model.createData()

    def torque(q, qd, qdd):
        return pin.rnea(model, data, q, qd, qdd) + ROTOR * qdd

    common = {"gear": 1, "acceleration": ACCELERATION, "jerk": 1e9}
    joints = {
        name: common | {"rotor_inertia": rotor, "friction": {"coulomb": dry, "sharpness": 1e3}}
        for name, rotor, dry in zip(model.names[1:], ROTOR, DRY, strict=True)
    }
    setup = {"joints": joints, "payload": {"mass": PAYLOAD, "link": FRAME}}
    for name, moves in MOVES.items():

        def plan(moves=moves):
            return torquefit.path(ROBOT, {"start": START, "move": moves}, setup=setup, frame=FRAME)

        trajectory, cpu = plan().trajectory, best_seconds(plan, 1, time.process_time)
        q, qd, qdd = trajectory.motion[:3]
        needed = np.array(list(map(torque, q, qd, qdd))) + DRY * np.tanh(500 * qd)
        shares = needed / model.effortLimit, qd / model.velocityLimit, qdd / ACCELERATION
        peer, own = peer_seconds(model, torque, q), trajectory.duration
        yield [name, own, peer, f"{own / peer - 1:+.1%}", f"{np.abs(shares).max():.2%}", cpu]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print_table(("Move", "torquefit, s", "toppra, s", "Longer", "Peak", "Planning, s"), [*rows()])
