import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from tests import systems
from tests.compatibility.metrics import assert_keys_kept
from torquefit.numerics.network import ACTIVATIONS, MLP
from torquefit.numerics.precision import float64
from torquefit.statespace.models.certificate import examine, proves
from torquefit.statespace.models.conditions import SLOPES, circle_factor
from torquefit.statespace.models.core import AffineNetwork, StateSpace
from torquefit.workflows.certify import certify


def test_the_thesis_network_that_is_gas_but_not_iss_is_refused():
    network = MLP((np.eye(2), np.array([[-1.0, 10.0]])), (np.zeros(2), np.zeros(1)))
    system = StateSpace(
        AffineNetwork(np.zeros((1, 2)), np.zeros(1), network), None, np.zeros(()), 1
    )
    result = certify(systems.stored(system))
    assert not result.certified
    assert not any(c["holds"] for c in result.certificate["members"][0]["conditions"].values())


def test_the_thesis_oscillator_is_refused_at_the_step_where_rk4_diverges():
    core = AffineNetwork(np.array([[0.0, 1, 0], [-100, -5, 100]]), np.zeros(2))
    model = systems.stored(StateSpace(core, None, np.zeros(()), 1))
    refused = certify(model, step=0.3)
    assert not refused.certified
    assert (
        refused.tables[0].rows[-1][1] == "met"
    )  # The weak condition holds, and counts for nothing.
    assert certify(model, step=0.1).steps == (0.1, 0.1)


def test_the_stored_matrix_is_a_lyapunov_function_up_to_the_stated_step(tmp_path):
    system = systems.oscillator(gain=0.3)
    certify(systems.stored(system), step=0.05, out=tmp_path / "c.json")
    assert_keys_kept("certify", tmp_path / "c.json")
    verdict = json.loads((tmp_path / "c.json").read_text())["members"][0]["conditions"]["sector"]
    lyapunov, rng = np.array(verdict["lyapunov"]), np.random.default_rng(0)
    a, u = 2 * rng.normal(size=(5000, 2)), 2 * rng.normal(size=(5000, 1))
    b = a + rng.normal(size=a.shape) * 10 ** rng.uniform(-3, 1, (5000, 1))
    for step in (0.001, verdict["steps"][1]):
        moved = [np.asarray(float64(system.advance)(x, u, u, step)) for x in (a, b)]
        before, after = (np.sum(d @ lyapunov * d, axis=1) for d in (a - b, moved[0] - moved[1]))
        assert np.all(after < before)


@float64
def test_the_sector_condition_is_sharper_than_the_theorems_and_still_sound():
    weak, strong, wild = (systems.oscillator(gain) for gain in (0.02, 0.8, 20.0))
    assert examine(weak, "iss", 0.05).holds
    assert examine(weak, "gas", 0.05).holds
    assert not examine(strong, "gas", 0.05).holds
    witness = examine(strong, "sector", 0.05).witness
    assert witness is not None
    assert not proves(wild, witness, 0.05)
    assert not examine(wild, "sector", 0.05, witness).holds


@float64
def test_a_state_with_a_stop_is_kept_apart_in_the_lyapunov_function():
    free = systems.oscillator(0.1)
    stopped = replace(free, stops=((-np.inf, 0.5),))
    assert not proves(stopped, examine(free, "sector", 0.05).witness, 0.05)
    lags = replace(free.dynamics, matrix=np.array([[-1.0, 1, 0], [0, -2, 2]]))
    assert examine(replace(stopped, dynamics=lags), "sector", 0.05).witness.lyapunov[0, 1] == 0


@float64
def test_what_the_conditions_assume_of_methods_and_activations():
    factors = [circle_factor(systems.oscillator(integrator=m)) for m in ("euler", "heun", "rk4")]
    assert factors == pytest.approx([0.5, 0.5, 0.5])  # Circle contractivity of radius 1.
    assert "stable" in examine(systems.oscillator(integrator="midpoint"), "iss", 0.01).reason
    assert "σ(v)/v" in examine(systems.oscillator(activation="sigmoid"), "iss", 0.01).reason
    assert not examine(replace(systems.oscillator(), rate_bound=1.0), "sector", 0.01).holds
    for name, function in ACTIVATIONS.items():
        slopes = np.diff(jax.jit(function)(np.arange(-8, 8, 0.01))) / 0.01
        assert SLOPES[name][0] - 1e-9 <= slopes.min() <= slopes.max() <= SLOPES[name][1] + 1e-9
