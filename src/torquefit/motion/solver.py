"""Numerical inverse kinematics: Levenberg-Marquardt inside the joint limits, with restarts.

The step is d = Jᵀ (J Jᵀ + λ)⁻¹ e for the pose's error e. λ is in proportion to |e|², so steps stay
finite at a singularity and the last ones are Newton's. A joint is moved by whole turns where that
brings it inside its limits. Otherwise it is clipped, and left out while e pushes it outwards.
"""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.motion.chain import Chain, PoseError, Target, least_norm_step
from torquefit.motion.restrictions import Restrictions
from torquefit.numerics.arrays import Array, Bool, Float, Int, JointRows, JointVector, Pose, Scalar

RESTARTS, NEARBY_ITERATIONS = 200, 60
TOLERANCE = 1e-5
_MARGIN = 1e-3
"""The search aims at this fraction of the tolerance, which costs about one more iteration."""
_FIRST_DAMPING, _LEAST_DAMPING = 0.5, 1e-3  # Per |e|².
_EASE, _STIFFEN = 0.5, 6.0  # Factors on the damping after a step that succeeds, and one that fails.
_PROGRESS, _PATIENCE = 0.7, 3  # A restart is cheaper than a cost that falls more slowly than this.
_POLISH_ITERATIONS, _POLISH_PATIENCE = 2000, 30  # The nearest pose is singular, so it comes slowly.
_NEAR = 1e-8  # A cost below this is a miss of under 0.01% of the reach.
_TIE = 1 + 1e-7  # Costs within this factor are one minimum, reached twice.

_Settings: TypeAlias = tuple[Scalar, Int[Array, ""], Float[Array, "postures n"]]
"""The tolerance, the most restarts, and their postures."""


class Answers(NamedTuple):
    """One row per target: `misses`, in m and rad, at `q`, searched from `start`."""

    q: JointRows
    misses: Float[Array, "rows 2"]
    iterations: Int[Array, " rows"]
    start: JointRows


class _Search(NamedTuple):
    """`trial` is evaluated next; `q`, `error`, `jacobian` and `cost` are the accepted point.

    Attempt 0 begins at the start and the next ones at random postures. Two patient ones follow
    to find the nearest pose to an unreachable target: from the best point so far, and again from
    the start. The second wins a tie, so that unreachable targets do not hop between branches.
    """

    trial: JointVector
    q: JointVector
    error: PoseError
    jacobian: Float[Array, "e n"]
    cost: Scalar
    damping: Scalar
    milestone: Scalar
    idle: Int[Array, ""]
    attempt: Int[Array, ""]
    age: Int[Array, ""]
    best: JointVector
    best_error: PoseError
    iterations: Int[Array, ""]
    done: Bool[Array, ""]


class Solver:
    """Solves many targets for one chain, compiled once."""

    def __init__(
        self, chain: Chain, tolerance: float = TOLERANCE, restarts: int = RESTARTS, seed: int = 0
    ) -> None:
        self._chain = chain
        # Every target sees the same postures, so its answer does not depend on the other rows.
        self._settings = (np.float64(tolerance), np.int32(restarts), chain.random(1024, seed))
        self._each = native.map_rows(
            lambda settings, row: self._search(settings, *row), name=chain.kernel_name("search")
        )
        self._following = native.scan_rows(self._follow, name=chain.kernel_name("follow"))
        self._trace = native.map_rows(self._trace_row, name=chain.kernel_name("history"))

    def solve(self, targets: Target, starts: np.ndarray, follow: bool = False) -> Answers:
        """The answers from `starts`, (rows, n); with `follow`, from the last solved row."""
        if follow:
            return self._following(self._settings, starts[0], targets)[1]
        return self._each(self._settings, (targets, starts))

    def history(self, targets: Target, starts: np.ndarray, length: int = 120) -> np.ndarray:
        """The misses at each of the first iterations, (rows, length, 2); NaN after the last."""
        return self._trace(self._settings, (targets, starts, np.zeros((len(starts), length))))

    def _follow(
        self, settings: _Settings, start: JointVector, target: Target
    ) -> tuple[Array, Answers]:
        answers = self._search(settings, target, start)
        return jnp.where(jnp.max(answers.misses) <= settings[0], answers.q, start), answers

    def _search(self, settings: _Settings, target: Target, start: JointVector) -> Answers:
        end = jax.lax.while_loop(
            lambda search: ~search.done,
            lambda search: _advance(self._chain, settings, target, start, search),
            _begin(target, start),
        )
        return Answers(end.best, self._chain.misses(end.best_error), end.iterations, start)

    def _trace_row(self, settings: _Settings, row: tuple) -> Array:
        target, start, slots = row

        def record(search: _Search, _: Scalar) -> tuple[_Search, Float[Array, "2"]]:
            after = _advance(self._chain, settings, target, start, search)
            misses = jnp.where(search.done, jnp.nan, self._chain.misses(after.error))
            return after._replace(done=after.done | search.done), misses

        return jax.lax.scan(record, _begin(target, start), slots)[1]


