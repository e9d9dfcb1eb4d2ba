"""The estimation core, on linear models whose truth and posterior are known."""

import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import multivariate_normal, truncnorm

from torquefit.errors import InputError
from torquefit.estimation.misfit import misfit_of, redundancy
from torquefit.estimation.normal import Normal
from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.estimation.posterior import Posterior, jackknife, posterior_of
from torquefit.estimation.selection import chances, linear_evidence
from torquefit.estimation.space import NONE, Space
from torquefit.estimation.verdict import Verdict, value_findings
from torquefit.files import plain
from torquefit.mechanics.terms import Declaration
from torquefit.robot.setup.root import FitSetup


def named(values, keys="abcdef"):
    kind = Declaration("Nm", signed=True)
    entries = [Parameter("j", key, "drive", 0, "Nm", kind) for key in keys[: len(values)]]
    return ParameterSet(tuple(entries), np.array(values, float))


def fitted(columns, measured, signals, space=None, **options):
    """A linear fit under the space's prior, with the weights that the misfit test gives."""
    size, fold = columns.shape[1], np.arange(len(columns)) * 5 // len(columns)
    space = space or Space.of(named(np.zeros(size)), spread=10.0)
    values, own = np.zeros(size), space.searched
    values[own] = np.linalg.lstsq(columns[:, own], measured)[0]
    misfit = misfit_of(["j"], (measured - columns @ values)[:, None], signals, measured.std()[None])
    normal = Normal.of(np.zeros(size), [(np.arange(size), columns)], measured[:, None], fold)
    gram, slope = normal.system(misfit.weights)
    values[own] = np.linalg.solve(gram[np.ix_(own, own)] + space.precision(values), slope[own])
    return posterior_of(space, values, normal, misfit.weights, misfit, **options)


def swing(rng, rows=4000):
    phases = np.linspace(0, 40, rows)[:, None] * [1, 1.7, 2.9] + rng.uniform(0, 7, 3)
    return np.sin(phases).sum(axis=1) / 2, np.cos(phases) @ [1, 1.7, 2.9] / 4


def test_coordinates_return_to_their_values_and_have_the_stated_slopes():
    space = Space.of(
        named([30.0, 2.0, 2.0, -0.4, 5.0]),
        free=[True, True, True, True, False],
        floor=[0, 1e-3, 1e-3, np.nan, np.nan],
        scale=[1, 1e-3, 1e-3, 0.1, 1],
        per=[NONE, 0, 0, NONE, NONE],
        tie=[0, 1, 1, 3, 4],
    )
    x = space.encode(space.values)
    assert_allclose(space.decode(x), space.values)
    differences = [(space.decode(x + d) - space.decode(x - d)) / 2e-6 for d in 1e-6 * np.eye(3)]
    assert_allclose(space.slopes(space.values), np.transpose(differences), atol=1e-6)


def test_equal_bounds_pin_a_value_and_those_tied_to_it():
    space = Space.of(named([30, 30, 1, 1]), tie=[0, 0, 2, 3])
    space = space.restricted(FitSetup(bounds={"j.b": (20, 20), "j.c": (2, 3)}, fixed=["j.d"]))
    assert space.values.tolist() == [20, 20, 2, 1]
    assert space.searched.tolist() == [2]
    assert space.decode(np.array([9.0])).tolist() == [20, 20, 3, 1]


def test_a_bound_that_the_fit_could_not_keep_is_refused():
    space = Space.of(named([0, 0]), free=[True, False])
    with pytest.raises(InputError, match=r"j\.b is 0, and this fit does not change it"):
        space.restricted(FitSetup(bounds={"j.b": (1, 2)}))
    for bounds, values in (
        ({"j.b": (-1, 2)}, [0, 0]),
        ({"j.b": (1, 1)}, [0, 1]),
        ({"j.*": (1, 2)}, [1, 0]),
    ):
        assert space.restricted(FitSetup(bounds=bounds)).values.tolist() == values


def test_redundancy_is_the_autocorrelation_time():
    noise = np.random.default_rng(0).normal(size=(40_000, 30))
    # (1 + ρ) / (1 − ρ) = 19.
    assert 16 < redundancy(lfilter([1], [1, -0.9], noise, axis=0)).mean() < 24


def test_the_jackknife_of_a_mean_is_its_textbook_variance():
    values = np.random.default_rng(0).normal(size=(7, 2))
    assert_allclose(jackknife((values.sum(axis=0) - values) / 6), np.cov(values.T) / 7)


