"""What a fit reports and exports, against a plant that MuJoCo simulates."""

from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose

from benchmarks.mujoco_arms import of_kind, random_arm, record
from torquefit import fit, parts, predict
from torquefit.estimation.parameters import ParameterSet
from torquefit.robot.inertia import to_central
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


def drives(arm, result, key, joints=None):
    names = [f"{joint}.{key}" for joint in joints or arm.joints]
    return [result.metrics["parameters"][name]["value"] / arm.truth[name] for name in names]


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
    assert_allclose(drives(arm, result, "coulomb", ("j1", "j3")), 1, atol=0.1)
    assert "torque of j2 cannot be explained" in result.verdict


def test_collapsed_masses_are_named(arm, logs):
    result = fitted(arm, logs, lambda log: log | {k: v / 10 for k, v in log.items() if "tau" in k})
    assert result.verdict.startswith("Doubtful fit")
    assert "masses" in result.metrics["warnings"][0]


def test_a_value_that_its_bound_holds_back_is_named(arm, logs):
    bounds = {"j1.viscous": (0, arm.truth["j1.viscous"] / 2)}
    assert "push j1.viscous" in fitted(arm, logs, setup={"fit": {"bounds": bounds}}).verdict


def test_a_link_whose_mass_is_pinned_keeps_its_centre(arm, logs, result):
    # No torque depends on how far along its vertical axis the first link's centre lies.
    mass, centre, _ = to_central(result.model.model.inertia[0])
    pinned = fitted(arm, logs, setup={"fit": {"bounds": {"l1.mass": (mass / 2, mass / 2)}}})
    found = to_central(pinned.model.model.inertia[0])
    assert found[0] == pytest.approx(mass / 2)
    assert_allclose(found[1], centre, atol=1e-3)


def test_a_term_is_switched_off_whole_by_its_name(result):
    parameters = ParameterSet.of(result.model.model)
    names = np.array(parameters.names)
    assert set(names[parameters.select(["j2.adhesion"], terms=True)]) == {
        *("j2.adhesion", "j2.adhesion_load", "j2.windup_adhesion")
    }
    assert parameters.bounded({"adhesion": (0, 0)})[1][parameters.of_term("adhesion")].max() == 0
    assert parameters.bounded({"adhesion": (0, 5)})[1][names == "j1.adhesion_load"] == np.inf


def test_several_joints_off_scale_are_all_named_and_left_out():
    """A lift and the wrist log a small signal that says little about their load."""
    joints = [("lift", "0 0 1", 0, 9), ("j1", "0 0 1", 0.1, 2), ("j2", "0 1 0", 0.1, 2)]
    joints += [("j3", "0 1 0", 0.3, 2), ("w1", "0 1 0", 0.3, 0.8), ("w2", "1 0 0", 0.1, 0.8)]
    links = "".join(
        f'<link name="l{i + 1}"><inertial><origin xyz="0.1 0.04 0"/><mass value="{m}"/><inertia '
        f'ixx="{m / 500}" iyy="{m / 140}" izz="{m / 125}" ixy="0" ixz="0" iyz="0"/></inertial>'
        f'</link><joint name="{name}" type="{"revolute" if i else "prismatic"}">'
        f'<parent link="l{i}"/><child link="l{i + 1}"/><origin xyz="{x} 0 0"/><axis xyz="{axis}"/>'
        f'<limit lower="-2" upper="2" effort="{50 if i else 2000}" velocity="3"/></joint>'
        for i, (name, axis, x, m) in enumerate(joints)
    )
    urdf = f'<robot name="arm"><link name="l0"/>{links}</robot>'
    plant, rng, time = pin.buildModelFromXML(urdf), np.random.default_rng(0), np.arange(1500) / 50
    rate, size = rng.uniform(0.3, 1.0, 6), np.array([0.15, 0.7, 0.6, 0.7, 0.8, 0.8])
    q, qd = size * np.sin(np.outer(time, rate)), size * rate * np.cos(np.outer(time, rate))
    data, rows = plant.createData(), zip(q, qd, -(rate**2) * q, strict=True)
    tau = np.array([pin.rnea(plant, data, *row).copy() for row in rows])
    tau += 6 * qd + 2.5 * np.tanh(50 * qd) + rng.normal(0, 0.8, q.shape)
    tau[:, 0] = 1 + 0.8 * np.tanh(200 * qd[:, 0]) + rng.normal(0, 0.4, len(time))
    tau[:, 4:] = 0.03 * np.tanh(50 * qd[:, 4:]) + rng.normal(0, 0.03, (len(time), 2))

    log = {"time": time, "q": q, "tau": tau}
    result = fit(parse_urdf(urdf, "arm.urdf"), log, validate=log)
    named = [each.joints for each in result.findings if each.kind == "torque-scale"]
    assert named == [("lift", "w1", "w2")]
    assert "torque of lift, w1, w2 cannot be explained" in result.verdict
    assert_allclose(result.model.model.inertia[:, 0].sum(), 16.6, rtol=0.15)
    assert_allclose([result.metrics["rmse"][j] for j in ("j1", "j2", "j3")], 0.8, rtol=0.1)


