import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from torquefit import parts
from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.estimation.parameters import ParameterSet
from torquefit.mechanics import constraints
from torquefit.mechanics.constraints import Constraint

EXAMPLES = Path(__file__).parents[2] / "examples"
Q, QD, TAU = np.random.default_rng(0).normal(size=(3, 20, 2)) * [[[1]], [[1]], [[200]]]


def tip_x(q, t=0.0):
    return jnp.cos(q[0]) + jnp.cos(q[0] + q[1])


@pytest.fixture(scope="module")
def geared():
    return parts.mechanism(EXAMPLES / "geared_arm.urdf")


def survey_arm(q, qd):
    """M, C q̇ and g of the survey's (90) to (92), with the values in geared_arm.urdf."""
    (m1, m2), (l1, l2), (i1, i2), a1 = (50, 30), (0.5, 0.45), (10, 6), 1.0
    (k1, k2), (r1, r2), motor2 = (50, 40), (0.01, 0.008), 4
    cosine, h = np.cos(q[1]), -m2 * a1 * l2 * np.sin(q[1])
    b11 = i1 + m1 * l1**2 + k1**2 * r1 + i2 + m2 * (a1**2 + l2**2 + 2 * a1 * l2 * cosine)
    b12 = i2 + m2 * (l2**2 + a1 * l2 * cosine) + k2 * r2
    mass = np.array([[b11 + r2 + motor2 * a1**2, b12], [b12, i2 + m2 * l2**2 + k2**2 * r2]])
    coriolis = h * np.array([[qd[1], qd.sum()], [-qd[0], 0]]) @ qd
    outer = m2 * l2 * 9.81 * np.cos(q.sum())
    return mass, coriolis, [(m1 * l1 + (motor2 + m2) * a1) * 9.81 * np.cos(q[0]) + outer, outer]


def test_the_geared_arm_is_the_surveys(geared):
    for q, qd, tau, qdd in zip(Q, QD, TAU, geared.acceleration(Q, QD, TAU), strict=True):
        mass, coriolis, gravity = survey_arm(q, qd)
        np.testing.assert_allclose(mass @ qdd + coriolis + gravity, tau, atol=1e-9)


def test_a_wall_gives_equation_94_and_the_solution_of_45(geared):
    on_wall = geared.constrained(tip_x)
    results = (*on_wall.equation(Q, QD), on_wall.acceleration(Q, QD, TAU))
    reactions = on_wall.multipliers(Q, QD, TAU)
    for q, qd, tau, a, b, qdd, reaction in zip(Q, QD, TAU, *results, reactions, strict=True):
        np.testing.assert_allclose(a, [[-np.sin(q[0]) - np.sin(q.sum()), -np.sin(q.sum())]])
        np.testing.assert_allclose(b, np.cos(q[0]) * qd[0] ** 2 + np.cos(q.sum()) * qd.sum() ** 2)
        mass, coriolis, gravity = survey_arm(q, qd)
        system = np.block([[mass, -a.T], [a, np.zeros((1, 1))]])
        expected = np.linalg.solve(system, np.append(tau - coriolis - gravity, b))
        np.testing.assert_allclose(np.append(qdd, reaction), expected, rtol=1e-9, atol=1e-9)
        assert abs(a @ qdd - b) < 1e-9


def test_redundant_moving_and_nonholonomic_rows_hold_together():
    def position(q, t):
        first, second = q[0] * q[1] - jnp.sin(t), q[2] - q[0] ** 2
        return jnp.array([first, 3 * first, second, first - second, 0.0])

    def velocity(q, qd, t):
        return qd[3] ** 2 + jnp.cos(q[0]) * qd[4] - t

    def solve(_, row):
        q, qd, force, root = row
        mass, (a, b) = (
            root @ root.T + np.eye(5),
            Constraint(position, velocity).equation(q, qd, 0.3),
        )
        gain, forced = constraints.response(mass, a, b)
        qdd = gain @ force + forced
        # The rate of the velocity error along the motion, by central differences.
        ahead, behind = (
            Constraint(position, velocity).velocity_error(q + h * qd, qd + h * qdd, 0.3 + h)
            for h in (1e-6, -1e-6)
        )
        reaction = constraints.multipliers(mass, a, b, force) @ a
        return a @ qdd - b, (ahead - behind) / 2e-6, mass @ qdd - force - reaction

    rng = np.random.default_rng(1)
    rows = (*rng.normal(size=(3, 30, 5)), rng.normal(size=(30, 5, 5)))
    violation, rate, imbalance = native.map_rows(solve)(None, rows)
    assert np.abs(violation).max() < 1e-9
    assert np.abs(rate).max() < 1e-6
    assert np.abs(imbalance).max() < 1e-8


@pytest.mark.parametrize("rank", [0, 2, 4])
def test_the_pseudo_inverse_is_numpys(rank):
    rng = np.random.default_rng(rank)
    matrix = rng.normal(size=(5, rank)) @ rng.normal(size=(rank, 4))
    inverse = native.function(constraints.pseudo_inverse)(matrix, np.linalg.norm(matrix))
    np.testing.assert_allclose(inverse, np.linalg.pinv(matrix), atol=1e-9)


