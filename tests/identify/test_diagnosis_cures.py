"""Signals as drives give them: the cause is named, and the lines that come with it undo it."""

from dataclasses import replace

import numpy as np
import pytest

import torquefit
from benchmarks.false_alarms import arm, motion
from torquefit.diagnosis.run import diagnose
from torquefit.logs.lines import merged, with_keys
from torquefit.logs.read import read_recording
from torquefit.logs.write import write_table
from torquefit.robot.setup.root import load_setup

TIME = np.arange(1200) * 0.02
GEARS = np.array([50.0, 80.0, 60.0, 40.0])
JOINTS = [f"joint{number}" for number in (1, 2, 3, 4)]
GEARED = {"joints": {j: {"gear": gear} for j, gear in zip(JOINTS, GEARS.tolist(), strict=True)}}
HORIZON = np.eye(4) + np.outer([0, 0, 1, 0], [0, 1, 0, 0])
WRIST = {"joints": JOINTS[2:], "matrix": [[1, 0], [0.5, 1]]}
FRICTION = np.array([0.05, 0.08, 0.04, 0.01])


def simulated(coupling=None):
    """A desk arm whose drives rub, its positions, and its joint torques."""
    robot, _, model, torque = arm("desk arm")
    limited = {"lower": -2.9, "upper": 2.9, "velocity": 3.0, "effort": 3.0}
    robot = replace(robot, joints={name: replace(j, **limited) for name, j in robot.joints.items()})
    rng, coupling = np.random.default_rng(1), np.eye(4) if coupling is None else coupling
    q, qd, qdd = (1.5 * each for each in motion("sines", rng, TIME, 4))
    speed = qd @ coupling.T
    tau = torque(model.inertia, (q, qd, qdd)) + FRICTION * (np.sign(speed) + speed / 2) @ coupling
    return robot, q, tau + 0.02 * FRICTION * rng.normal(size=q.shape)


def found(robot, columns, setup=None):
    setup = load_setup(setup)
    return diagnose(robot, setup, [read_recording({"time": TIME, **columns}, robot, setup)])


@pytest.mark.parametrize(
    ("kind", "logged", "setup", "tolerance"),
    [
        ("shaft-angles", lambda q, tau: {"motor_q": q * GEARS, "tau": tau}, GEARED, 1e-9),
        ("shaft-angles", lambda q, tau: {"q": np.degrees(q) * GEARS, "tau": tau}, GEARED, 1e-9),
        (
            "degrees",
            lambda q, tau: {"motor_q": np.degrees(q), "ref": np.degrees(q), "tau": tau},
            GEARED,
            1e-9,
        ),
        (
            "encoder-counts",
            lambda q, tau: {"q": np.round(q / np.pi * 2048 + 2048), "tau": tau},
            {},
            1e-3,
        ),
        ("position-scale", lambda q, tau: {"q": q * GEARS * 2, "tau": tau}, {}, 0.08),
        ("revolutions", lambda q, tau: {"q": q / (2 * np.pi), "tau": tau}, {}, 1e-9),
        ("mixed-angles", lambda q, tau: {"q": q @ HORIZON.T, "tau": tau}, {}, 1e-9),
        ("torque-scale", lambda q, tau: {"q": q, "tau": tau / GEARS}, GEARED, 1e-9),
        ("torque-scale", lambda q, tau: {"q": q, "tau": tau * 1e3}, {}, 1e-9),
        ("joints-swapped", lambda q, tau: {"q": q, "tau": tau[:, [0, 2, 1, 3]]}, {}, 1e-9),
        ("command-mismatch", lambda q, tau: {"q": q, "ref": np.degrees(q), "tau": tau}, {}, 1e-9),
    ],
)
def test_the_lines_of_a_finding_give_the_true_signals(kind, logged, setup, tolerance):
    robot, q, tau = simulated()
    (finding,) = found(robot, logged(q, tau), setup)
    assert finding.kind == kind
    cured = with_keys(load_setup(setup), finding.setup)
    recording = read_recording({"time": TIME, **logged(q, tau)}, robot, cured)
    np.testing.assert_allclose(recording.channels.get("ref", q), q, atol=1e-9)
    np.testing.assert_allclose(np.c_[recording.q, recording.tau], np.c_[q, tau], atol=tolerance)


