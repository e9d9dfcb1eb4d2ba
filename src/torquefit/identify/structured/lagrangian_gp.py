"""The preset with a Gaussian process on the Lagrangian, survey 3.4.1.

The prior is L ~ GP(0, q̇ᵀ W q̇′ squared · k_T(q, q′) + k_V(q, q′)). The operator (33) is linear, so
on inducing poses the torque is linear in whitened weights, and friction adds two to each joint.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import solve_triangular

from torquefit.estimation.folds import evenly
from torquefit.estimation.gaussian_process.likelihood import maximise_likelihood
from torquefit.estimation.gaussian_process.regression import CANDIDATES, pivoted_cholesky
from torquefit.estimation.linear import FoldSums
from torquefit.estimation.options import Points
from torquefit.identify.problem import Fitted, Problem
from torquefit.identify.rows import Rows
from torquefit.identify.structured.gp_presets import PRIOR_SPREAD, REDUNDANCIES
from torquefit.identify.structured.terms import DecoupledFit
from torquefit.logs.motion import Motion
from torquefit.models.structured.composed import ComposedModel
from torquefit.models.structured.forces import PassiveFriction
from torquefit.models.structured.kernel_lagrangian import (
    KernelLagrangian,
    LagrangianGP,
    lagrangian_regressor,
    pose_kernel,
    symmetric_basis,
)
from torquefit.models.structured.scales import Scales

LIKELIHOOD_VALUES = 720
"""The torques, rows times joints, on which the hyperparameters are trained."""
MOST_ROWS, PIECE = 12_000, 256
MOST_INERTIA_WEIGHTS = 4000
JITTER = 1e-7


class Hyperparameters(NamedTuple):
    """The sizes of the prior and of the noise.

    Attributes:
        rates: (2, n) inverse length scales of k_T and k_V.
        inertia: (2, n): M_ab varies by s_a s_b with the first row s, about a level as uncertain
            by the second.
        potential: The deviation of V, in J.
        noise: (n,) the deviation of a measurement, in typical torques.
    """

    rates: Any
    inertia: Any
    potential: Any
    noise: Any


class InducingPoses(NamedTuple):
    """What the hyperparameters do not change. `term` has the poses, and zeros for its weights."""

    term: KernelLagrangian
    scales: Scales


def lagrangian_gp(
    problem: Problem, *, points: Points = 100, inertia_points: Points = 24, periodic: bool = True
) -> Fitted:
    """A GP on the Lagrangian, with viscous and Coulomb friction outside it.

    Args:
        points: The most inducing poses for the potential.
        inertia_points: The most for the inertia, which has n (n + 1) / 2 weights at each. Fewer
            are used where that would make more than 4000.
        periodic: Give revolute joints' positions as sines and cosines, (83).
    """
    rows = Rows.of(problem, periodic)
    scales, count, inertia = rows.scales, len(problem.joints), DecoupledFit.of(rows).inertia
    inertia_points = min(
        inertia_points, max(1, MOST_INERTIA_WEIGHTS // len(symmetric_basis(count)))
    )
    start = Hyperparameters(
        np.full((2, count), 0.4) * [np.ones(count), np.sqrt(scales.torque / scales.torque.max())],
        np.sqrt(inertia) * [[0.5], [0.7]],
        2 * scales.torque.max(),
        np.full(count, 0.15),
    )
    layout = _layout(rows, start, points, inertia_points)
    # The prior mean of the inertia is a rough diagonal, so that M ≻ 0 where the data is silent.
    target = (rows.tau - inertia * rows.motion.qdd) / scales.torque
    motion = rows.motion.only(("q", "qd", "qdd"))
    few = evenly(np.flatnonzero(~rows.held), LIKELIHOOD_VALUES // count)
    problem.progress("Training the kernel", 0.0)
    data = (layout, motion.rows(few))
    prior = maximise_likelihood(
        _covariance, start, data, target[few].ravel(), prior_spread=PRIOR_SPREAD
    )
    problem.progress("Training the kernel", 1.0)

    def pieces(index: np.ndarray) -> Any:
        for first in range(0, len(index), PIECE):
            part = index[first : first + PIECE]
            features = _features(prior, layout, motion.rows(np.resize(part, PIECE)))
            yield part, np.asarray(features)[: len(part)]

    used = evenly(np.arange(len(target)), MOST_ROWS)
    sums = FoldSums.empty(problem.folds, len(_root(prior, layout)))
    for fold in range(problem.folds):
        for part, features in pieces(used[rows.fold[used] == fold]):
            block = np.dstack([features, target[part]]) / prior.noise[:, None]
            sums.add(fold, block.reshape(-1, block.shape[-1]))

    def posterior(without: int | None, redundancy: float) -> tuple[np.ndarray, np.ndarray]:
        return _weights(sums.total(without) / redundancy, count)

    tuning = problem.tuning_fold
    best = min(REDUNDANCIES[:5], key=lambda each: sums.squares(posterior(tuning, each)[0])[tuning])
    predicted = np.full(target.shape, np.nan)
    for fold in rows.folds:
        weights = posterior(fold, best)[0]
        for part, features in pieces(rows.inside(fold)):
            predicted[part] = rows.tau[part] + (features @ weights - target[part]) * scales.torque

    model = _model(rows, inertia, prior, layout, *posterior(None, best))
    notes = () if model.has_forward_dynamics else (_INDEFINITE,)
    return Fitted(model, rows.by_run(predicted), notes)


_INDEFINITE = (
    "The learned inertia is not positive definite at every training pose, which a GP cannot "
    "promise, so this model has no forward dynamics. `delan` has them by construction."
)


def _layout(rows: Rows, prior: Hyperparameters, points: int, inertia_points: int) -> InducingPoses:
    q = rows.motion.q[evenly(np.arange(len(rows.tau)), CANDIDATES)]
    column = jax.jit(lambda row: pose_kernel(rows.scales, prior.rates.mean(axis=0), row, q))
    chosen = pivoted_cholesky(np.ones(len(q)), lambda i: np.asarray(column(q[i])), points, 1e-8)[0]
    count, size = q.shape[1], min(inertia_points, len(chosen))
    zeros = (np.zeros((size + 1, count, count)), np.zeros(len(chosen)), np.zeros(count))
    return InducingPoses(KernelLagrangian(prior.rates, q[chosen], *zeros), rows.scales)


def _whitening(prior: Hyperparameters, layout: InducingPoses) -> tuple[Array, Array, Array]:
    """The prior's root in three factors: over the inertia's poses and entries, and V's poses."""
    term, scales = layout

    def root(rates: Array, points: Array) -> Array:
        gram = jax.vmap(pose_kernel, (None, None, 0, None))(scales, rates, points, points)
        identity = jnp.eye(len(points))
        lower = jnp.linalg.cholesky(gram + JITTER * identity)
        return jax.scipy.linalg.solve_triangular(lower, identity, lower=True).T

    size = len(term.masses) - 1
    poses = jnp.eye(size + 1).at[:size, :size].set(root(prior.rates[0], term.points[:size]))
    left, right = np.tril_indices(len(scales.torque))
    entries = (prior.inertia[:, left] * prior.inertia[:, right])[np.arange(size + 1) // size]
    return poses, entries, prior.potential * root(prior.rates[1], term.points)


def _unwhitened(prior: Hyperparameters, layout: InducingPoses, matrix: Array) -> Array:
    """matrix · R, (..., P), where the weights are R times unit normal ones."""
    poses, entries, potential = _whitening(prior, layout)
    torque, speed = layout.scales.torque, layout.scales.speed
    kinetic, heights, own = jnp.split(matrix, [entries.size, entries.size + len(potential)], -1)
    kinetic = poses.T @ kinetic.reshape(*matrix.shape[:-1], *entries.shape) * entries
    own *= jnp.concatenate([0.3 * torque, torque / speed, torque])
    return jnp.concatenate([kinetic.reshape(*matrix.shape[:-1], -1), heights @ potential, own], -1)


@jax.jit
def _root(prior: Hyperparameters, layout: InducingPoses) -> Array:
    """R, (P, P)."""
    term, count = layout.term, len(layout.scales.torque)
    size = len(term.masses) * count * (count + 1) // 2 + len(term.points) + 3 * count
    return _unwhitened(prior, layout, jnp.eye(size))


@jax.jit
def _features(prior: Hyperparameters, layout: InducingPoses, motion: Motion) -> Array:
    """(rows, n, P): typical torques per whitened weight."""
    term = replace(layout.term, rates=prior.rates)
    matrix = jax.vmap(lagrangian_regressor, (None, None, 0))(term, layout.scales, motion)
    return _unwhitened(prior, layout, matrix) / layout.scales.torque[:, None]


def _covariance(prior: Hyperparameters, data: tuple[InducingPoses, Motion]) -> Array:
    features = _features(prior, *data)
    flat = features.reshape(-1, features.shape[-1])
    return flat @ flat.T + jnp.diag(jnp.tile(prior.noise**2, len(features)))


def _weights(information: np.ndarray, joints: int) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean, and a root of its covariance. Friction that would be negative is 0."""
    size = len(information) - 1
    kept = np.ones(size, bool)
    while True:
        precision = np.eye(size) + information[:-1, :-1] * np.outer(kept, kept)
        root = solve_triangular(np.linalg.cholesky(precision), np.diag(1.0 * kept), lower=True).T
        mean = root @ (information[:-1, -1] @ root)
        negative = (mean < 0) & (np.arange(size) >= size - 2 * joints)
        if not negative.any():
            return mean, root
        kept &= ~negative


def _model(
    rows: Rows, inertia: Any, prior: Hyperparameters, layout: InducingPoses, mean: Any, spread: Any
) -> LagrangianGP:
    root, count = np.asarray(_root(prior, layout)), len(inertia)
    weights, shapes = root @ mean, symmetric_basis(count)
    edge = len(layout.term.masses) * len(shapes)
    masses = np.tensordot(weights[:edge].reshape(-1, len(shapes)), shapes, 1)
    masses[-1] += np.diag(inertia)
    bias, viscous, coulomb = weights[-3 * count :].reshape(3, count)
    term = KernelLagrangian(
        prior.rates, layout.term.points, masses, weights[edge : -3 * count], bias
    )
    start = {"viscous": viscous, "coulomb": coulomb}
    friction = PassiveFriction(start, dict.fromkeys(start, np.zeros(count)))
    poses = rows.motion.q[evenly(np.arange(len(rows.tau)), CANDIDATES)]
    inertias = jax.jit(jax.vmap(lambda q: term.mass(rows.scales, q, None)))(poses)
    base = ComposedModel(
        rows.problem.joints,
        rows.scales,
        conservative=(term,),
        losses=(friction,),
        definite=bool(np.linalg.eigvalsh(inertias).min() > 0),
    )
    return LagrangianGP(base, root @ spread, (prior.noise * rows.scales.torque) ** 2)