def nearby(
    chain: Chain, drives: Restrictions, pose: Pose, start: JointVector
) -> tuple[JointVector, Bool[Array, ""]]:
    """The posture for one pose, and whether it is solved, in pure JAX and in bounded time.

    The search never starts anew, so that a control loop stays on the branch of its `start`.
    """
    target, settings = Target(pose[:3, 3], pose[:3, :3]), (TOLERANCE, np.int32(0), start[None])
    start = jnp.clip(start, chain.lower, chain.upper)
    end = jax.lax.while_loop(
        lambda search: ~search.done & (search.iterations < NEARBY_ITERATIONS),
        lambda search: _advance(chain, settings, target, start, search),
        _begin(target, start),
    )
    at, limits = drives.positions(end.best), drives.limits
    inside = (at >= limits.lower - TOLERANCE) & (at <= limits.upper + TOLERANCE)
    return end.best, (
        chain.misses(end.best_error) <= TOLERANCE
    ).all() & inside.all() & jnp.isfinite(pose.sum())


def _advance(
    chain: Chain, settings: _Settings, target: Target, start: JointVector, old: _Search
) -> _Search:
    """Evaluate the trial, keep it if it is better, and choose the next one."""
    tolerance, restarts, postures = settings
    error, jacobian = chain.linearise(old.trial, target)
    better = error @ error < old.cost
    q, error, jacobian = (
        jnp.where(better, new, kept)
        for new, kept in ((old.trial, old.q), (error, old.error), (jacobian, old.jacobian))
    )
    cost = error @ error
    tie = jnp.where(old.attempt > restarts + 1, _TIE, 1.0)
    record = (cost < tie * (old.best_error @ old.best_error)) | (old.iterations == 0)
    best, best_error = jnp.where(record, q, old.best), jnp.where(record, error, old.best_error)

    # λ ∝ |e|² keeps far steps short and singular ones finite, and vanishes at a solution.
    damping = old.damping * jnp.where(better, _EASE, _STIFFEN)
    weights = jnp.where(chain.free(q, error @ jacobian), 1.0, 0.0)
    step = least_norm_step(jacobian, error, damping * cost + 1e-14, weights)

    polishing = old.attempt > restarts
    gained = cost < old.milestone * jnp.where(polishing, 1 - 1e-12, _PROGRESS)
    idle = jnp.where(gained, 0, old.idle + 1)
    # A search that creeps along near a solution is next to a singularity: give it time.
    patient = polishing | (cost < _NEAR)
    patience = jnp.where(old.attempt == 0, 2 * _PATIENCE, _PATIENCE)
    stuck = idle >= jnp.where(patient, _POLISH_PATIENCE, patience)
    stuck |= old.age >= _POLISH_ITERATIONS
    miss = jnp.max(chain.misses(best_error))
    done = (miss <= _MARGIN * tolerance) | ((miss <= tolerance) & (idle >= _PATIENCE))
    fresh = jnp.where(chain.moves, postures[old.attempt % len(postures)], start)
    restart = jnp.where(old.attempt < restarts, fresh, jnp.where(polishing, start, best))
    return _Search(
        trial=chain.project(jnp.where(stuck, restart, q + chain.unit * step), start),
        q=q,
        error=error,
        jacobian=jacobian,
        cost=jnp.where(stuck, jnp.inf, cost),
        damping=jnp.where(stuck, _FIRST_DAMPING, jnp.maximum(damping, _LEAST_DAMPING)),
        milestone=jnp.where(stuck, jnp.inf, jnp.where(gained, cost, old.milestone)),
        idle=idle,
        attempt=old.attempt + stuck,
        age=jnp.where(stuck, 0, old.age + 1),
        best=best,
        best_error=best_error,
        iterations=old.iterations + 1,
        done=done | (stuck & (old.attempt > restarts + 1)),
    )


def _begin(target: Target, start: JointVector) -> _Search:
    error = np.zeros(3 if target.rotation is None else 6)
    zero, unknown = np.int32(0), np.float64(np.inf)
    return _Search(
        trial=start,
        q=start,
        error=error,
        jacobian=np.zeros((len(error), len(start))),
        cost=unknown,
        damping=np.float64(_FIRST_DAMPING),
        milestone=unknown,
        idle=zero,
        attempt=zero,
        age=zero,
        best=start,
        best_error=error,
        iterations=zero,
        done=np.bool_(False),
    )
