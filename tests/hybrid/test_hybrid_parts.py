import jax
import numpy as np
from scipy.integrate import solve_ivp

from torquefit.codegen import native
from torquefit.models.hybrid.guarded import Guard
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval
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


def test_interval_covers_nine_tenths_at_rest_and_in_motion():
    qd = RNG.choice([0.0, 1.0], (20000, 1))
    error = RNG.normal(size=qd.shape) * np.where(qd == 0, 5.0, 1.0)
    interval = Interval.calibrated(error, qd, np.ones(1))
    np.testing.assert_allclose([interval.resting, interval.moving], [[8.22], [1.645]], rtol=0.03)
