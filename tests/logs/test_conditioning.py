import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_interp_spline

from tests.simulated import waves
from torquefit.logs.conditioning import Conditioning, condition, derivatives
from torquefit.logs.recording import Recording


@pytest.mark.parametrize(("rate", "unevenness"), [(10, 0), (10, 0.3), (250, 0.4), (5000, 0)])
def test_derivatives_have_no_delay_at_any_rate(rate, unevenness):
    steps = np.random.default_rng(0).uniform(1 - unevenness, 1 + unevenness, 10 * rate)
    time = np.cumsum(steps) / rate
    truth, inner = waves(time, 0), slice(rate, -rate)
    for found, exact in zip(derivatives(time, truth.q, 4.0, (0, 1, 2)), truth, strict=False):
        assert_allclose(found[inner], exact[inner], atol=0.03)


def test_a_long_log_gets_the_same_spline_as_in_one_piece():
    rng = np.random.default_rng(0)
    time, values = np.cumsum(rng.uniform(0.5, 1.5, 200_003)), rng.normal(size=(200_003, 1))
    (found,) = derivatives(time, values, None, [2])
    assert_allclose(found, make_interp_spline(time, values, 5)(time, 2), atol=1e-8)


def test_the_ends_keep_their_acceleration():
    time = np.arange(500) / 100
    (qdd,) = derivatives(time, 1.5 * time[:, None] ** 2, 5.0, [2])
    assert_allclose(qdd, 3.0, atol=0.02)


def test_nothing_is_filtered_across_a_gap():
    time = np.concatenate([np.arange(300), np.arange(600, 900)]) / 100
    (qd,) = derivatives(time, np.where(time < 4, time, 7 - 2 * time)[:, None], 5.0, [1])
    assert_allclose(qd[:, 0], np.where(time < 4, 1, -2), atol=1e-3)


def test_logged_derivatives_are_used_only_if_the_fit_trusted_them():
    time = np.arange(500) / 100
    truth = waves(time, 0)
    channels = {"q": truth.q, "qd": truth.qd, "qdd": truth.qdd + 5}
    recording = Recording("log", time, ("a", "b"), channels, np.ones(500, bool))
    assert_allclose(condition(recording, Conditioning(10.0)).qdd, truth.qdd + 5)
    estimated = condition(recording, Conditioning((10.0, 5.0), logged=False)).qdd
    assert_allclose(estimated[50:-50], truth.qdd[50:-50], atol=0.01)


@pytest.mark.parametrize(("rate", "empty"), [(10, 4), (100, 8), (100, 300), (1000, 2000)])
def test_empty_cells_do_not_disturb_the_rows_around_them(rate, empty):
    time = np.arange(10 * rate) / rate
    truth = waves(time, 0)
    q = truth.q.copy()
    q[4 * rate : 4 * rate + empty, 0] = np.nan
    (qdd,) = derivatives(time, q, (10.0, 10.0), [2])
    assert_allclose(qdd[~np.isnan(q)], truth.qdd[~np.isnan(q)], atol=0.5)  # As at any end.
    assert np.abs(qdd).max() < 1.5 * np.abs(truth.qdd).max()
