"""Learn what the physical model leaves, as joint torques that hold for every set of contacts.

Grandia et al. write the error as Jᵀ f + Sᵀ ε, survey (65), and project f out. Here ε is fitted to
the projected error directly, so rows in which a contact hides part of ε still teach the rest.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torquefit.estimation.linear import solve_positive
from torquefit.identify.legged.balance import WalkEquations, chunks
from torquefit.identify.legged.fit import LeggedFit, projected
from torquefit.mechanics.joints import FREE_VELOCITIES
from torquefit.models.legged import JointResidual

_FEATURES, _LIMB = 40, 3
"""For each joint; and how many of its nearest joints, itself first, they read."""
_REACH = 2.0
"""The kernel's length, in standard deviations of each input. For the joint's own speed it is less,
as friction turns with that."""
_OWN_SPEED = 0.5
_SIZES = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0)
"""The prior sizes of ε that are tried, in multiples of what the physical model leaves."""


def learn_residual(fit: LeggedFit, seed: int, without: int | None = None) -> JointResidual:
    """Its size is the one that predicts the folds best, and zero if none helps."""
    balance, blank = fit.balance, _features(fit, seed)
    count = len(blank.weight)

    def slopes(rows: WalkEquations, _: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        walk, joints = rows.walk, np.eye(FREE_VELOCITIES + count)[:, FREE_VELOCITIES:, None]
        for part in chunks(len(walk.time)):
            own = blank.features(walk.q[part], walk.qd[part], walk.qdd[part])
            yield part, (joints * own[:, None]).reshape(len(own), len(joints), -1)

    found = projected(balance, fit.walks, fit.folds, fit.solved(without), fit.variance, slopes)
    found = replace(
        found, residual=np.where(found.fold[:, None] == without, np.nan, found.residual)
    )
    normal, weights = (
        found.normal(blank.weight.ravel(), np.arange(blank.weight.size)),
        fit.misfit.weights,
    )
    left = np.repeat(fit.variance[FREE_VELOCITIES:], _FEATURES) * 2 / _FEATURES

    def solved(size: float, fold: int | None = None) -> np.ndarray:
        gram, slope = normal.system(weights, fold)
        return solve_positive(gram + np.diag(1 / (size**2 * left)), slope) if size else 0 * slope

    def error(size: float) -> float:
        return sum(normal.squares(solved(size, f))[f] @ weights for f in range(len(normal.counts)))

    return replace(blank, weight=solved(min(_SIZES, key=error)).reshape(count, _FEATURES))


def _features(fit: LeggedFit, seed: int) -> JointResidual:
    """Random Fourier features of a squared-exponential kernel, with no weight yet."""
    tree, rng = fit.balance.model.physical.tree, np.random.default_rng(seed)
    count = len(tree.joints)
    chains = [{*tree.support(tree.coordinates.index(joint))} for joint in range(count)]
    # Joints that share only the trunk are on other limbs.
    apart = [[len(a ^ b) + count * (len(a & b) == 1) for b in chains] for a in chains]
    near = np.argsort(apart, axis=1, kind="stable")[:, :_LIMB]
    inputs = np.column_stack([near, near + count, near[:, 0] + 2 * count])
    states = np.vstack([np.hstack([w.q, w.qd, w.qdd])[w.use] for w in fit.walks])
    length = _REACH * np.maximum(states.std(axis=0), 1e-2)[inputs]
    length[:, near.shape[1]] *= _OWN_SPEED / _REACH
    frequency = rng.normal(size=(count, _FEATURES, inputs.shape[1])) / length[:, None]
    phase = rng.uniform(0, 2 * np.pi, (count, _FEATURES))
    return JointResidual(inputs, frequency, phase, np.zeros_like(phase))
