import numpy as np
import pytest

from torquefit.motion.fourier import FourierMotion, RestBasis, sampled


def random_motion(period=4.0, harmonics=7, seed=0):
    basis = RestBasis(period, harmonics)
    coefficients = np.random.default_rng(seed).normal(size=(basis.size, 2))
    return FourierMotion(("a", "b"), basis, np.array([0.3, -1.0]), coefficients)


@pytest.mark.parametrize(("period", "harmonics"), [(1.0, 3), (4.0, 7), (30.0, 60)])
def test_the_basis_itself_is_at_rest_at_both_ends(period, harmonics):
    basis = RestBasis(period, harmonics)
    peaks = np.abs(basis.at(np.linspace(0, period, 1000))).max(axis=1, keepdims=True)
    assert np.abs(basis.at(np.array([0.0, period])) / peaks).max() < 1e-11


def test_each_derivative_is_that_of_the_one_before():
    motion, times, step = random_motion(), np.linspace(0.1, 3.9, 50), 1e-5
    before, here, after = (np.array(motion.at(times + d)[:5]) for d in (-step, 0, step))
    np.testing.assert_allclose((after - before)[:4] / (2 * step), here[1:], atol=1e-4)


def test_the_slowed_copy_takes_the_same_path():
    motion, times = random_motion(), np.linspace(0, 4, 33)
    fast, slow = motion.at(times), motion.slowed(3).at(3 * times)
    for order in range(5):
        np.testing.assert_allclose(slow[order] * 3**order, fast[order], atol=1e-9)


def test_periods_follow_each_other_on_an_even_clock_that_ends_at_rest():
    periods = [random_motion(1.2345, seed=seed) for seed in (0, 1)]
    trajectory = sampled(periods, 100.0)
    np.testing.assert_allclose(trajectory.time, np.arange(248) / 100)
    np.testing.assert_allclose(trajectory.motion.q[200], periods[1].at(np.array([0.7655])).q[0])
    np.testing.assert_array_equal(trajectory.motion.q[-1], [0.3, -1.0])
    assert not np.any([field[-1] for field in trajectory.motion[1:5]])
