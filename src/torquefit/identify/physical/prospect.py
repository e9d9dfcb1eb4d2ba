"""What one more log, of a motion that `excite` designs, would add to a fit."""

from dataclasses import replace

import numpy as np

from torquefit.estimation.posterior import Posterior
from torquefit.estimation.runs import Run
from torquefit.identify.physical.solution import Solution
from torquefit.identify.problem import Problem
from torquefit.logs.motion import Motion
from torquefit.motion.limits import completed_limits

SECONDS = 60
_STATES = 1000
_USED = 0.3
"""The root-mean-square share of its speed and acceleration limits that a design uses, at least."""


def after_excitation(problem: Problem, solution: Solution) -> Posterior:
    """The posterior with the information F of random states in the limits: (Σ⁻¹ + F)⁻¹."""
    linearisation, posterior = solution.linearisation, solution.posterior
    limits = completed_limits(problem.robot, problem.setup, problem.joints, bounded=True)[0]
    rng, logged = np.random.default_rng(0), problem.stack([run.motion.q for run in problem.runs])
    q = rng.uniform(limits.lower, limits.upper, (_STATES, len(problem.joints)))
    if linearisation.model.tree.closure is not None:  # The loops need not close elsewhere.
        q = rng.choice(logged, _STATES)
    qd, qdd = (
        rng.normal(0, _USED * top, q.shape) for top in (limits.velocity, limits.acceleration)
    )
    zeros, warmth = np.zeros(_STATES), problem.runs[0].motion.temperature
    motion = Motion(q, qd, qdd, temperature=None if warmth is None else warmth[0] + 0 * q)
    run = Run(zeros, zeros, motion, qdd, zeros == 0, zeros.astype(int))
    misfit = posterior.misfit
    assert misfit is not None
    # A systematic error does not average out, so more rows than so far say no more.
    rows = SECONDS / np.median(problem.runs[0].dt[1:])
    rows = np.minimum(rows, np.inf if misfit.is_noise else misfit.rows)
    gram = linearisation.normal(solution.values, [run]).system(misfit.weights * rows / _STATES)[0]
    place = {name: index for index, name in enumerate(linearisation.parameters.names)}
    own = [place.get(name, -1) for name in posterior.names]
    information, covariance = np.pad(gram, (0, 1))[np.ix_(own, own)], posterior.covariance
    scale = np.outer(*2 * [posterior.errors + 1e-30])
    scaled = covariance / scale
    narrowed = np.linalg.solve(np.eye(len(own)) + scaled @ (information * scale), scaled)
    return replace(posterior, covariance=narrowed * scale)
