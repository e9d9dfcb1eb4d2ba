import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.simulated import true_model, waves
from torquefit.estimation.convex import Prior, solve
from torquefit.estimation.runs import Run
from torquefit.identify.physical.linearise import Linearisation
from torquefit.logs.conditioning import steps
from torquefit.robot.inertia import TO_PSEUDO, from_central, pseudo_inertia


@pytest.mark.parametrize("strength", [3.0, 0.01])
def test_the_convex_program_agrees_with_a_conic_solver(strength):
    rng = np.random.default_rng(0)
    rows, target = 3 * rng.normal(size=(9, 14)), 5 * rng.normal(size=9)
    body = from_central(2.0, np.array([0.1, 0.2, 0.0]), np.diag([0.3, 0.4, 0.5]))
    start, spread = np.append(body, np.zeros(4)), np.append(np.full(10, np.inf), np.ones(4))
    lower, upper = (
        np.where(np.arange(14) < 10, -np.inf, 0.0),
        np.where(np.arange(14) < 10, np.inf, 0.3),
    )
    bodies = np.arange(10)[None]
    prior = Prior(
        np.ones(14, bool),
        start,
        spread,
        lower,
        upper,
        bodies,
        body[None],
        0 * body[None],
        np.array([strength]),
    )
    ours = solve(rows.T @ rows, rows.T @ target, np.zeros(14), prior, start)

    x = cp.Variable(14)
    pseudo = cp.reshape(x[:10] @ TO_PSEUDO, (4, 4), order="C")
    divergence = cp.trace(np.linalg.inv(pseudo_inertia(body)) @ pseudo) - cp.log_det(pseudo)
    cost = (cp.sum_squares(rows @ x - target) + cp.sum_squares(x[10:])) / 2 + strength * divergence
    least = cp.Problem(cp.Minimize(cost), [x[10:] >= 0, x[10:] <= 0.3]).solve(cp.CLARABEL)
    assert_allclose(ours, x.value, atol=0.02)
    x.value = ours
    assert cost.value <= least + 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_a_hard_pull_against_a_weak_prior_still_reaches_the_minimum(seed):
    """A conic solver fails here. But a small Newton decrement proves a convex minimum."""
    rng = np.random.default_rng(seed)
    rows, target = 300 * rng.normal(size=(12, 10)), 500 * rng.normal(size=12)
    body = from_central(2.0, np.array([0.1, 0.2, 0.0]), np.diag([0.3, 0.4, 0.5]))
    far, bodies = np.full(10, np.inf), np.arange(10)[None]
    prior = Prior(
        far > 0, body, far, -far, far, bodies, body[None], 0 * body[None], np.array([0.1])
    )
    ours = solve(rows.T @ rows, rows.T @ target, np.zeros(10), prior, body)
    gradient, hessian = prior.derivatives(ours)
    gradient = gradient + rows.T @ (rows @ ours - target)
    assert abs(gradient @ np.linalg.solve(hessian + rows.T @ rows, gradient)) < 1e-3


def test_the_normal_equations_match_finite_differences_through_the_state():
    terms = ("stribeck", "degressive", "memory", "adhesion", "windup", "windup_adhesion")
    loads = dict.fromkeys(("load", "memory_load", "adhesion_load"), 0.05)
    model = true_model(
        {"coupling": {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [1, 1]]}},
        presliding=0.02,
        windup_travel=0.1,
        film_speed=0.3,
        **dict.fromkeys(terms, 0.4),
        **loads,
    )
    time = np.arange(300) / 50
    tau = np.random.default_rng(0).normal(size=(300, 2))
    run = Run(time, steps(time), waves(time, 0), tau, time > 1, (time > 3).astype(int))
    passes = Linearisation(model)
    values = passes.parameters.values
    jacobian = np.stack(
        [
            (passes.predict(values + nudge, run) - passes.predict(values - nudge, run))[run.use]
            / 2e-7
            for nudge in 1e-7 * np.eye(len(values))
        ],
        axis=-1,
    ).reshape(-1, len(values))
    gram, slope = passes.normal(values, [run]).system(np.ones(2))
    assert_allclose(gram, jacobian.T @ jacobian, rtol=1e-5, atol=1e-3)
    residual = (tau - passes.predict(values, run))[run.use].ravel()
    assert_allclose(slope, jacobian.T @ residual, rtol=1e-5, atol=1e-3)
