"""A model's torque along a motion that is being planned."""

from collections.abc import Sequence

import numpy as np

from torquefit.logs.motion import Motion
from torquefit.models.base import Predictor, TorqueModel
from torquefit.motion.restrictions import Torque
from torquefit.robot.setup.root import Setup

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
