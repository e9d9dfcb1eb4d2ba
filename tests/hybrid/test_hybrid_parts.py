import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from torquefit.codegen import native
from torquefit.models.hybrid.continuous import PACE, ContinuousNetwork, StepInput
from torquefit.models.hybrid.guarded import Guard
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval, coverage_warning
from torquefit.models.hybrid.network import Features
from torquefit.models.hybrid.neural import relax
from torquefit.models.hybrid.region import Region

RNG = np.random.default_rng(0)


def test_guard_bounds_size_and_rate_whatever_is_proposed():
    guard = Guard(gain=np.array([1.0, 0.5]), bound=np.array([2.0, 5.0]), rate=np.array([30.0, 8.0]))
    proposal = 50 * RNG.standard_cauchy((3000, 2))
    proposal[::50], proposal[7::50] = np.nan, np.inf
    fade, dt = RNG.uniform(-1, 2, 3000).clip(0, 1), RNG.choice([0, 1e-3, 0.02, 5], 3000)
    run = native.scan_rows(lambda _, old, row: (guard.follow(old, *row),) * 2)
    learned = run(None, np.zeros(2), (proposal, fade, dt))[1]
    np.testing.assert_allclose(np.abs(learned).max(axis=0), guard.bound)
    assert np.all(np.abs(np.diff(learned, axis=0)) <= guard.rate * dt[1:, None] + 1e-12)


def test_fade_is_one_inside_and_exactly_zero_beyond_the_box_or_the_reach():
    region = Region(np.zeros(2), np.array([2.0, 1.0]), np.array([[0.9, 0.0]]), np.array(0.5))
    inside, edge, past_box, in_box_but_far = [1.8, 0.3], [2.25, 0.0], [2.5, 0.0], [-1.0, 0.0]
    fades = jax.jit(Region.fade)(region, np.array([inside, edge, past_box, in_box_but_far]))
    np.testing.assert_allclose(fades, [1, 0.5, 0, 0], rtol=1e-12)


def test_torque_state_solves_its_differential_equation():
    (h, g, speed), old_h, start, elapsed = (0.7, -0.4, 0.3), 0.1, 2.0, 0.6

    def slope(time, tau):
        ramp = (h - old_h) / elapsed
        return ramp + (1 + np.exp(speed)) * (old_h + ramp * time + g - tau)

    exact = solve_ivp(slope, (0, elapsed), [start], rtol=1e-11, atol=1e-12).y[0, -1]
    np.testing.assert_allclose(relax(np.array([h, g, speed]), start, old_h, elapsed, 1.0), exact)


def test_history_barely_depends_on_the_sampling_rate():
    history = History.of(RNG.normal(size=(99, 1)), RNG.normal(size=(99, 1)))
    run = native.scan_rows(lambda _, state, row: (history.advance(state, *row), None))

    def final(step):
        time = np.arange(1, round(2.2 / step) + 1)[:, None] * step
        rows = (np.cos(time), -np.sin(time), np.full(len(time), step))
        return run(None, history.initial_state(), rows)[0]

    assert np.ptp(final(0.1)) > 0.9
    np.testing.assert_allclose(final(0.1), final(2e-4), atol=0.05)


def test_only_an_interval_that_fails_gets_a_warning():
    assert not coverage_warning(0.85, "the torques")
    assert "covers only 27% of the torques" in coverage_warning(0.27, "the torques")


def test_interval_covers_nine_tenths_at_rest_and_in_motion():
    qd = RNG.choice([0.0, 1.0], (20000, 1))
    error = RNG.normal(size=qd.shape) * np.where(qd == 0, 5.0, 1.0)
    interval = Interval.calibrated(error, qd, np.ones(1))
    np.testing.assert_allclose([interval.resting, interval.moving], [[8.22], [1.645]], rtol=0.03)


def shaken_network(size):
    rng, like = np.random.default_rng(0), Features(np.zeros((2, 3)), np.zeros(2))
    network = ContinuousNetwork.random(rng, like, 4, 0.05, ((4,), (4,)))
    return jax.tree.map(lambda x: x + size * rng.normal(size=x.shape), network)


def held_input(network, dt):
    features, ones = Features(np.ones((2, 3)), np.ones(2)), np.ones(2)
    return network.drive(StepInput(features, ones, 0.3 * ones, 1e-5 * dt * ones, np.asarray(dt)))


def test_the_continuous_network_solves_its_differential_equation_at_second_order():
    network, start = shaken_network(1.0), np.full((2, 5), -0.5)
    relaxation = jax.jit(lambda z: network.relaxation(z, held_input(network, 1.0)))

    def slope(_, z):
        target, rate = relaxation(z.reshape(2, 5))
        return (rate * target).ravel() - rate.ravel() * z

    exact = solve_ivp(slope, (0, 0.2), start.ravel(), rtol=1e-10, atol=1e-12).y[:, -1]

    def error(count):
        drive = held_input(network, 0.2 / count)
        end = jax.lax.fori_loop(0, count, lambda _, z: network.advance(z, drive), start)
        return np.abs(end.ravel() - exact).max()

    assert error(16) / error(32) == pytest.approx(4, rel=0.15)


def test_the_continuous_networks_states_feed_back_and_stay_bounded_at_any_step():
    network, start = shaken_network(3.0), np.zeros((2, 5))
    coupling = jax.jacfwd(network.advance)(start, held_input(network, 0.05))[0, :, 0]
    assert np.abs(coupling[0, 1:]).min() > 0 and np.abs(coupling[1:3, 0]).min() > 0
    bound = 1 + PACE * (np.abs(network.output).sum(axis=2) + np.abs(network.bias))[:, :5]
    drive = held_input(network, 1e4)
    end = jax.lax.fori_loop(0, 50, lambda _, z: network.advance(z, drive), start)
    assert (np.abs(end) <= bound).all()
