"""What a base model leaves for an output residual to learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.identify.rows import Rows
from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.structured.composed import ComposedModel
from torquefit.models.structured.residual import joint_inputs


@dataclass(frozen=True)
class Residuals:
    """What a base model leaves, in typical torques.

    Attributes:
        inputs: (rows, n, D), as `joint_inputs` gives them.
        target: (rows, n) after the base model that was fitted to all rows. Zero before a joint's
            first move, where a regression would only learn how these logs happened to start.
        unseen: (rows, n) after base models that did not see the row's fold.
    """

    rows: Rows
    base: TorqueModel
    inputs: np.ndarray
    target: np.ndarray
    unseen: np.ndarray

    @classmethod
    def of(cls, rows: Rows, physical: bool = True) -> "Residuals":
        """Of the fitted physical model, or of none."""
        base: TorqueModel = ComposedModel(rows.problem.joints, rows.scales, definite=False)
        out_of_fold = np.zeros(rows.tau.shape)
        settled = np.ones(rows.tau.shape, bool)
        if physical:
            base, out_of_fold = rows.physical()
            settled = rows.problem.stack([run.settled for run in rows.problem.runs])

        def observe(state: Any, motion: Motion, dt: Any) -> tuple[Any, Any]:
            state, torque = base.step(state, motion, dt)
            return state, (joint_inputs(rows.scales, motion, state, torque), torque)

        inputs, torque = rows.scan(observe, base.initial_state())
        target, unseen = ((rows.tau - t) / rows.scales.torque for t in (torque, out_of_fold))
        return cls(rows, base, inputs, settled * target, unseen)

    def out_of_fold(self, learned: np.ndarray) -> list[np.ndarray]:
        """Each run's torque, from the (rows, n) residuals predicted out of fold."""
        return self.rows.by_run(self.rows.tau + (learned - self.unseen) * self.rows.scales.torque)
