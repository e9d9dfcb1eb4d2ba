"""What `dynamics` offers a control loop: one pose at a time, hand guiding, and a safe state."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import torquefit
from tests.robots import two_link
from torquefit.calibration.described import described
from torquefit.control.guiding import Guide
from torquefit.workflows.sources import load_source

POSTURES = np.array([[0.3, 0.9], [-0.5, -1.2], [1.0, 0.4]])


def test_poses_are_solved_singly_and_in_rows_in_the_callers_order():
    arm = pickle.loads(pickle.dumps(torquefit.dynamics(two_link(), ["elbow", "shoulder"])))
    poses = arm.pose(POSTURES)
    poses[2, 0, 3] += 2
    q, solved = arm.ik(poses, POSTURES + 0.1)
    np.testing.assert_allclose(q[:2], POSTURES[:2], atol=1e-6)
    assert solved.tolist() == [True, True, False]
    assert [arm.ik(pose, start)[1] for pose, start in zip(poses, q, strict=True)] == solved.tolist()
    q, solved = arm.ik(np.nan * poses[0], POSTURES[0])
    assert not solved and (q == POSTURES[0]).all()


def test_a_calibration_applies_to_a_single_pose():
    stored = load_source("kr300", None)
    terms = {"compliance": np.full((6, 1), 2e-7)}
    stored = replace(stored, kinematics=replace(described(stored.model, "flange"), terms=terms))
    arm, start = torquefit.dynamics(stored), np.array([0, 0.2, 0.2, 0, 1.2, 0])
    pose = arm.pose(start, "flange")
    q, solved = arm.ik(pose, start)
    reached = torquefit.predict(stored, {f"q_{j}": [x] for j, x in zip(arm.joints, q, strict=True)})
    np.testing.assert_allclose(reached.select("x", "y", "z").to_numpy()[0], pose[:3, 3], atol=1e-7)
    assert solved and np.abs(q - start).max() > 1e-4


def test_guiding_allows_for_what_a_learned_part_has_taken_up():
    joints = {name: {"friction": {"coulomb": 10.0}} for name in ("shoulder", "elbow")}
    model = load_source(two_link(), {"joints": joints}).model
    about = {"rmse": {"shoulder": 0.2, "elbow": 0.2}, "misfit": {"shoulder": {"size": 3.0}}}
    assert Guide.of(model, about, whole=True).error == pytest.approx([0.2, 0.2])
    assert Guide.of(model, about, whole=False).error == pytest.approx([3.0, np.nan], nan_ok=True)


def test_guiding_leaves_friction_and_a_nan_leaves_the_state():
    setup = {"joints": {"elbow": {"friction": {"memory": 4.0}}}}
    arm, q, speed = torquefit.dynamics(two_link(), setup=setup), POSTURES[0], np.full(2, 0.5)
    whole, guided = (x - arm.gravity(q) for x in (arm.torque(q, speed, 0 * q), arm.guide(q, speed)))
    assert 0.3 * whole[1] < guided[1] < 0.5 * whole[1]
    state, _ = arm.step(arm.initial_state(), q, speed, 0 * q, 0.01)
    after, tau = arm.step(state, q, np.array([0.5, np.nan]), 0 * q, 0.01)
    assert (after == state).all() and state.any() and np.isnan(tau[1])
