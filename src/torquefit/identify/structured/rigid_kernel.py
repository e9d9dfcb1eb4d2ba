"""The preset with the rigid-body kernel, survey (62) and (63)."""

from typing import Any, Literal

import numpy as np
from scipy.optimize import minimize_scalar

from torquefit.codegen import native
from torquefit.estimation.gaussian_process.regression import CHUNK
from torquefit.estimation.linear import FoldSums, in_pieces
from torquefit.estimation.options import Points
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.gp_presets import JointFit, fit_joints, reported
from torquefit.identify.structured.residuals import Residuals
from torquefit.mechanics import rigid_body
from torquefit.models.structured.gp import GaussianProcess
from torquefit.models.structured.residual import GPResidual, RigidKernel
from torquefit.robot.inertia import pseudo_inertia


def gp_kernel(
    problem: Problem,
    *,
    mean: Literal["physical", "zero"] = "physical",
    points: Points = 160,
    periodic: bool = True,
) -> Fitted:
    """A GP whose kernel adds the rigid-body kernel Φ W Φᵀ, (62) and (63).

    Args:
        mean: The prior mean of the inertial parameters: the physical fit, or zero as in (63).
        points: As for `gp`, and so is `periodic`.
    """
    data = Residuals.of(Rows.of(problem, periodic))
    # With a mean of zero there is no physical fit to fall back on, so the rows must keep weight.
    fits = fit_joints(data, points, 64 if mean == "zero" else np.inf)
    rows, rigid = data.rows, data.rows.physical()[0]
    regressor = native.map_rows(
        lambda _, row: (
            rigid_body.regressor(rigid.tree, rigid.gravity, *row) / rows.scales.torque[:, None]
        )
    )
    centre = -rigid.loaded_inertia.ravel() * (mean == "zero")
    # Sums over [φ, Φ, y] for each fold and joint. A long log's Φ is taken in pieces.
    sums = [FoldSums.empty(problem.folds, len(fit.basis.points) + len(centre)) for fit in fits]
    pieces = list(in_pieces(rows.fold, CHUNK))
    for fold, index in pieces:
        matrix = regressor(None, rows.motion.rows(index)[:3])
        for j, fit in enumerate(fits):
            features = fit.basis.features(data.inputs[index, j])
            target = data.target[index, j] - matrix[:, j] @ centre
            sums[j].add(fold, np.column_stack([features, matrix[:, j], target]) / fit.variance**0.5)
    spread = _parameter_spread(rigid.loaded_inertia)

    unseen = np.full(data.target.shape, np.nan)
    without = [each.total(without=problem.check_fold) for each in sums]
    processes, kernel = _with_rigid_kernel(fits, without, centre, spread)
    for index in (index for fold, index in pieces if fold == problem.check_fold):
        local = [gp(data.inputs[index, j], np) for j, gp in enumerate(processes)]
        matrix = regressor(None, rows.motion.rows(index)[:3])
        unseen[index] = np.column_stack(local) + matrix @ kernel.change.ravel()
    processes, kernel = _with_rigid_kernel(fits, [each.total() for each in sums], centre, spread)
    return reported(data, GPResidual(data.base, rows.scales, processes, None, kernel), fits, unseen)


def _parameter_spread(inertia: np.ndarray) -> np.ndarray:
    """(10 B,) the root of W's diagonal, up to a factor: mass times powers of a size."""
    mass = np.maximum(inertia[:, 0], 1e-3 * inertia[:, 0].max())
    length = np.sqrt(np.abs(np.einsum("bii->b", pseudo_inertia(inertia)[:, :3, :3])) / mass)
    return (mass[:, None] * length[:, None] ** np.repeat([0, 1, 2], [1, 3, 6])).ravel()


def _with_rigid_kernel(
    fits: list[JointFit], sums: list[Any], centre: np.ndarray, spread: np.ndarray
) -> tuple[tuple[GaussianProcess, ...], RigidKernel]:
    """The posterior of (63). With the GPs marginalised out, it is linear in the parameters."""
    imitations, left = [], np.zeros((len(centre) + 1,) * 2)
    for fit, total in zip(fits, sums, strict=True):
        size = len(fit.basis.points)
        imitations.append(np.linalg.solve(np.eye(size) + total[:size, :size], total[:size, size:]))
        left += total[size:, size:] - total[size:, :size] @ imitations[-1]
    values, vectors = np.linalg.eigh(spread[:, None] * left[:-1, :-1] * spread)
    values, pull = np.maximum(values, 0.0), (spread * left[:-1, -1]) @ vectors

    def unlikelihood(log_variance: float) -> float:
        variance = np.exp(log_variance)
        return np.sum(np.log1p(variance * values) - pull**2 / (values + 1 / variance))

    variance = np.exp(minimize_scalar(unlikelihood, bounds=(-14, 3), method="bounded").x)
    root = spread[:, None] * vectors
    covariance = root / (values + 1 / variance) @ root.T
    change = covariance @ left[:-1, -1]
    processes, overlap = [], []
    for fit, total, imitation in zip(fits, sums, imitations, strict=True):
        size = len(fit.basis.points)
        information = total[: size + 1, : size + 1].copy()
        information[:size, -1] = total[:size, -1] - total[:size, size:-1] @ change
        processes.append(fit.basis.posterior(information, float(fit.process.noise)))
        overlap.append(fit.basis.whitening @ imitation[:, :-1])
    kernel = RigidKernel((centre + change).reshape(-1, 10), covariance, tuple(overlap))
    return tuple(processes), kernel