def of_another_kind(arm, kind, seconds=20):
    other = of_kind(arm, kind)
    return other, fitted(other, (record(other, seconds, 0), record(other, 5, 1)))


def test_sensors_in_the_links_get_their_offsets_and_no_doubt_from_a_short_log(arm):
    other, result = of_another_kind(arm, "sensor", 14)
    assert all("offset" in terms for terms in result.metrics["terms"].values())
    assert result.verdict.startswith("Good fit")
    assert (result.model.model.friction.coulomb < 0.01 * other.typical).all()


@pytest.mark.parametrize(("kind", "signal"), [("cogging", "position"), ("drag", "speed")])
def test_an_effect_that_the_model_lacks_is_named_and_the_errors_cover_it(arm, kind, signal):
    other, result = of_another_kind(arm, kind)
    found = result.metrics["parameters"]
    errors = [
        abs(found[name]["value"] - truth) / found[name]["standard_error"]
        for name, truth in other.truth.items()
        if found.get(name, {}).get("standard_error")
    ]
    assert len(errors) > 10 and max(errors) < 4
    assert f"follows its {signal}" in result.verdict


def test_the_interval_covers_new_motion_and_grows_with_speed_and_payload(arm, logs, result):
    def half_width(log, **arguments):
        frame = predict(result.model, log, details=True, **arguments)
        return (frame["upper_j2"] - frame["tau_j2"]).mean()

    assert 0.85 < result.metrics["mean_interval_coverage"] < 0.97
    usual, load = half_width(logs[1]), {"payload": {"mass": arm.truth["l2.mass"]}}
    assert half_width(logs[1] | {"time": logs[1]["time"] / 10}) > 2 * usual
    assert half_width(logs[1], setup=load) > 2 * usual


def test_a_tool_is_weighed_without_the_joints_that_rest(arm, logs, result):
    poses = {name: 0 * q + 0.4 if name == "q_j1" else q for name, q in logs[0].items()}
    load = {"payload": {"mass": 0.3 * arm.truth["l2.mass"], "centre": (0.02, 0, 0.03)}}
    torques = predict(result.model, poses, setup=load).to_dict()
    rng = np.random.default_rng(0)
    log = poses | {
        f"tau_{joint}": rng.normal(torques[f"tau_{joint}"], noise)
        for joint, noise in zip(arm.joints, arm.noise, strict=True)
    }
    log["tau_j1"] += 0.8 * arm.truth["j1.coulomb"]
    weighed = fit(None, log, validate=log, start=result.model, only="payload")
    assert weighed.verdict.startswith("Good fit: the payload weighs")
    assert weighed.metrics["payload"]["mass"] == pytest.approx(load["payload"]["mass"], rel=0.02)
    assert "hardly-moves" not in [finding.kind for finding in weighed.findings]
