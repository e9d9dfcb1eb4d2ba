from dataclasses import replace

import jax
import numpy as np
import pytest

from tests import systems
from torquefit.errors import InputError
from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.statespace.models.rollout import rollout
from torquefit.statespace.training import normalization
from torquefit.statespace.training.linear import N4SID
from torquefit.statespace.training.objective import barrier, constraints, feasible_start
from torquefit.statespace.training.parameters import Parameters
from torquefit.statespace.training.run import should_stop
from torquefit.statespace.training.settings import Settings, read_settings
from torquefit.statespace.training.shooting import Shooting


def test_the_normal_equations_match_finite_differences():
    log = systems.duffing(60)
    log["y"][[4, 33]] = np.nan
    series = systems.series_of(log["u"], log["y"])
    parameters = Parameters(systems.oscillator(1.0), lambda path: "log_time" not in path)
    problem = Shooting(series, series.records.split(30), parameters, np.array([[-9.0], [9.0]]))
    count, point = len(parameters.initial), np.append(parameters.initial, [0.1, 0.2, -0.3, 0.4])

    def errors(point):
        return np.nan_to_num(problem.simulate(point[:count], point[count:].reshape(2, 2))[1][:, 0])

    jacobian = np.array([errors(point + d) - errors(point - d) for d in 1e-6 * np.eye(len(point))])
    jacobian /= 2e-6
    expected = -np.linalg.solve(
        jacobian @ jacobian.T + np.eye(len(point)), jacobian @ errors(point)
    )
    normal = problem.normal(point[:count], point[count:].reshape(2, 2))
    step, shifts = normal.step(np.ones(count), np.zeros(count), np.ones((2, 2)))
    np.testing.assert_allclose(np.append(step, shifts), expected, atol=1e-6)


@pytest.mark.parametrize("speed", [1.0, 5000.0])
def test_the_subspace_model_has_the_poles_at_any_time_scale(speed):
    log = systems.duffing(cubic=0.0)
    model = N4SID(systems.series_of(log["u"], log["y"], 0.1 / speed), 1, 8).model(2)
    poles = np.sort_complex(np.linalg.eigvals(model.core()[0])) / speed
    np.testing.assert_allclose(poles, np.sort_complex(np.roots([1, 1.2, 4])), rtol=1e-3)


def test_a_sine_gives_the_time_scale_one_over_omega_by_simulation_spectrum_and_pace():
    time = np.arange(4001) * 0.1
    omega = 2 * np.pi * 20 / 400
    model, u = systems.oscillator(hold="linear"), np.sin(omega * time)
    series = systems.series_of(u, u)
    states = rollout(model, series, series.records, np.zeros((1, 2)))[0]
    simulated = normalization.time_scales(model, states[400:], series.inputs[400:])
    np.testing.assert_allclose(simulated, 1 / omega, rtol=0.01)
    np.testing.assert_allclose(
        normalization.spectral_time_scales(model, series), 1 / omega, rtol=0.01
    )
    noisy = u + 0.05 * np.random.default_rng(0).normal(size=len(u))
    pace = systems.task_of({"time": time, "u": u, "y": noisy}).pace
    assert pace * 0.1 == pytest.approx(1 / omega, rel=0.1)


def test_another_time_scale_leaves_a_second_order_model_the_same():
    core = AffineNetwork(np.array([[-1.0, -0.6, 1.0]]), np.ones(1))
    model = StateSpace(core, None, np.log([0.5, 0.25]), outputs=1, positions=1)
    other = normalization.retimed(model, np.array(3.0))
    ends = [m.advance(np.array([1.0, 0]), np.ones(1), np.ones(1), 0.1)[0] for m in (model, other)]
    assert ends[0] == pytest.approx(ends[1])


def test_barriers_are_free_inside_and_push_back_outside():
    def slope(kind, value):
        return float(jax.grad(lambda c: barrier(kind, c))(np.array([value]))[0])

    for kind in ("extreme", "penalty", "progressive"):
        assert barrier(kind, np.array([-0.5])) == 0
    assert barrier("extreme", np.array([0.1])) == barrier("log", np.array([0.1])) == np.inf
    assert 0 < slope("progressive", -0.005) < slope("penalty", 0.1) < slope("progressive", 0.1)
    assert 0 < slope("log", -0.5) < slope("log", -0.01)


def test_the_weak_barrier_sees_what_sylvesters_criterion_misses():
    core = AffineNetwork(np.array([[-1.0, 2, 1], [-2, 3, 0]]), np.zeros(2))
    model = replace(systems.oscillator(), dynamics=core)
    assert constraints(model, None, 0.1)[0] == pytest.approx(1, abs=1e-6)
    assert constraints(feasible_start(model, "weak", 0.1)[0], None, 0.1)[0] < 0


def test_stopping_rules():
    scores = np.array([1.0, 0.4, 0.6, 0.5, 0.55, 0.7])
    assert not should_stop(scores, Settings())
    for rule, stops, goes_on in (("patience", 4, 5), ("rising", 2, 3), ("target", 0.4, 0.39)):
        assert should_stop(scores, Settings(**{rule: stops}))
        assert not should_stop(scores, Settings(**{rule: goes_on}))


def test_saturation_is_told_from_standing_still():
    log = systems.duffing()
    clipped = systems.task_of(log | {"y": np.minimum(log["y"], 0.8)})
    np.testing.assert_array_equal(clipped.outputs.limits[:, 0], [-np.inf, 0.8])
    resting = systems.task_of(log | {"y": np.where(log["time"] < 5, 3.0, log["y"])})
    assert np.isinf(resting.outputs.limits).all()


def test_the_repeats_of_an_experiment_are_held_out_together():
    once = systems.duffing(1000)
    assert systems.task_of(once).split.places == 1000
    log = {name: np.tile(once[name], 4) for name in "uy"} | {"time": 0.1 * np.arange(4000)}
    folds = [systems.task_of(log).held_out(fold).rows for fold in range(5)]
    np.testing.assert_array_equal(np.sort(np.concatenate(folds)), np.arange(4000))
    assert sum(len(np.unique(rows % 1000)) for rows in folds) == 1000


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sates": 2}, "Did you mean 'states'"),
        ({"states": 2.5}, "whole number"),
        ({"hidden": "64,x"}, "--hidden: 'x'"),
        ({"effort": float("nan")}, "--effort"),
        ({"activation": "swish"}, "Choose from"),
        ({"adjoint": True}, "adaptive"),
        ({"model": "narx", "states": 2}, "no states"),
        ({"optimizer": "gauss-newton", "loss": "mae"}, "--loss"),
        ({"initial_state": "known"}, "--known-state"),
    ],
)
def test_bad_options_name_themselves(options, words):
    with pytest.raises(InputError, match=words):
        read_settings(options)
