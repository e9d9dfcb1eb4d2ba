from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

from tests import systems
from torquefit.errors import InputError
from torquefit.numerics.network import MLP
from torquefit.statespace.models.core import AffineNetwork, Overflow, StateSpace
from torquefit.statespace.models.lagged import LaggedModel
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.start import Encoder

START = np.array([[0.5, -0.3]])


def exact(time, u, interpolate=False):
    """The oscillator from `START`, by matrix exponentials."""
    core = ([[0, 2], [-2, -1.2]], [[0], [2]], [[1, 0]], [[0]])
    return scipy.signal.lsim(core, u, time, X0=START[0], interp=interpolate)[1][:, None]


@pytest.mark.parametrize("hold", ["constant", "linear"])
def test_a_linear_core_follows_the_exact_solution_across_chunks(hold):
    u = systems.excitation(2500)
    series = systems.series_of(u, u)
    _, y = rollout(systems.oscillator(hold=hold), series, series.records, START)
    np.testing.assert_allclose(y, exact(np.arange(2500) * 0.1, u, hold == "linear"), atol=2e-4)


@pytest.mark.parametrize("step", [0.025, 0.1, 1.5])
def test_the_warm_up_finds_the_state_at_any_rate_and_reads_nothing_later(step):
    time, u = np.arange(60) * step, systems.excitation(60)[:, None]
    truth = exact(time, u)
    measured = truth.copy()
    measured[3], measured[10:] = np.nan, 99.0
    model = systems.learned(systems.member(systems.oscillator()))
    np.testing.assert_allclose(
        model.predict(time, u, measured, warmup=10).outputs, truth, atol=1e-3
    )


def test_one_step_prediction_is_causal_and_corrects_a_wrong_model():
    log = systems.duffing(300)
    model = systems.learned(replace(systems.member(systems.oscillator()), drift=0.1))
    time, u, y = log["time"], log["u"][:, None], log["y"][:, None]
    ahead = model.predict(time, u, y, one_step=True).outputs
    free = model.predict(time, u, y, warmup=10).outputs
    assert np.std((ahead - y)[10:]) < 0.2 * np.std(free - y)
    changed = model.predict(time, u, np.where(time[:, None] >= time[100], 5.0, y), one_step=True)
    np.testing.assert_array_equal(changed.outputs[:101], ahead[:101])


def test_an_encoder_of_derivatives_reads_value_and_slope_on_an_uneven_clock():
    steps = 0.01 * (1 + 0.3 * np.random.default_rng(0).uniform(-1, 1, 49))
    time = np.append(0, np.cumsum(steps))
    encoder = Encoder(AffineNetwork(np.eye(6), np.zeros(6)), 5, 0.01, derivatives=True)
    terms = encoder(systems.series_of(0 * time, 2 + 3 * time, steps), np.array([30]))[0]
    np.testing.assert_allclose(terms[1::2], [2 + 3 * time[30], 3 * 0.04, 0], atol=1e-9)


def test_structures_and_the_rate_bound():
    dynamics = AffineNetwork(np.array([[-1.0, 5.0]]), np.zeros(1))
    axis = StateSpace(dynamics, None, np.log([2.0, 0.5]), outputs=1, positions=1, drifting=True)
    x, u = np.array([7.0, 3.0]), np.array([1.0])
    np.testing.assert_allclose(axis.slope(x, u), [1.5, 4.0])
    np.testing.assert_allclose(np.hstack(axis.core()) @ [7, 3, 1], [1.5, 4.0])
    assert np.abs(replace(axis, rate_bound=0.2).slope(x, 1e6 * u)).max() <= 0.2


def test_the_algebraic_constraint_cannot_be_met_by_shrinking_its_network():
    network = MLP.random(np.random.default_rng(0), (3, 4, 1), bias_scale=1.0)
    tiny = replace(network, weights=(network.weights[0], 1e-3 * network.weights[1]))
    values = [
        systems.oscillator(constraint=each).violation(np.ones((1, 2)), np.ones((1, 1)))
        for each in (network, tiny)
    ]
    assert abs(values[0][0]) > 0.01
    np.testing.assert_allclose(*values, rtol=1e-4)


def test_ensembles_give_mean_median_and_spread_and_drop_a_diverging_member():
    time, u = np.arange(200) * 0.1, systems.excitation(200)[:, None]
    members = [systems.member(systems.oscillator(1.0, seed)) for seed in range(3)]
    runs = np.array([systems.learned(m).predict(time, u, u).outputs for m in members])
    wild = systems.oscillator()
    wild = replace(wild, dynamics=replace(wild.dynamics, matrix=np.full((2, 3), 9.0)))
    for aggregate, join in (("mean", np.mean), ("median", np.median)):
        model = systems.learned(*members, systems.member(wild), aggregate=aggregate)
        prediction = model.predict(time, u, u)
        np.testing.assert_allclose(prediction.outputs, join(runs, axis=0))
        np.testing.assert_allclose(prediction.spread, runs.std(axis=0), atol=1e-12)


def test_narx_runs_its_difference_equation_at_its_own_rate_only():
    narx = LaggedModel((AffineNetwork(np.array([[0.8, 0.5, 0.1]]), np.zeros(1)),), 1, 1)
    time, u = np.arange(30) * 0.1, systems.excitation(30)[:, None]
    y = scipy.signal.lfilter([0.1, 0.5], [1, -0.8], u, axis=0)
    model = systems.learned(narx)
    np.testing.assert_allclose(model.predict(time, u, y, warmup=3).outputs[1:], y[1:])
    with pytest.raises(InputError, match="discrete-time"):
        model.predict(2 * time, u, y)


def test_a_full_hidden_tank_spills_its_inflow_into_the_output():
    filling = AffineNetwork(np.array([[0.0, 0, 0], [0, 0, 1]]), np.zeros(2))
    overflow = Overflow(np.array([-9.0]), np.array([1.0]), np.array([[0.25]]))
    tanks = StateSpace(filling, None, np.zeros(()), 1, overflow=overflow)
    for step in (0.1, 0.01):
        count = round(3 / step) + 1
        series = Series(
            np.ones((count, 1)), np.zeros((count, 1)), np.diff(np.arange(count) * step, append=3)
        )
        states = rollout(
            tanks, series, Windows(np.array([0]), np.array([count])), np.zeros((1, 2))
        )[0]
        np.testing.assert_allclose(states[-1], [0.25 * (3 - 1), 1])
