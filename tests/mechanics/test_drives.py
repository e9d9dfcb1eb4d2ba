from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from tests.simulated import true_model
from torquefit.codegen import native
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import Friction
from torquefit.models.nominal import nominal_model
from torquefit.robot.load import load_robot


def test_the_counterbalance_matches_the_thesis():
    (cylinder,) = nominal_model(*load_robot("kr300")).counterbalances
    assert cylinder.torque(0.0) == pytest.approx(640, rel=0.01)
    # (4.16) to (4.19) at 30° from the dead centre, where the gas is at 177 bar.
    length = np.sqrt(0.8**2 + 0.2**2 - 2 * 0.8 * 0.2 * np.cos(np.pi / 6))
    expected = 0.8 * 0.2 * np.sin(np.pi / 6) / length * 177e5 * np.pi * (0.055**2 - 0.03**2) / 4
    assert cylinder.torque(np.radians(25.0)) == pytest.approx(expected, rel=0.005)


def test_friction_is_the_thesis_curve_without_the_further_terms():
    friction = Friction.of(
        1,
        offset=54,
        viscous=2050,
        coulomb=285,
        sharpness=500,
        degressive=70,
        degressive_sharpness=30,
    )
    speed = np.array([0.004])
    expected = 54 + 2050 * speed + 285 * np.tanh(500 * speed) + 70 * np.tanh(30 * speed)
    assert_allclose(friction.torque(speed, np.ones(1), np.ones(3)), expected)


def test_the_friction_state_solves_its_differential_equations_and_holds_at_rest():
    friction = Friction.of(1, presliding=0.01, windup_travel=0.05, film_speed=0.1, film_time=0.3)
    speed, state = -0.2, np.array([0.8, 0.3, 0.1])

    def slope(_, x):
        film = (1 - np.exp(-abs(speed) / 0.1) - x[2]) / 0.3
        return [(speed - abs(speed) * x[0]) / 0.01, (speed - abs(speed) * x[1]) / 0.05, film]

    expected = solve_ivp(slope, (0, 0.1), state, rtol=1e-10, atol=1e-12).y[:, -1]
    assert_allclose(friction.advance(state, np.array([speed]), 0.1), expected, atol=1e-8)
    assert_allclose(friction.advance(state, np.zeros(1), 100.0), [0.8, 0.3, 0], atol=1e-12)


def test_energies_and_forward_dynamics_agree_with_the_torque():
    setup = {
        "payload": {"mass": 1.0, "centre": (0.1, 0, 0)},
        "coupling": {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [1, 1]]},
        "joints": {"elbow": {"spring": {"stiffness": 3.0, "rest": 0.2}}},
    }
    model = replace(
        true_model(setup, viscous=0.0, coulomb=0.0), ripple=np.arange(8.0).reshape(2, 4)
    )

    def both(q, qd, qdd):
        tau = model.step(model.initial_state(), Motion(q, qd, qdd), 0.0)[1]
        power = jax.jvp(
            lambda q, qd: model.kinetic_energy(q, qd) + model.potential_energy(q),
            (q, qd),
            (qd, qdd),
        )[1]
        return tau @ qd - power, model.acceleration(
            model.initial_state(), Motion(q, qd, 0 * q), tau
        )

    q, qd, qdd = np.random.default_rng(0).normal(size=(3, 2))
    surplus, acceleration = native.function(both)(q, qd, qdd)
    assert abs(surplus) < 1e-12
    assert_allclose(acceleration, qdd, atol=1e-12)
