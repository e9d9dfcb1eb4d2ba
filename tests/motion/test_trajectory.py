import numpy as np
import pytest

from tests.robots import two_link
from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.motion.limits import planning_limits
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.trajectory import Trajectory, read_trajectory, write_trajectory
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup, load_setup

JOINTS, OMEGA = ("shoulder", "elbow"), np.array([3.0, 2.0])


def waves(time):
    return Motion(*(OMEGA**k * np.sin(time[:, None] * OMEGA + k * np.pi / 2) for k in range(5)))


def sampled(rows=501):
    time = np.linspace(0, 5, rows)
    return Trajectory(time, JOINTS, waves(time))


def test_resampling_matches_every_derivative_and_rests_outside():
    trajectory, times = sampled(), np.linspace(0, 5, 1777)
    for got, exact in zip(trajectory.at(times)[:5], waves(times), strict=False):
        assert np.abs(got - exact).max() < 1e-4 * np.abs(exact).max()
    outside = trajectory.at([-1.0, 6.0])
    np.testing.assert_allclose(outside.q, trajectory.motion.q[[0, -1]], atol=1e-14)
    assert not np.any(outside[1:5])


def test_a_file_gives_back_the_same_numbers(tmp_path):
    write_trajectory(sampled(), tmp_path / "t.csv")
    read = read_trajectory(tmp_path / "t.csv", two_link(), Setup())
    assert read.joints == JOINTS
    np.testing.assert_array_equal(read.motion[:5], sampled().motion[:5])


@pytest.mark.parametrize("given", [("q_",), ("q_", "qd_"), ("q_", "qd_", "qdd_")])
def test_missing_derivatives_are_estimated_despite_rounding(given):
    exact = sampled(9001)
    columns = {k: v.round(6) for k, v in exact.columns().items() if k.startswith(("time", *given))}
    read = read_trajectory(columns, two_link(), Setup())
    for got, wanted in zip(read.motion[:5], exact.motion, strict=False):
        assert np.abs(got - wanted).max() < 0.05 * np.abs(wanted).max()
    assert np.abs(read.motion.qdd - exact.motion.qdd).max() < 0.01


def test_joints_are_bound_by_name():
    setup = load_setup({"joints": {"wrist": {"lock": 0.4}}})
    read = read_trajectory(sampled(), None, setup, ["elbow", "wrist"])
    np.testing.assert_array_equal(read.motion.qdd[:, 0], sampled().motion.qdd[:, 1])
    assert (read.motion.q[:, 1] == 0.4).all() and not read.motion.qd[:, 1].any()
    with pytest.raises(InputError, match="none of wrist"):
        read_trajectory(sampled(), None, setup, ["wrist"])


def test_only_unstated_limits_are_assumed(caplog):
    robot, setup = load_robot(two_link(), {"joints": {"elbow": {"acceleration": 1.5}}})
    limits = planning_limits(robot, setup, JOINTS)
    np.testing.assert_allclose([limits.acceleration, limits.jerk], [[6, 1.5], [60, 15]])
    assert "acceleration of shoulder" in caplog.text and "velocity" not in caplog.text
    unknown = planning_limits(None, Setup(), ["j"], bounded=True)
    np.testing.assert_allclose([unknown.lower, unknown.upper], [[-np.pi], [np.pi]])


def test_violations_name_the_worst_moment():
    robot, setup = load_robot(two_link(), {"joints": {"elbow": {"lower": -0.5}}})
    limits = planning_limits(robot, setup, JOINTS)
    broken = Restrictions.of(setup, JOINTS, limits, lambda motion, dt: 100 * motion.q).violations(
        sampled()
    )
    found = {(each.quantity, each.joint): each for each in broken}
    assert set(found) == {("position", "elbow"), ("acceleration", "shoulder"), ("torque", "elbow")}
    low = found["position", "elbow"]
    assert (low.time, low.value, low.limit) == pytest.approx((0.75 * np.pi, -1, -0.5), abs=0.01)