def test_recovery_pulls_a_violation_back_critically_damped():
    constraint = Constraint(lambda q, t: q[0], lambda q, qd, t: qd[1] - 1, recovery=5.0)
    a, b = jax.jit(constraint.equation)(np.array([0.1, 0]), np.array([0.2, 3.0]), 0.0)
    np.testing.assert_allclose(np.linalg.solve(a, b), [-2 * 5 * 0.2 - 25 * 0.1, -5 * 2])


def test_a_simulation_neither_drifts_nor_gains_energy(geared):
    log = geared.constrained(lambda q, t: tip_x(q) - 1.2).simulate(
        [-0.7, 1.6], [0.3, 0.0], np.arange(0, 5, 0.002)
    )
    q, qd = log["q"], log["qd"]
    assert np.ptp(q[:, 0]) > 0.5
    assert np.abs(np.cos(q[:, 0]) + np.cos(q.sum(axis=1)) - 1.2).max() < 1e-12
    kinetic = np.array([v @ survey_arm(x, v)[0] @ v / 2 for x, v in zip(q, qd, strict=True)])
    potential = 9.81 * (59 * np.sin(q[:, 0]) + 13.5 * np.sin(q.sum(axis=1)))
    assert np.ptp(kinetic + potential) < 1e-6 * np.ptp(kinetic)


def test_the_invariant_residual_ignores_the_reaction():
    a, directions = np.array([[1.0, 2, 0]]), np.array([[1.0, 0], [0, 0], [1, 1]])
    residual = native.function(constraints.invariant_residual)
    for reaction in (0.0, 1e3):
        error = directions @ [0.3, -2] + reaction * a[0]
        np.testing.assert_allclose(residual(a, error, directions), [0.3, -2], atol=1e-9)


def test_the_forward_gp_finds_the_friction(geared):
    rng = np.random.default_rng(2)
    q, qd, tau = rng.normal(size=(3, 140, 2)) * [[[1]], [[1]], [[200]]]
    friction = -30 * np.tanh(qd)
    qdd = geared.acceleration(q, qd, tau + friction) + rng.normal(0, 0.005, q.shape)
    gp = parts.fit_force_gp(geared, q[:100], qd[:100], qdd[:100], tau[:100])
    mean, deviation = gp.force(q[100:], qd[100:])
    assert np.sqrt(np.mean((mean - friction[100:]) ** 2)) < 1.0
    assert np.mean(np.abs(mean - friction[100:]) < 3 * deviation) > 0.85
    assert gp.force([0, 0], [20, 20])[1].min() > 10 * np.median(deviation)


def test_bad_input_is_named(geared):
    with pytest.raises(InputError, match=r"qd has the shape \(1, 3\)"):
        geared.acceleration([0, 0], [0, 0, 0], [0, 0])
    with pytest.raises(InputError, match="tau is not finite in row 0"):
        geared.acceleration([0, 0], [0, 0], [0, np.nan])
    with pytest.raises(InputError, match="No pose near q"):
        geared.constrained(lambda q, t: tip_x(q) - 3).simulate([1, 1], [0, 0], [0, 1])
    with pytest.raises(InputError, match=r"Write it with jax\.numpy"):
        geared.constrained(lambda q, t: np.cos(q[0])).acceleration([1, 1], [0, 0], [0, 0])
    with pytest.raises(InputError, match="rising"):
        geared.simulate([1, 1], [0, 0], [1, 0])


def test_the_case_study_carries_over_to_another_wall():
    figures = runpy.run_path(str(EXAMPLES / "sliding_arm.py"))["main"]()
    for wall in ("same wall", "another wall"):
        plain, learned, violation = (v for k, v in figures.items() if k.startswith(wall))
        assert learned < 0.1 * plain
        assert violation < 1e-9
    learned, _, true = (v for k, v in figures.items() if k.startswith("friction"))
    assert learned == pytest.approx(true, rel=0.03)


def test_the_inertia_and_the_wall_are_trained_with_the_gp():
    study = runpy.run_path(str(EXAMPLES / "sliding_arm.py"))
    arm, wall = study["arm"], study["wall"]
    log = study["record"](wall(1.35, lean=0.1), 1.1, np.random.default_rng(0))
    physical = ParameterSet.of(arm._model)
    name = "link2.mass"
    mass = physical.values[physical.names.index(name)]

    def on_wall(values):
        def distance(q, t):
            x, _, z = arm.position(q, "tip")
            return x * jnp.cos(values["lean"]) + z * jnp.sin(values["lean"]) - 1.35

        return arm.constrained(distance)

    force = parts.fit_force_gp(on_wall, *log, points=60, parameters={"lean": 0.0, name: 1.3 * mass})
    assert force.parameters["lean"] == pytest.approx(0.1, abs=0.005)
    assert force.parameters[name] == pytest.approx(mass, rel=0.05)
    q, qd, qdd, tau = log
    assert np.std(force.acceleration(force.mechanism, q, qd, tau)[0] - qdd) < 3 * study["NOISE"]
    with pytest.raises(InputError, match="lean"):
        parts.fit_force_gp(arm, *log, parameters={"lean": 0.0})
