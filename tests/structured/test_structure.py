"""What holds for any value of the parameters, checked at random ones."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from torquefit.codegen import native
from torquefit.identify.adjustable import Adjustable
from torquefit.identify.rows import Rows
from torquefit.identify.structured import composition
from torquefit.identify.structured.composition import roll_out
from torquefit.identify.structured.terms import LEAST_MOBILITY, Terms, untrained
from torquefit.logs.motion import Motion
from torquefit.numerics.integrators import rk_step
from torquefit.robot.inertia import is_consistent

SAMPLES = Motion(*np.random.default_rng(0).normal(0, 2, (3, 300, 2)))


@pytest.fixture(scope="module")
def rows(arm):
    return Rows.of(arm.problem)


def shaken(arm, rows, size=0.3, **terms):
    model = untrained(Terms(**terms), rows, arm.true, (8,))
    parameters, frozen = composition.split(model, None, False)
    rng = np.random.default_rng(1)
    parameters = jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, size, x.shape), parameters)
    return replace(composition.join(parameters, frozen), rigid=model.rigid)


@pytest.mark.parametrize(
    ("inertia", "potential"),
    [
        ("learned", "analytical"),
        ("corrected", "corrected"),
        ("analytical", "learned"),
        ("lagrangian", "learned"),
        ("hamiltonian", "learned"),
    ],
)
def test_inertia_is_positive_definite_and_energy_is_conserved(arm, rows, inertia, potential):
    model = shaken(arm, rows, inertia=inertia, potential=potential, friction="none")

    def probe(_, motion):
        q, qd, qdd = motion[:3]
        tau = model.step(np.zeros(0), motion, 0.0)[1]
        rate = jax.jvp(model.energy, (q, qd), (qd, qdd))[1]
        back = model.acceleration(np.zeros(0), motion._replace(qdd=0 * qdd), tau)
        return model.inertia(q, qd), rate - qd @ tau, back

    mass, imbalance, qdd = native.map_rows(probe)(None, SAMPLES)
    assert np.linalg.eigvalsh(mass).min() > 0
    assert np.ptp(mass[:, 0, 0]) > 0.01
    assert np.abs(imbalance).max() < 1e-9
    np.testing.assert_allclose(qdd, SAMPLES.qdd, atol=1e-8)


def test_the_hamiltonian_model_follows_hamiltons_equations(arm, rows):
    model = shaken(arm, rows, inertia="hamiltonian", potential="none", friction="none")
    (term,), scales = model.conservative, model.scales

    def probe(_, row):
        q, momentum, tau = row
        speed = jax.grad(lambda q, p: term.hamiltonian(scales, q, p), 1)
        push = tau - jax.grad(term.hamiltonian, 1)(scales, q, momentum)
        qd, qdd = jax.jvp(speed, (q, momentum), (speed(q, momentum), push))
        return model.step(np.zeros(0), Motion(q, qd, qdd), 0.0)[1]

    np.testing.assert_allclose(native.map_rows(probe)(None, SAMPLES[:3]), SAMPLES.qdd, atol=1e-8)


def test_the_hamiltonians_inertia_is_bounded_whatever_its_network_gives(arm, rows):
    model = shaken(arm, rows, 30.0, inertia="hamiltonian", potential="none", friction="none")
    (term,) = model.conservative

    def largest(term):
        masses = jax.vmap(lambda q: term.mass(model.scales, q, q))(SAMPLES.q)
        return np.linalg.eigvalsh(term.inverse.root.T @ masses @ term.inverse.root).max()

    assert largest(term) <= 1 / LEAST_MOBILITY < 0.1 * largest(replace(term, floor=0.0))


@pytest.mark.parametrize(
    ("friction", "dissipative"),
    [("viscous", True), ("stribeck", True), ("learned", True), ("network", False)],
)
def test_friction_takes_energy_out_where_it_promises_to(arm, rows, friction, dissipative):
    model = shaken(arm, rows, 3.0, friction=friction)
    rest = model.initial_state()
    loss = native.map_rows(lambda _, m: model.friction_torque(rest, m, 0 * m.q))(None, SAMPLES)
    power = -loss * SAMPLES.qd
    assert (power.max() <= 0) == dissipative
    assert power.min() < 0


@pytest.mark.parametrize("actuation", ["corrected", "learned"])
def test_actuation_is_inverted(arm, rows, actuation):
    model = shaken(arm, rows, 0.1, friction="none", actuation=actuation, residual="learned")

    def probe(_, motion):
        tau = model.step(np.zeros(0), motion, 0.0)[1]
        back = model.acceleration(np.zeros(0), motion._replace(qdd=0 * tau), tau, 30)
        return tau - model.required(np.zeros(0), motion), back

    changed, qdd = native.map_rows(probe)(None, SAMPLES)
    assert changed.std() > 0.1
    np.testing.assert_allclose(qdd, SAMPLES.qdd, atol=1e-7)


def test_no_change_makes_a_body_or_a_joint_unphysical(arm):
    adjustable, rng = Adjustable.of(arm.true, arm.problem, 1.0), np.random.default_rng(0)
    build, zero = (
        jax.jit(lambda changes: adjustable.model(changes)),
        adjustable.no_change(kinematics=True),
    )
    np.testing.assert_allclose(build(zero).inertia, arm.true.inertia, atol=1e-12)
    for _ in range(10):
        model = build({name: rng.normal(0, 5, x.shape) for name, x in zero.items()})
        assert all(is_consistent(np.asarray(body)) for body in model.inertia)
        assert min(model.rotor.min(), model.friction.coulomb.min()) > 0
        turns = np.asarray(model.tree.placement)[:, :3, :3]
        np.testing.assert_allclose(turns @ turns.mT, [np.eye(3)] * 2, atol=1e-12)


def test_the_training_integrator_is_of_second_order(arm, rows):
    model = shaken(arm, rows, inertia="learned", potential="learned", friction="viscous")
    start, tau = Motion(np.array([0.3, -0.4]), np.array([1.0, -1.0]), None), np.array([2.0, 1.0])

    def slope(_, x):
        return jnp.stack([x[1], model.acceleration(np.zeros(0), Motion(*x, 0 * tau), tau)])

    fine = native.scan_rows(lambda _, x, h: (rk_step(slope, x, h), None))
    exact = fine(None, np.stack(start[:2]), np.full(400, 5e-4))[0]
    coarse = jax.jit(lambda dt: roll_out(model, np.zeros(0), start, np.tile(tau, (80, 1)), dt))
    errors = [np.abs(coarse(np.full(80, 0.2 / n))[n - 1] - exact).max() for n in (40, 80)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.15)
