"""A small geared arm and a smooth motion, for the tests of control."""

import numpy as np

from tests.robots import two_link
from torquefit.logs.motion import Motion
from torquefit.motion.trajectory import Trajectory
from torquefit.robot.setup.root import load_setup
from torquefit.workflows.sources import load_source

JOINTS = ("shoulder", "elbow")
FRICTION = {"viscous": 2.0, "coulomb": 1.5, "sharpness": 10.0}
GEARBOX = {"stiffness": 2e4, "backlash": 2e-4, "lost_motion": 2e-4, "inverse_sharpness": 0.5}


def arm_setup(elastic=GEARBOX, friction=FRICTION, only=JOINTS, **sections):
    """The setup of the two-link arm; the joints in `only` are elastic."""
    joints = {name: {"gear": 100.0, "rotor_inertia": 5e-5, "friction": friction} for name in JOINTS}
    for name in only if elastic else ():
        joints[name]["elastic"] = elastic
    return load_setup(sections, load_setup({"joints": joints, "simulation": {"plants": 0}}))


def arm(**options):
    return load_source(two_link(), arm_setup(**options))


def swing(seconds=2.0, rate=500, size=0.7):
    """From rest to rest about the hanging pose, where the load on both gearboxes reverses."""
    time = np.linspace(0, seconds, round(seconds * rate) + 1)
    x = np.polynomial.Polynomial([0, 1], domain=[0, seconds])
    bump = size * (1 - x**2) ** 6
    curves = (np.pi / 2 - 0.2 + 3 * x * bump, 0.3 - bump)
    jets = [np.stack([curve.deriv(k)(time) for curve in curves], 1) for k in range(5)]
    return Trajectory(time, JOINTS, Motion(*jets))
