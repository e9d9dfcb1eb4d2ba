"""The presets with a Gaussian process for each joint's torque, survey 3.2.1 and 3.3."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.optimize import minimize_scalar

from torquefit.codegen import native
from torquefit.estimation.gaussian_process.regression import CHUNK, Basis, train_kernel
from torquefit.estimation.linear import FoldSums, in_pieces
from torquefit.estimation.options import Points
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.residuals import Residuals
from torquefit.mechanics import rigid_body
from torquefit.mechanics.tree import BASE, Tree
from torquefit.models.structured.gp import GaussianProcess, GPKernel
from torquefit.models.structured.residual import (
    OWN,
    GPResidual,
    RigidKernel,
    recursive_inputs,
    tips_first,
)
from torquefit.robot.inertia import pseudo_inertia
from torquefit.tables import Table

REDUNDANCIES = np.append(4.0 ** np.arange(8), 1e12)
"""How many rows may count as one. The last all but switches the GP off."""
PRIOR_SPREAD = 1.0
"""A hyperparameter is known beforehand to about a factor of e to this power."""


@dataclass(frozen=True)
class JointFit:
    """One joint's GP, and its out-of-fold prediction, (rows,)."""

    basis: Basis
    redundancy: float
    process: GaussianProcess
    unseen: np.ndarray

    @property
    def variance(self) -> float:
        """The variance with which each row counts."""
        return self.redundancy * float(self.process.noise + self.basis.missed)


def gp(problem: Problem, *, points: Points = 160, periodic: bool = True) -> Fitted:
    """The physical model and a GP on its residual, (61).

    Args:
        points: The most inducing points for a joint. A shorter log gets the exact GP.
        periodic: Give revolute joints' positions as sines and cosines, (83).
    """
    return _independent(Residuals.of(Rows.of(problem, periodic)), points)


def blackbox_gp(problem: Problem, *, points: Points = 256, periodic: bool = True) -> Fitted:
    """A GP from motion to torque, with no physics, 3.2.1. The options are those of `gp`."""
    return _independent(Residuals.of(Rows.of(problem, periodic), physical=False), points)


def gp_recursive(problem: Problem, *, points: Points = 96, periodic: bool = True) -> Fitted:
    """Residuals joint by joint from the tips, 3.3. The options are those of `gp`."""
    data = Residuals.of(Rows.of(problem, periodic))
    carried = carried_joints(data.rows.physical()[0].tree)
    fits: dict[int, JointFit] = {}
    for joint in tips_first(carried):
        # Out-of-fold torques of the carried joints are as uncertain as they will be in use.
        total = [data.inputs[:, j, OWN - 1] + fits[j].unseen for j in carried[joint]]
        x = recursive_inputs(data.inputs, joint, sum(total, np.zeros(len(data.target))), np)
        fits[joint] = _fit_joint(data, joint, x, points)
        problem.progress("Fitting Gaussian processes", len(fits) / len(carried))
    ordered = [fits[joint] for joint in range(len(carried))]
    model = GPResidual(data.base, data.rows.scales, tuple(f.process for f in ordered), carried)
    return reported(data, model, ordered, np.column_stack([fit.unseen for fit in ordered]))


def _independent(data: Residuals, points: int) -> Fitted:
    fits = fit_joints(data, points)
    model = GPResidual(data.base, data.rows.scales, tuple(fit.process for fit in fits))
    return reported(data, model, fits, np.column_stack([fit.unseen for fit in fits]))


def fit_joints(data: Residuals, points: int, most: float = np.inf) -> list[JointFit]:
    """An independent GP for each joint, in which at `most` so many rows count as one."""
    fits, count = [], data.target.shape[1]
    for joint in range(count):
        fits.append(_fit_joint(data, joint, data.inputs[:, joint], points, most))
        data.rows.problem.progress("Fitting Gaussian processes", (joint + 1) / count)
    return fits


def _fit_joint(
    data: Residuals, joint: int, x: np.ndarray, points: int, most: float = np.inf
) -> JointFit:
    """Neighbouring rows repeat each other's error, so the folds choose how many count as one."""
    rows, y = data.rows, data.target[:, joint]
    start = _starting_kernel(x.shape[1], data.target.shape[1])
    kernel, noise = train_kernel(start, x[~rows.held], y[~rows.held], prior_spread=PRIOR_SPREAD)
    basis = Basis.of(kernel, x, points)
    sums, variance = basis.sums(x, y, rows.fold, rows.problem.folds), noise + basis.missed
    trials = np.zeros((len(y), len(REDUNDANCIES)))
    for fold in rows.folds:
        rest, inside = sums.total(without=fold) / variance, rows.inside(fold)
        values, vectors = np.linalg.eigh(rest[:-1, :-1])
        weights = (rest[-1, :-1] @ vectors)[:, None] / (values[:, None] + REDUNDANCIES)
        trials[inside] = kernel(x[inside], basis.points, np) @ (basis.whitening @ vectors @ weights)
    errors = np.square(trials - data.unseen[:, joint, None]).sum(axis=0)
    best = errors[most >= REDUNDANCIES].argmin()
    process = basis.posterior(sums.total() / (variance * REDUNDANCIES[best]), noise)
    return JointFit(basis, REDUNDANCIES[best], process, trials[:, best])


def _starting_kernel(size: int, joints: int) -> GPKernel:
    """Components on the joint's own inputs, on the pose, and on all; and a linear trend."""
    inputs = np.arange(size)
    pose = (inputs >= OWN) & (inputs < OWN + 2 * joints)
    rates = np.stack([0.5 * (inputs < OWN), 0.4 * pose, np.full(size, 1 / np.sqrt(size))])
    return GPKernel(np.full(3, 0.3), rates, np.where(inputs < OWN, 0.3, 0.05))


def carried_joints(tree: Tree) -> tuple[tuple[int, ...], ...]:
    """For each joint, the joints next in line towards the tips.

    A drive that moves its own parent, as a cylinder on a pivot does, is carried by none.
    """
    carried: list[list[int]] = [[] for _ in tree.joints]
    for joint in range(len(tree.joints)):
        parent = tree.parents[tree.coordinates.index(joint)]
        drivers = tree.behind(parent) if parent != BASE else ()
        for driver in () if joint in drivers else drivers:
            carried[driver].append(joint)
    return tuple(map(tuple, carried))


def _count(fit: JointFit) -> int | str:
    return "all" if fit.redundancy == REDUNDANCIES[-1] else int(fit.redundancy)


def reported(data: Residuals, model: GPResidual, fits: list[JointFit], unseen: Any) -> Fitted:
    """The model with its table, and the out-of-fold torques for the residuals `unseen`."""
    table = Table(
        "Gaussian processes",
        ("Joint", "Points", "Noise [Nm]", "Rows counted as one"),
        [
            (joint, len(fit.basis.points), size * np.sqrt(fit.process.noise), _count(fit))
            for joint, fit, size in zip(model.joints, fits, model.scales.torque, strict=True)
        ],
        "The kernel and the noise maximise the marginal likelihood. The last column was chosen on "
        "the training folds: the larger it is, the less the GP carries over to other motions.",
    )
    return Fitted(model, data.out_of_fold(unseen), tables=(table,))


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
