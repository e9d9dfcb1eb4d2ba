"""The poses of the base and the markers on the robot as described, with no starting guess."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.calibration.poses import Poses
from torquefit.calibration.scores import distances, marker_frames, numbered
from torquefit.estimation.folds import evenly
from torquefit.mechanics.geometry import cayley
from torquefit.models.calibrated import CalibratedKinematics

_ROWS = 300
"""A start needs no more rows than this for each marker."""
_ROUNDS, _OUTLYING = 5, 3.0
"""Reweightings, in which a row counts half at so many times the median error."""
_TRIED, _POLISHED, _STEPS = 2000, 6, 8
"""Rotations tried, about 10° apart; the best of them that are refined; and the steps for that."""
_RIDGE = 1e-9
"""Per row. It keeps a marker at its link's origin in any direction that the poses leave open."""
_GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3)[None]).swapaxes(1, 2)


def register(model: CalibratedKinematics, poses: Poses) -> tuple[CalibratedKinematics, float]:
    """`model` with the base and markers that fit best, and the median error that is left, in m.

    With a link at (F, p), a marker at t on it, and the base at (R, R c), a measurement y obeys
    Rᵀ y − c − F t − p = 0. That is linear in all but R, which is searched for over all rotations.
    Without an instrument, y is zero and each point has a c of its own.
    """
    measured = poses.located.any()
    marker, count = numbered(model.markers, poses.marker), len(model.markers)
    usable = poses.located | (not measured)
    rows = np.concatenate(
        [evenly(np.flatnonzero(usable & (marker == m)), _ROWS) for m in range(count)]
    )
    poses, marker = poses.rows(rows), marker[rows]
    model = replace(model, base=np.eye(4), marker_poses=np.tile(np.eye(4), (count, 1, 1)))
    links = marker_frames(model, poses)
    centre = np.median(poses.position, axis=0) if measured else np.zeros(3)
    seen = poses.position - centre if measured else 0 * links.position
    group = np.unique(poses.point, return_inverse=True)[1]
    parts = (
        np.einsum("ri,jk->rjik", seen, np.eye(3)).reshape(-1, 3, 9),
        -links.position[..., None],
        -np.einsum("rm,rjk->rjmk", np.eye(count)[marker], links.rotation).reshape(len(seen), 3, -1),
        -np.einsum("rg,jk->rjgk", np.eye(group.max() + 1)[group], np.eye(3)).reshape(
            len(seen), 3, -1
        ),
    )
    table, errors = np.concatenate(parts, axis=2), np.linalg.norm(seen, axis=1)
    for _ in range(_ROUNDS):
        weights = 1 / (1 + (errors / (_OUTLYING * np.median(errors) + 1e-12)) ** 2)
        flat = (table * weights[:, None, None]).reshape(-1, table.shape[2])
        gram = flat.T @ flat
        gain = np.linalg.solve(
            gram[10:, 10:] + _RIDGE * len(seen) * np.eye(len(gram) - 10), gram[10:, :10]
        )
        rotation = _best_rotation(gram[:10, :10] - gram[:10, 10:] @ gain) if measured else np.eye(3)
        known = np.append(rotation, 1.0)
        linear = -gain @ known
        errors = np.linalg.norm(table @ np.append(known, linear), axis=1)

    base, marker_poses = np.eye(4), model.marker_poses.copy()
    marker_poses[:, :3, 3] = linear[: 3 * count].reshape(-1, 3)
    if measured:
        base[:3, :3], base[:3, 3] = rotation, centre + rotation @ linear[3 * count :]
    for index in np.unique(marker[poses.oriented]):
        own = poses.oriented & (marker == index)
        turns = (rotation @ links.rotation[own]).swapaxes(1, 2) @ poses.rotation[own]
        mean = Rotation.from_matrix(turns).mean()
        marker_poses[index, :3, :3] = mean.as_matrix()
    model = replace(model, base=base, marker_poses=marker_poses)
    return model, float(np.median(distances(model, poses)))


def _best_rotation(form: np.ndarray) -> np.ndarray:
    """The R that minimises vᵀ form v with v = [R, 1], by Gauss-Newton from the best of many."""

    def extended(rotations: np.ndarray) -> np.ndarray:
        return np.column_stack([rotations.reshape(-1, 9), np.ones(len(rotations))])

    def best(rotations: np.ndarray, count: int) -> np.ndarray:
        vectors = extended(rotations)
        return rotations[np.argsort((vectors @ form * vectors).sum(axis=1))[:count]]

    rotations = best(_rotations(), _POLISHED)
    ridge = (_RIDGE * np.trace(form[:9, :9]) + 1e-300) * np.eye(3)
    for _ in range(_STEPS):
        slopes = (rotations[:, None] @ _GENERATORS).reshape(-1, 3, 9)
        gradient = slopes @ (extended(rotations) @ form)[:, :9, None]
        step = np.linalg.solve(slopes @ form[:9, :9] @ slopes.swapaxes(1, 2) + ridge, -gradient)
        rotations = rotations @ cayley(step[..., 0], np)
    return best(rotations, 1)[0]


@cache
def _rotations() -> np.ndarray:
    return Rotation.from_quat(np.random.default_rng(0).normal(size=(_TRIED, 4))).as_matrix()
