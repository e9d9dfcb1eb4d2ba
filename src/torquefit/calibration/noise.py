"""The noise of measured poses: the instrument's along its own axes, and each joint's.

    Σ = Σₖ vₖ uₖ uₖᵀ

A source k moves the measurement along uₖ with the variance vₖ. On a real robot the joints' small
errors outweigh a good instrument's, and weighing each row by its own Σ then spares many poses.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from torquefit.calibration.poses import Poses
from torquefit.calibration.scores import carried_by, markers_among, numbered
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.numerics.arrays import Array, Float

OUTLIER = 7.0
"""A row is an outlier if its error is longer than so many deviations of one coordinate. Noise
reaches 5 once in 65,000 positions, and real errors have longer tails."""
_FINEST = 1e-7
"""No instrument is finer than this, in m and rad; simulated poses may be."""
_LEAST_SHARE = 0.01
"""Nor does it add less than this share to the joints' variance, or near-singular poses rule all."""
_ALIKE = 10
"""The belief that all axes, and all joints, are equally noisy counts as so many rows."""


def joint_effects(model: CalibratedKinematics, poses: Poses) -> Float[Array, "rows 6 bodies"]:
    """How each joint moves and turns each row's marker, in the instrument's frame."""
    tree, bodies = model.tree, model.rigid_bodies(poses.q)
    index = numbered(model.markers, poses.marker)
    tip, view, columns = markers_among(model, bodies, index).position, model.view(bodies), []
    for frame, axis, sliding in zip(bodies, tree.axis, tree.sliding, strict=True):
        along = frame.rotation @ axis
        parts = (along, 0 * along) if sliding else (np.cross(along, tip - frame.position), along)
        columns.append(np.hstack([view.turn(part) for part in parts]))
    return np.stack(columns, axis=2) * carried_by(model)[index, None]


@dataclass(frozen=True)
class Noise:
    """The variances along the `size` coordinates, 3 or 6, and then of any joints."""

    size: int
    variances: np.ndarray

    def with_joints(self, model: CalibratedKinematics, poses: Poses) -> "Noise":
        """With half of the error in position put down to the joints."""
        squares = np.square(joint_effects(model, poses)[:, :3]).sum(axis=(1, 2)).mean()
        each = np.full(len(model.tree.bodies), self.variances[:3].sum() / squares)
        return Noise(self.size, np.append(self.variances[: self.size], each) / 2)

    def sources(self, model: CalibratedKinematics, poses: Poses) -> Float[Array, "rows size k"]:
        """u of each source. It is zero in an orientation that was not measured."""
        found = np.tile(np.eye(self.size), (len(poses), 1, 1))
        if len(self.variances) > self.size:
            found = np.concatenate([found, joint_effects(model, poses)[:, : self.size]], axis=2)
        found[~poses.oriented, 3:] = 0
        return found

    def whitening(self, sources: Float[Array, "rows size k"]) -> Float[Array, "rows size size"]:
        """W with W Σ Wᵀ = 1 in what was measured, and zeros elsewhere."""
        measured = sources[:, :, : self.size]
        if len(self.variances) == self.size:
            return measured / np.sqrt(self.variances)
        covariance = sources * self.variances @ sources.swapaxes(1, 2)
        root = np.linalg.cholesky(covariance + np.eye(self.size) - measured)
        return np.linalg.inv(root) @ measured

    def refitted(
        self, errors: Float[Array, "rows size"], sources: Float[Array, "rows size k"], fitted: float
    ) -> "Noise":
        """A step to the most likely variances: v ← v Σ (uᵀ Σ⁻¹ e)² / Σ uᵀ Σ⁻¹ u over the inliers.

        A fit has taken the share `fitted` of the errors. With few rows it could pass through half
        of them, so the quantile that tells the inliers rises from the median with that share.
        """
        whitening = self.whitening(sources)
        residual, level = whitening @ np.nan_to_num(errors)[..., None], (1 + fitted) / 2
        squares = np.square(residual).sum(axis=(1, 2))
        usual = np.where(np.isnan(errors[:, -1]), *chdtri([3, self.size], 1 - level))
        inliers = squares <= OUTLIER**2 * np.quantile(squares / usual, level) / (1 - fitted)
        seen = (whitening @ sources)[inliers] * np.sqrt(self.variances)
        counts = np.square(seen).sum(axis=(0, 1))
        found = np.square((seen * residual[inliers]).sum(axis=1)).sum(axis=0)
        found *= self.variances / (1 - fitted)
        pool = np.minimum(np.arange(len(found)), self.size) // 3
        pooled = (np.bincount(pool, found) / (np.bincount(pool, counts) + 1e-300))[pool]
        variances = (found + _ALIKE * pooled) / (counts + _ALIKE)
        by_joints = np.square(sources[..., self.size :]).mean(axis=0) @ variances[self.size :]
        least = _LEAST_SHARE * by_joints.reshape(-1, 3).mean(axis=1).repeat(3)
        variances[: self.size] = np.maximum(variances[: self.size], least)
        return Noise(self.size, np.maximum(variances, _FINEST**2))
