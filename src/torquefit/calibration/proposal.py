"""The poses to measure: those after which the tool is best known all over the workspace.

With H = Σ JᵀJ / σ² plus the prior's precision, the mean variance of a predicted position is
tr(H⁻¹ A), where A is the mean of JᵀJ over the workspace. Fedorov's exchange lowers it one pose at
a time, among random candidates at first and then among ever nearer neighbours of the chosen ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torquefit.calibration.described import reach_of
from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import geometric_unknowns, with_terms
from torquefit.errors import InputError
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.progress import Progress

_CANDIDATES, _DRAWS = 1500, 20
"""The free poses that are weighed in each round, and the most draws of as many to find them."""
_ROUNDS, _STEPS = 12, (0.25, 0.02)
"""Exchanges of every pose, and the first and last size of a neighbour's step, in joint ranges."""
_MOST_EXCHANGES = 1500
"""Beyond this the rounds are fewer: among many poses, one matters little."""
_NOISE = 1e-4
"""The error assumed of a measurement, in shares of the reach: a tenth of the robot's own."""
_MARKER = 0.03
"""An unknown marker is taken to sit this share of the reach off the frame, along each axis."""
_RANDOM_SETS = 15


@dataclass(frozen=True)
class Proposal:
    """The poses `q`, (count, n). It takes `equivalent` random ones to predict as well."""

    q: np.ndarray
    equivalent: int


def propose(
    model: CalibratedKinematics,
    joints: Sequence[str],
    count: int,
    span: tuple[np.ndarray, np.ndarray],
    is_free: Callable[[np.ndarray], np.ndarray],
    seed: int,
    progress: Progress,
) -> Proposal:
    """`count` poses of `joints` within `span` that pass `is_free`, in an order of short moves."""
    rng, (lower, upper) = np.random.default_rng(seed), span
    workspace = np.zeros((0, len(lower)))
    for _ in range(_DRAWS):
        if len(workspace) < _CANDIDATES:
            drawn = rng.uniform(lower, upper, (_CANDIDATES, len(lower)))
            workspace = np.vstack([workspace, drawn[is_free(drawn)]])
    if len(workspace) < _CANDIDATES / 10:
        raise InputError(
            "Hardly any pose is clear of the floor, the box and the robot itself. Check "
            "[collision] in the setup file, or narrow the joints' limits to the free space."
        )
    sensitivity = _sensitivity(model, [*map(joints.index, model.joints)], workspace)
    everywhere = sensitivity(workspace)
    flat = everywhere.reshape(-1, everywhere.shape[2])
    weight = flat.T @ flat / len(workspace)

    picked = rng.integers(len(workspace), size=count)
    q, chosen, pool, offered = workspace[picked], everywhere[picked], workspace, everywhere
    rounds = int(np.clip(_MOST_EXCHANGES // count, 2, _ROUNDS))
    for done, step in enumerate(np.geomspace(*_STEPS, rounds)):
        progress("Choosing the poses", done / rounds)
        for row in range(count):
            options = np.concatenate([offered, chosen[row, None]])
            best = _best(np.delete(chosen, row, axis=0), options, weight)
            if best < len(pool):
                q[row], chosen[row] = pool[best], offered[best]
        near = np.resize(q, (_CANDIDATES, len(lower)))
        near = (near + step * (upper - lower) * rng.normal(size=near.shape)).clip(lower, upper)
        pool = np.vstack([near[is_free(near)], rng.permutation(workspace)[: _CANDIDATES // 5]])
        offered = sensitivity(pool)

    def typical(size: int) -> float:
        sets = rng.integers(len(workspace), size=(_RANDOM_SETS, size))
        return float(np.median([np.sum(_covariance(everywhere[each]) * weight) for each in sets]))

    reached, equivalent = np.sum(_covariance(chosen) * weight), count
    while typical(equivalent) > reached:
        equivalent += 1 + equivalent // 30
    return Proposal(q[_tour(q / np.maximum(upper - lower, 1e-9))], equivalent)


def _sensitivity(
    model: CalibratedKinematics, own: list[int], q: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """From poses to J, (rows, 3, P), in units of the noise and of each parameter's prior.

    `own` are the columns of the model's joints.
    """
    poses = Poses.unmeasured(q[:, own])
    reach, markers = reach_of(model, poses), model.marker_poses.copy()
    if not markers[0, :3, 3].any():
        markers[0, :3, 3] = _MARKER * reach
    first = {"marker_poses": markers[:1], "markers": ("",), "links": model.links[:1]}
    model = replace(model, **first, terms={}, camera="")  # type: ignore[arg-type]
    residual, space, _ = with_terms(geometric_unknowns(model, poses), poses)
    free = space.free & residual.among(("base", "markers", "geometry", "compliance"))
    units = space.spread[free] / (_NOISE * reach)
    return lambda q: (
        residual.jacobian(residual.start, Poses.unmeasured(q[:, own]), free)[:, :3] * units
    )


def _covariance(jacobian: np.ndarray) -> np.ndarray:
    flat = jacobian.reshape(-1, jacobian.shape[2])
    return np.linalg.inv(flat.T @ flat + np.eye(flat.shape[1]))


def _best(others: np.ndarray, options: np.ndarray, weight: np.ndarray) -> int:
    """The option that lowers tr(C A) most, which it does by tr((1 + J C Jᵀ)⁻¹ J C A C Jᵀ)."""
    spread = (options.reshape(-1, len(weight)) @ _covariance(others)).reshape(options.shape)
    weighted = (spread.reshape(-1, len(weight)) @ weight).reshape(options.shape)
    gains = np.linalg.solve(
        np.eye(3) + spread @ options.swapaxes(1, 2), weighted @ spread.swapaxes(1, 2)
    )
    return int(np.einsum("rii->r", gains).argmax())


def _tour(points: np.ndarray) -> list[int]:
    """An order in which each point is the nearest left to the one before."""
    order, left = [0], list(range(1, len(points)))
    while left:
        order.append(left.pop(np.abs(points[left] - points[order[-1]]).max(axis=1).argmin()))
    return order
