"""A simulated two-link arm whose friction drifts, for the tests of tracking."""

import numpy as np

from tests.robots import two_link
from torquefit.logs.recording import Recording
from torquefit.models.nominal import nominal_model
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import load_setup
from torquefit.workflows.live.simulated_robot import SimulatedRobot

JOINTS = ("shoulder", "elbow")
FRICTION = {
    "shoulder": {"offset": 0.5, "viscous": 3.0, "coulomb": 4.0, "degressive": 2.0},
    "elbow": {"offset": -0.2, "viscous": 1.0, "coulomb": 1.5, "degressive": 0.5},
}
SETUP = {
    "joints": {j: {"friction": FRICTION[j], "rotor_inertia": 0.3} for j in JOINTS},
}


def warming_arm(**options):
    robot, setup = two_link(), load_setup(SETUP)
    return SimulatedRobot(robot, setup, nominal_model(robot, setup), **options)


def record(arm, seconds):
    chunks = [arm.advance() for _ in range(round(seconds * 5))]
    channels = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
    time = channels.pop("time")
    return Recording("arm", time, JOINTS, channels, np.ones(len(time), bool))


@float64
def friction_error(model, share):
    """The largest relative error of the friction torque over the speeds that the arm reaches."""
    v = np.array([-1.0, -0.5, -0.2, 0.2, 0.5, 1.0])[:, None] * np.ones(2)
    offset, viscous, coulomb, degressive = np.array([list(FRICTION[j].values()) for j in JOINTS]).T
    truth = offset + share * (
        viscous * v + coulomb * np.tanh(100 * v) + degressive * np.tanh(5 * v)
    )
    friction = model.physical.friction
    return np.abs(friction.torque(v, 0.0, friction.steady_state(v)) / truth - 1).max()
