import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from torquefit.estimation.uncertainty import error_covariance, jackknife, omitted_terms, redundancy


def test_redundancy_is_the_autocorrelation_time():
    noise = np.random.default_rng(0).normal(size=(40_000, 30))
    found = redundancy([lfilter([1], [1, -0.9], noise, axis=0)])
    # (1 + ρ) / (1 − ρ) = 19. The largest of several estimates errs on the safe side.
    assert 19 < found.mean() < 30


def test_the_error_of_a_fit_with_too_firm_a_prior_matches_a_simulation():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20, 3)) * [1, 0.3, 0]
    tuned, known = 30 * np.eye(3), np.diag([1.0, 0.5, 2.0])
    truths = rng.multivariate_normal(np.zeros(3), known, 20_000).T
    measured = rows @ truths + rng.normal(size=(20, 20_000))
    errors = np.linalg.solve(rows.T @ rows + tuned, rows.T @ measured) - truths
    assert_allclose(sum(error_covariance(rows.T @ rows, tuned, known)), np.cov(errors), atol=0.04)


def test_the_jackknife_of_a_mean_is_its_textbook_variance():
    values = np.random.default_rng(0).normal(size=(7, 2))
    assert_allclose(jackknife((values.sum(axis=0) - values) / 6), np.cov(values.T) / 7)


@pytest.mark.parametrize(("size", "added"), [(0.0, 0.0), (0.5, 0.25)])
def test_an_omitted_term_adds_its_bias_only_if_the_data_shows_it(size, added):
    line = np.linspace(-1, 1, 10_001)
    kept, omitted = np.ones_like(line), 1 + line
    residual = size * line  # What the mean leaves of size · omitted.
    sums = ([[kept @ kept]], [[kept @ omitted]], [omitted @ omitted], [omitted @ residual], [1.0])
    assert omitted_terms(*map(np.array, sums))[0, 0] == pytest.approx(added, abs=1e-3)