def test_drives_that_are_coupled_are_named_with_their_matrix():
    robot, q, tau = simulated(HORIZON)
    logged = {"time": TIME, "q": q @ HORIZON.T, "tau": tau @ np.linalg.inv(HORIZON)}
    (finding,) = found(robot, logged)
    assert "the logged joint3 is joint2 + joint3" in finding.evidence
    setup = load_setup(finding.setup)
    np.testing.assert_array_equal(setup.coupling_matrix(JOINTS), HORIZON)
    recording = read_recording(logged, robot, setup)
    np.testing.assert_allclose(np.c_[recording.q, recording.tau], np.c_[q, tau], atol=1e-9)


def test_torques_that_are_none():
    robot, q, tau = simulated()
    first = np.arange(4) == 0
    for torque, kind, joints in (
        (0 * tau, "no-torque", JOINTS),
        (tau * ~first, "no-torque", ["joint1"]),
        (np.abs(tau), "magnitude-only", JOINTS),
        (np.where(first, np.abs(tau), tau - 0.5), "magnitude-only", ["joint1"]),
        (tau + 50 * first, "torque-limit", ["joint1"]),
    ):
        findings = found(robot, {"q": q, "tau": torque})
        assert [(each.kind, [*each.joints], each.setup) for each in findings] == [
            (kind, joints, {})
        ]


def test_an_idle_gripper_or_a_joint_in_another_scale_puts_no_blame_on_the_others():
    robot, q, tau = simulated()
    robot.joints["joint4"] = replace(robot.joints["joint4"], effort=1.0)
    tau[:, 0] /= 100
    assert [(f.kind, f.joints) for f in found(robot, {"q": q, "tau": tau})] == [
        ("torque-scale", ("joint1",))
    ]
    model, torque = arm("desk arm")[2:]
    q, qd, qdd = (
        each * [1, 1, 1, 0] for each in motion("sines", np.random.default_rng(1), TIME, 4)
    )
    tau = (torque(model.inertia, (q, qd, qdd)) + FRICTION * np.sign(qd)) * [1, 1, 1, 0]
    assert [(f.kind, f.joints) for f in found(robot, {"q": q, "tau": tau})] == [
        ("hardly-moves", ("joint4",))
    ]


def test_lines_that_do_not_cure_the_log_are_not_printed():
    robot, q, tau = simulated()
    (finding,) = found(robot, {"q [rad]": np.degrees(q), "tau": tau})
    assert (finding.kind, finding.setup) == ("degrees", {}) and "do not" in finding.fix


def test_a_coupled_wrist_fits_from_two_motor_side_files_and_a_setup(tmp_path):
    setup = merged(GEARED, {"coupling": WRIST})
    coupling = load_setup(setup).coupling_matrix(JOINTS)
    robot, q, tau = simulated(coupling)
    shafts, motors = np.degrees(q @ coupling.T) * GEARS, tau @ np.linalg.inv(coupling) / GEARS
    for name, values in (("pos", shafts), ("trq", motors)):
        write_table(
            tmp_path / f"run_{name}.csv",
            {"t": TIME, **{f"A{k}": x for k, x in enumerate(values.T)}},
        )
    setup["log"] = {
        "torque_file": {"replace": "pos", "by": "trq"},
        "columns": {"shaft_q": "A", "motor_tau": "A"},
        "units": {"shaft_q": "deg"},
    }
    result = torquefit.fit(robot, tmp_path / "run_pos.csv", setup=setup)
    assert not result.findings and result.metrics["mean_nrmse"] < 0.06
    predicted = torquefit.predict(result.model, tmp_path / "run_pos.csv").to_numpy()[:, 1:]
    assert (np.std(predicted - tau, 0) < 0.1 * tau.std(0)).all()
    # A hole in the positions gives empty cells, and never the torque of a robot at rest.
    hole = (np.abs(TIME - 10) < 0.3)[:, None]
    holed = torquefit.predict(
        result.model,
        {
            "time": TIME,
            **{f"q_{j}": x for j, x in zip(JOINTS, np.where(hole, np.nan, q).T, strict=True)},
        },
    )
    np.testing.assert_array_equal(np.isnan(holed.to_numpy()[:, 1:]), hole.repeat(4, 1))
