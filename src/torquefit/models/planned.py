"""What a model gives to the planning of a motion: its torque, and its calibrated chain."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import Predictor, TorqueModel
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.motion.chain import Chain, build_chain
from torquefit.motion.restrictions import Restrictions, Torque
from torquefit.robot.description import Robot
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import Setup, load_setup

COLD = 20.0
"""The temperature, in degrees Celsius, for a model that reads one: friction is highest cold."""


def torque_of(model: TorqueModel, setup: Setup, joints: Sequence[str]) -> Torque | None:
    """The model's torque over `joints`, with its others locked; zero for those that it lacks.

    A description without masses gives none.
    """
    if model.physical is not None and not np.any(model.physical.loaded_inertia):
        return None
    predictor = Predictor(model)
    chosen = np.array([[own == name for own in model.joints] for name in joints], float)
    locks = np.array([setup.joint(name).lock or 0.0 for name in model.joints])

    def torque(motion: Motion, dt: np.ndarray) -> np.ndarray:
        q, *rates = (0 * motion.q @ chosen if x is None else x @ chosen for x in motion[:5])
        q = q + locks * ~chosen.any(axis=0)
        return predictor(Motion(q, *rates, np.full_like(q, COLD), q), dt) @ chosen.T  # type: ignore[call-arg, arg-type]

    return torque


def calibrated(chain: Chain, robot: Robot, setup: Setup, kinematics: CalibratedKinematics) -> Chain:
    """`chain` with the sag, the backlash and all else of `kinematics`."""
    backlash = None
    if (lags := kinematics.terms.get("backlash")) is not None:
        by_link = dict(zip(kinematics.tree.bodies, np.ravel(lags), strict=True))
        backlash = np.array([by_link.get(robot.joints[name].child, 0.0) for name in chain.joints])
    pose = partial(kinematics.link_pose, chain.joints, setup, chain.frame)
    return replace(chain, calibrated=pose, backlash=backlash)


def chain_over(
    robot: Robot,
    setup: Setup,
    joints: Sequence[str],
    frame: str,
    kinematics: CalibratedKinematics | None,
) -> tuple[Chain, Restrictions]:
    """The chain to `frame` of a robot in which just `joints` move, and the ranges of its drives."""
    locks = {x: None if x in joints else setup.joint(x).lock or 0.0 for x in robot.movable}
    setup = load_setup({"joints": {name: {"lock": lock} for name, lock in locks.items()}}, setup)
    chain = build_chain(robot, setup, frame)
    if (
        kinematics
        and kinematics.terms
        and {*compress(chain.joints, chain.moves)} <= {*kinematics.joints}
    ):
        chain = calibrated(chain, robot, setup, kinematics)
    return chain, Restrictions.of(setup, chain.joints, joint_limits(robot, setup, chain.joints))