@pytest.mark.parametrize("colour", [0.0, 0.8])
def test_noise_is_no_misfit_and_its_error_bars_cover_the_truth(colour):
    rng, errors, alarms = np.random.default_rng(1), [], 0
    for _ in range(60):
        q, v = swing(rng)
        noise = lfilter([0.1], [1, -colour], rng.normal(size=len(q)))
        found = fitted(np.column_stack([q, v]), q + 2 * v + noise, {"q": q, "v": v})
        errors += list((found.values - [1, 2]) / found.errors)
        alarms += bool(found.misfit.systematic[0])
    assert alarms == 0
    assert 0.7 < np.std(errors) < 1.2


def test_a_lacking_effect_is_named_and_widens_the_error_bars():
    rng = np.random.default_rng(2)
    q, v = swing(rng)
    measured = q + 2 * v + 0.3 * np.sin(4 * q) + 0.02 * rng.normal(size=len(q))
    found = fitted(np.column_stack([q, v]), measured, {"its speed": v, "its position": q})
    assert found.misfit.follows == ("its position",)
    assert found.misfit.noise[0] == pytest.approx(0.02, rel=0.1)
    assert (np.abs(found.values - [1, 2]) < 2 * found.errors).all()
    verdict = Verdict("good", "the error is small", tuple(value_findings(found, "log", "Look.")))
    assert (verdict.tone, verdict.headline) == ("fair", "Doubtful fit: the error is small.")
    assert "follows its position" in verdict.warnings[0]


def test_a_value_that_no_row_shows_has_no_standard_error():
    q, v = swing(rng := np.random.default_rng(3))
    found = fitted(np.column_stack([q, v, v]), q + v + rng.normal(size=len(q)), {})
    assert found.undetermined == ["j.b", "j.c"]
    assert found.of({"j.b": 1, "j.c": 1}).standard_error < 0.05
    again = Posterior.from_facts(json.loads(json.dumps(plain(found.facts()))))
    assert [again[name] for name in again.names] == [found[name] for name in found.names]
    assert again.misfit.facts() == found.misfit.facts()


@pytest.mark.parametrize(("size", "added"), [(0.0, 0.0), (0.5, 0.5)])
def test_an_omitted_term_adds_its_bias_only_if_the_data_shows_it(size, added):
    rng = np.random.default_rng(4)
    line = rng.uniform(-1, 1, 10_000)
    columns, space = np.column_stack([line**0, 1 + line]), Space.of(named([0, 0]), spread=1.0)
    measured = size * (1 + line) + rng.normal(size=len(line))
    found = fitted(columns, measured, {}, replace(space, free=np.array([True, False])), doubt=0.5)
    assert found.errors[0] == pytest.approx(added, abs=0.05)


def test_bayes_factors_equal_the_ratio_of_marginal_likelihoods():
    rng = np.random.default_rng(5)
    columns, spread = rng.normal(size=(12, 3)), np.array([1.0, 0.5, 2.0])
    measured = columns @ [1, 0.3, 0] + rng.normal(size=12)

    def marginal(kept):
        scaled = (columns * spread)[:, kept]
        return multivariate_normal(cov=scaled @ scaled.T + np.eye(12)).logpdf(measured)

    hessian, target = columns.T @ columns + np.diag(spread**-2), columns.T @ measured
    found = linear_evidence(hessian, target, [np.array([1, 2])], spread, np.zeros(3, bool))
    assert found[0] == pytest.approx(marginal([0, 1, 2]) - marginal([0]))


def test_joints_share_what_they_show():
    assert chances(np.zeros(1)) == pytest.approx(0.5)
    assert chances(np.array([9.0, 9, 9, 9, -1]))[-1] > 0.5 > chances(np.array([-9.0] * 4 + [1]))[-1]


def test_draws_follow_the_truncated_normal():
    covariance, ends = np.array([[1.0, 0.9], [0.9, 1.0]]), np.array([np.inf, np.inf])
    values, lower = np.array([0.5, 0.0]), np.array([0.0, -np.inf])
    posterior = Posterior(("a", "b"), ("", ""), values, values, lower, ends, covariance, covariance)
    draws = np.array(list(islice(posterior.draws(np.random.default_rng(6)), 1000)))
    moved = truncnorm(-0.5, np.inf).mean()
    assert_allclose(draws.mean(axis=0), values + moved * np.array([1, 0.9]), atol=0.08)
