"""What a fit reports and exports, against a plant that MuJoCo simulates."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.mujoco_arms import random_arm, record
from torquefit import fit, parts
from torquefit.estimation.parameters import ParameterSet
from torquefit.robot.urdf import parse_urdf


@pytest.fixture(scope="module")
def arm():
    return replace(random_arm(1012, shape_seed=1002), rate=100, bits=13)


@pytest.fixture(scope="module")
def logs(arm):
    return record(arm, 20, 0), record(arm, 5, 1)


def fitted(arm, logs, change=lambda log: log, **arguments):
    train, check = (change(dict(log)) for log in logs)
    return fit(parse_urdf(arm.urdf, "arm.urdf"), train, validate=check, **arguments)


@pytest.fixture(scope="module")
def result(arm, logs):
    return fitted(arm, logs)


def drives(arm, result, key):
    found = [result.metrics["parameters"][f"{joint}.{key}"]["value"] for joint in arm.joints]
    return np.divide(found, [arm.truth[f"{joint}.{key}"] for joint in arm.joints])


def test_plain_friction_is_found_plain_and_true(arm, result):
    assert not any(result.metrics["terms"].values())
    for key in ("viscous", "coulomb"):
        assert_allclose(drives(arm, result, key), 1, atol=0.03)
    assert result.verdict.startswith("Good fit")
    assert not result.metrics["warnings"]
    assert not [finding for finding in result.findings if finding.level == "warning"]


def test_standard_errors_cover_the_truth_and_need_evidence(arm, result):
    found = result.metrics["parameters"]
    errors = [
        (found[name]["value"] - truth) / found[name]["standard_error"]
        for name, truth in arm.truth.items()
        if found[name]["standard_error"]
    ]
    assert len(errors) > 15
    assert 0.4 < np.sqrt(np.mean(np.square(errors))) < 1.6
    # The first link turns about the vertical, so no torque depends on its mass.
    assert (found["l1.mass"]["standard_error"], found["l1.mass"]["from"]) == (None, "prior")


def test_sampled_models_spread_over_what_the_logs_cannot_show(arm, result):
    sets = [ParameterSet.of(each.model) for each in parts.sample_models(result.model, 40)]
    mass, damping = (
        np.array([each.values[each.names.index(name)] for each in sets]) / arm.truth[name]
        for name in ("l1.mass", "j1.viscous")
    )
    assert mass.min() < 1 < mass.max()
    assert damping.std() < 0.03 < mass.std()


def test_a_torque_that_leads_by_part_of_a_row_does_not_bias_the_drives(arm):
    fast = [record(replace(arm, rate=1000), seconds, seed) for seed, seconds in enumerate((20, 5))]

    def skewed(log):
        return {k: v[8:-12:20] if k.startswith("tau") else v[:-20:20] for k, v in log.items()}

    result = fitted(arm, fast, skewed)
    assert_allclose(drives(arm, result, "viscous"), 1, atol=0.05)
    assert any("ms earlier" in sentence for sentence in result.metrics["assumptions"])


def test_one_joint_in_the_wrong_unit_does_not_ruin_the_others(arm, logs):
    result = fitted(arm, logs, lambda log: log | {"tau_j2": log["tau_j2"] / 50})
    assert_allclose(result.model.model.inertia[:, 0], arm.plant.body_mass[1:], rtol=0.5)
    assert_allclose(drives(arm, result, "coulomb")[[0, 2]], 1, atol=0.1)
    assert "torque of j2 cannot be explained" in result.verdict


def test_collapsed_masses_are_named(arm, logs):
    result = fitted(arm, logs, lambda log: log | {k: v / 10 for k, v in log.items() if "tau" in k})
    assert result.verdict.startswith("Doubtful fit")
    assert "masses" in result.metrics["warnings"][0]


def test_a_value_that_its_bound_holds_back_is_named(arm, logs):
    bounds = {"j1.viscous": (0, arm.truth["j1.viscous"] / 2)}
    assert "push j1.viscous" in fitted(arm, logs, setup={"fit": {"bounds": bounds}}).verdict


def test_a_term_is_switched_off_whole_by_its_name(result):
    parameters = ParameterSet.of(result.model.model)
    names = np.array(parameters.names)
    assert set(names[parameters.select(["j2.adhesion"], terms=True)]) == {
        *("j2.adhesion", "j2.adhesion_load", "j2.windup_adhesion")
    }
    assert parameters.bounded({"adhesion": (0, 0)})[1][parameters.of_term("adhesion")].max() == 0
    assert parameters.bounded({"adhesion": (0, 5)})[1][names == "j1.adhesion_load"] == np.inf
