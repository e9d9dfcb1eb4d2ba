"""Recovery of robots that Pinocchio simulates."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import torquefit
from tests.measured_poses import KR300, TrueRobot, positions, started
from tests.robots import random_urdf
from torquefit.calibration.priors import geometric_unknowns, with_ripple, with_terms
from torquefit.calibration.scores import errors, marker_frames
from torquefit.mechanics.geometry import GEOMETRY
from torquefit.robot.urdf import parse_urdf

KINDS = ("revolute", "revolute", "prismatic", "fixed")


def calibrated(truth, train, test=None, urdf=KR300, frame="flange", **settings):
    test = truth.measure(200, 0.0) if test is None else test
    robot = parse_urdf(urdf, "robot")
    return torquefit.calibrate(robot, train, frame=frame, validate=test, setup={"poses": settings})


@pytest.mark.parametrize("camera", ["", "l2"])
def test_the_jacobian_of_every_term_matches_finite_differences(camera):
    urdf = random_urdf(3, 6, KINDS, tree=False)
    truth = TrueRobot(urdf, "l6")
    model, poses = started(urdf, "l6", truth.measure(120, oriented=True, warming=np.arange(120.0)))
    model = replace(model, base=truth.base.homogeneous, marker_poses=truth.marker.homogeneous[None])
    if camera:
        model = replace(model, camera=camera, pivots=0.3 * model.tree.axis)
        poses = replace(poses, rotation=marker_frames(model, poses).rotation)
    residual, space, _ = with_ripple(
        with_terms(geometric_unknowns(model, poses), poses), np.full(len(model.joints), 8)
    )
    spread, poses = space.spread.clip(max=1e-3), poses.rows(slice(20))
    x = 1e-2 * spread * np.random.default_rng(0).uniform(0.5, 1, len(spread))
    for name in {entry.group for entry in residual.entries}:
        free = space.free & residual.among([name])
        step = free * x
        ahead, behind = (errors(residual.model(x + side * step / 2), poses) for side in (1, -1))
        change = residual.jacobian(residual.model(x), poses, free) @ step[free]
        assert free.any()
        assert_allclose(change, ahead - behind, atol=0.02 * np.abs(change).max(), err_msg=name)


@pytest.mark.parametrize("seed", range(4))
def test_any_chain_of_a_tree_is_calibrated_exactly_from_exact_poses(seed):
    urdf = random_urdf(seed, 8, KINDS)
    truth = TrueRobot(urdf, "l8", seed, shift=5e-3, tilt=2e-2)
    result = calibrated(truth, truth.measure(40, 0.0, oriented=seed % 2), urdf=urdf, frame="l8")
    assert result.metrics["rungs"]["base and markers"]["mean_distance"] > 1e-4
    assert result.metrics["mean_distance"] < 1e-6


def test_the_parameters_are_as_many_as_theory_says_although_axes_are_parallel():
    model, poses = started(KR300, "flange", TrueRobot(KR300, "flange").measure(20, oriented=True))
    assert geometric_unknowns(model, poses).space.free.sum() == 4 * 6 + 6


def test_known_geometry_is_recovered_within_the_error_bars():
    scores, fitted = [], None
    for seed in range(7):
        truth = TrueRobot(KR300, "flange", seed, shift=2e-3)
        names = np.array([[f"{joint}.{key}" for key in GEOMETRY] for joint in truth.joints])
        truth.place(truth.changes * np.isin(names, fitted or []))
        found = calibrated(truth, truth.measure(40), terms=()).metrics["parameters"]
        for name in fitted or []:
            error = found[name]["value"] - truth.changes[names == name][0]
            scores.append(error / found[name]["standard_error"])
        fitted = list(found)
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.2
    assert np.abs(scores).max() < 3.5


EFFECTS = {
    "backlash": lambda q, direction, warming: -2e-4 * direction,
    "temperature": lambda q, direction, warming: 3e-5 * warming * np.array([1, -1, 1, 0, 1, 0]),
    "gear ratio": lambda q, direction, warming: 2e-4 * q,
    "gear error": lambda q, direction, warming: 2e-4 * np.sin(2 * q + 1),
    "ripple": lambda q, direction, warming: 2e-4 * np.sin(14 * q + 1),
    None: None,
}


@pytest.mark.parametrize("name", EFFECTS)
def test_an_effect_is_used_if_the_robot_has_it_and_no_other_is(name):
    truth, warming = (
        TrueRobot(KR300, "flange", sag=1e-3, extra=EFFECTS[name]),
        np.linspace(0, 8, 90),
    )
    train, test = (truth.measure(90, noise, warming=warming) for noise in (5e-5, 0.0))
    metrics = calibrated(truth, train, test).metrics
    used = {key for key, trial in metrics["effects"].items() if trial["used"]}
    assert used - {"tool mass", "bending"} == {"compliance", name} - {None}
    assert metrics["mean_distance"] < (1.2e-4 if name == "ripple" else 5e-5)
    assert metrics["description"]["mean_distance"] > 2.5e-4
    assert metrics["parameters"]["a2.compliance"]["value"] == pytest.approx(
        truth.compliance[1], 0.05
    )


def test_effects_of_like_size_do_not_hide_each_other():
    names = ("backlash", "gear error", "ripple")
    truth = TrueRobot(KR300, "flange", extra=lambda *row: sum(EFFECTS[x](*row) for x in names))
    trials = calibrated(truth, truth.measure(120), truth.measure(5)).metrics["effects"]
    assert {name for name, trial in trials.items() if trial["used"]} - {"compliance"} == {*names}
    assert all(trials[name]["including"] < 0.7 * trials[name]["without"] for name in names)


def test_an_effect_that_the_model_lacks_is_named_and_widens_the_error_bars():
    found = []
    for extra in (None, lambda q, *_: 5e-4 * np.sin(2 * q[2]) * np.eye(6)[0]):
        truth = TrueRobot(KR300, "flange", extra=extra)
        found.append(calibrated(truth, truth.measure(300), truth.measure(20), terms=()))
    plain, lacking = found
    assert plain.verdict.startswith("Good fit") and "looks like noise" in plain.verdict
    assert lacking.verdict.startswith("Doubtful fit") and "a1 follows a3" in lacking.verdict
    errors = [x.model.kinematic_posterior["a3.rz"].standard_error for x in found]
    assert errors[1] > 3 * errors[0]
    assert errors[0] == pytest.approx(plain.metrics["parameters"]["a3.rz"]["standard_error"])


def test_the_learned_term_helps_where_it_was_trained_and_is_bounded_elsewhere():
    truth = TrueRobot(
        KR300, "flange", extra=lambda q, *_: 1e-3 * np.sin(3 * q[1] - 2 * q[2]) * np.eye(6)[0]
    )
    near = lambda count: truth.measure(truth.random(count) * [0.3, 0.5, 0.5, 0.1, 0.1, 0.1])  # noqa: E731
    result = calibrated(truth, near(400), near(100), terms=["learned"])
    assert result.metrics["mean_distance"] < 0.6 * result.metrics["description"]["mean_distance"]
    model = result.model.kinematics
    twists = model.twists(model.strain(3 * truth.random(300)))
    assert (np.linalg.norm(twists, axis=2) <= model.bound + 1e-15).all()
    assert model.bound.max() < 5e-3


def test_outliers_are_named_and_kept_out():
    truth = TrueRobot(KR300, "flange")
    train = truth.measure(40)
    train["x"][[3, 17, 30]] += [2e-3, -0.05, 900]
    metrics = calibrated(truth, train).metrics
    assert list(metrics["outliers"]) == [f"data, row {row}" for row in (4, 18, 31)]
    assert metrics["mean_distance"] < 1e-4


def test_several_markers_are_read_side_by_side_or_by_label():
    truth = TrueRobot(KR300, "flange")
    q, long, wide = truth.random(20), [], {}
    for name in "abc":
        truth.marker.translation = truth.rng.normal(0, 0.1, 3)
        long.append(truth.measure(q) | {"marker": np.full(20, name)})
        wide |= {f"{axis}_{name}": long[-1][axis] for axis in "xyz"}
    by_label, beside = (calibrated(truth, x, long[1]) for x in (long, truth.columns(q) | wide))
    assert by_label.metrics["mean_distance"] == pytest.approx(beside.metrics["mean_distance"], 0.05)
    predicted = torquefit.predict(beside.model, truth.columns(q))
    assert_allclose(predicted["x_c", "y_c", "z_c"].to_numpy(), positions(long[2]), atol=3e-4)


@pytest.mark.parametrize("known", [True, False])
def test_postures_that_share_points_calibrate_without_an_instrument(known):
    truth = TrueRobot(KR300, "flange", shift=3e-3)
    places = {"a": [1.5, 0.5, 0.8], "b": [1.5, -0.7, 0.8], "c": [0.2, 1.6, 1.9], "d": [-1, 1, 1]}
    train = truth.sharing({key: places[key] for key in "abc"}, 14)
    test = truth.sharing({"d": places["d"]}, 10, noise=0.0)
    result = calibrated(
        truth, train, test, distances=[["a", "b", 1.2]] * known, coincide=["marker"]
    )
    assert result.metrics["mean_distance"] < 1e-4
    points = {key: np.array(place) for key, place in result.metrics["points"].items()}
    gap = np.linalg.norm(points["c"] - points["d"]) / np.linalg.norm(
        np.subtract(places["c"], places["d"])
    )
    assert gap == pytest.approx(1, abs=1e-4 if known else 4e-3)
    assert not np.any(np.array(result.metrics["markers"][0]["pose"])[:3, 3])
