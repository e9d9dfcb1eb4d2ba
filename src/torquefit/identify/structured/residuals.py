"""What a base model leaves for an output residual to learn."""

from dataclasses import dataclass

import numpy as np

from torquefit.identify.rows import Rows
from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.structured.composed import ComposedModel
from torquefit.models.structured.residual import joint_inputs
from torquefit.numerics.arrays import Array, Float, JointRows, Scalar, State


@dataclass(frozen=True)
class Residuals:
    """What a base model leaves, in typical torques.

    Attributes:
        inputs: As `joint_inputs` gives them.
        target: After the base model that was fitted to all rows. Zero before a joint's
            first move, where a regression would only learn how these logs happened to start.
        unseen: After base models that did not see the row's fold.
    """

    rows: Rows
    base: TorqueModel
    inputs: Float[Array, "rows n inputs"]
    target: JointRows
    unseen: JointRows

    @classmethod
    def of(cls, rows: Rows, physical: bool = True) -> "Residuals":
        """Of the fitted physical model, or of none."""
        base: TorqueModel = ComposedModel(rows.problem.joints, rows.scales, definite=False)
        out_of_fold = np.zeros(rows.tau.shape)
        settled = np.ones(rows.tau.shape, bool)
        if physical:
            base, out_of_fold = rows.physical()
            settled = rows.problem.stack([run.settled for run in rows.problem.runs])

        def observe(state: State, motion: Motion, dt: Scalar) -> tuple[State, tuple]:
            state, torque = base.step(state, motion, dt)
            return state, (joint_inputs(rows.scales, motion, state, torque), torque)

        inputs, torque = rows.scan(observe, base.initial_state())
        target, unseen = ((rows.tau - t) / rows.scales.torque for t in (torque, out_of_fold))
        return cls(rows, base, inputs, settled * target, unseen)

    def out_of_fold(self, learned: JointRows) -> list[np.ndarray]:
        """Each run's torque, from the (rows, n) residuals predicted out of fold."""
        return self.rows.by_run(self.rows.tau + (learned - self.unseen) * self.rows.scales.torque)
