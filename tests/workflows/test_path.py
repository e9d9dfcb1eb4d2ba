import re
from itertools import pairwise

import numpy as np
import pinocchio as pin
import pytest
from scipy.integrate import cumulative_trapezoid

from tests.pages import assert_page
from tests.robots import TWO_LINK, two_link
from tests.tool_poses import EXAMPLES, Reference
from torquefit.cli.app import main
from torquefit.errors import InputError
from torquefit.models.nominal import nominal_model
from torquefit.motion.trajectory import read_trajectory
from torquefit.robot.load import load_robot
from torquefit.robot.urdf import parse_urdf
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.path import path
from torquefit.workflows.simulate import simulate
from torquefit.workflows.sources import load_source

KR300 = Reference("kr300", "flange")
PLANAR = Reference(two_link(), "tool")
READY = [0, 0.2, 0.2, 0, np.pi / 2 - 0.4, 0]


def check_smooth_and_within_limits(trajectory, reference):
    """Against the limits that are assumed from the description's velocity."""
    jet = trajectory.motion[:5]
    assert np.abs([rate[[0, -1]] for rate in jet[1:]]).max() < 1e-9
    for lower, higher in pairwise(jet):
        integral = lower[0] + cumulative_trapezoid(higher, trajectory.time, axis=0, initial=0)
        assert np.abs(integral - lower).max() < 5e-3 * np.abs(lower).max()
    assert np.abs(np.diff(jet[4], axis=0)).max() < 0.3 * np.abs(jet[4]).max()
    assert reference.inside(jet[0]).all()
    for rate, factor in zip(jet[1:], (1, 2, 20), strict=False):
        assert (np.abs(rate) <= factor * reference.model.velocityLimit * (1 + 1e-6)).all()


def test_every_kind_of_move_through_the_command(tmp_path):
    out, page = tmp_path / "tour.csv", tmp_path / "tour.html"
    with pytest.raises(SystemExit, match="0"):
        main(["path", "kr300", str(EXAMPLES / "tour.toml"), f"--out={out}", f"--report={page}"])
    trajectory = read_trajectory(out, *load_robot("kr300"))
    check_smooth_and_within_limits(trajectory, KR300)
    points = KR300.poses(trajectory.motion.q)[:, :3]
    named = [
        [15, -5, 12],
        [15, -5, 8],
        [19, 0, 8],
        [15, 5, 8],
        [13, 6, 11],
        [15, 2, 14],
        [17, 0, 12],
    ]
    distances = np.linalg.norm(points[:, None] - np.array(named) / 10, axis=2)
    assert distances.min(axis=0).max() < 1e-3
    assert (np.diff(distances.argmin(axis=0)) > 0).all()
    assert np.abs(trajectory.motion.q[[0, -1]]).max() < 1e-12
    assert page.read_text().count("<figure") == 2
    assert_page(page)


def test_the_lemniscate_is_geronos():
    trajectory = path("kr300", EXAMPLES / "lemniscate.toml").trajectory
    check_smooth_and_within_limits(trajectory, KR300)
    poses = KR300.poses(trajectory.motion.q)
    across, along, height = (poses[:, :3] - poses[0, :3]).T
    cosine = along / 0.8
    np.testing.assert_allclose((across / 0.6) ** 2, cosine**2 * (1 - cosine**2), atol=1e-6)
    assert trajectory.duration == 7.5 and np.ptp(cosine) == pytest.approx(2, abs=1e-5)
    assert np.abs(height).max() < 1e-7
    assert KR300.errors(trajectory.motion.q, poses[:1])[1].max() < 1e-7


def test_a_line_is_straight_turns_evenly_and_keeps_its_speed():
    move = {"kind": "line", "by": [0.2, 0.9, 0], "rpy": [3, 0.3, 2.5], "speed": 0.2}
    trajectory = path("kr300", {"start": READY, "move": [move]}).trajectory
    poses = KR300.poses(trajectory.motion.q)
    share = (poses[:, 1] - poses[0, 1]) / 0.9
    np.testing.assert_allclose(poses[:, :3], poses[0, :3] + np.outer(share, move["by"]), atol=1e-7)
    turned = KR300.errors(trajectory.motion.q, poses[:1])[1]
    np.testing.assert_allclose(turned, share * turned[-1], atol=1e-6)
    np.testing.assert_allclose(
        pin.Quaternion(poses[-1, 3:]).matrix(), pin.rpy.rpyToMatrix(3, 0.3, 2.5), atol=1e-7
    )
    speed = np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1) * 1000
    assert 0.199 < np.median(speed) <= speed.max() <= 0.2


@pytest.mark.parametrize("distance", [1.6, 4.5])
def test_a_joint_move_is_close_to_the_time_optimal_one(distance):
    move = {"kind": "joint", "joints": {"shoulder": distance - 2.25}}
    trajectory = path(two_link(), {"start": [-2.25, 0], "move": [move]}).trajectory
    check_smooth_and_within_limits(trajectory, PLANAR)
    # No move under a velocity, an acceleration and a jerk limit beats this.
    bound = distance / 3 + 3 / 6 + 6 / 60
    assert 0.99 * bound < trajectory.duration < 1.1 * bound


def test_a_redundant_arm_draws_a_full_circle(data):
    robot, start = data / "lwr4" / "kuka_lwr4.urdf", [0, 0.5, 0, -1.4, 0, 1.0, 0]
    reference = Reference(robot, "lwr_7_link")
    first = reference.poses([start])
    centre = first[0, :3] + [0, 0.1, 0]
    move = {"kind": "arc", "centre": list(centre), "angle": 2 * np.pi}
    trajectory = path(robot, {"start": start, "move": [move]}).trajectory
    check_smooth_and_within_limits(trajectory, reference)
    points = reference.poses(trajectory.motion.q)[:, :3]
    np.testing.assert_allclose(np.linalg.norm(points - centre, axis=1), 0.1, atol=1e-7)
    np.testing.assert_allclose(np.ptp(points, axis=0), [0.2, 0.2, 0], atol=1e-5)
    assert reference.errors(trajectory.motion.q, first)[1].max() < 1e-6


def test_a_near_singularity_is_passed_slowly_on_the_same_branch():
    move = {"kind": "line", "by": [0, 0, -0.6]}
    trajectory = path("kr300", {"start": [0, 0, -0.3, 0.1, 0.3, 0], "move": [move]}).trajectory
    check_smooth_and_within_limits(trajectory, KR300)
    assert 0 < trajectory.motion.q[:, 4].min() < 0.05 and np.ptp(trajectory.motion.q[:, 3]) > 2.5


def torque_limited(limit, **options):
    setup = {"joints": {"shoulder": {"torque": limit, "friction": {"viscous": 1.0}}}}
    robot, settings = load_robot(two_link(), setup)
    model = ModelFile(nominal_model(robot, settings), "physical", robot, settings)
    moves = {"start": [1.2, 0.3], "move": [{"kind": "joint", "joints": [-1.0, 0.3]}]}
    return path(robot, moves, model=model, **options).trajectory


def test_a_model_slows_the_move_to_its_torque_limit():
    free, limited = torque_limited(500), torque_limited(26)
    motion = limited.motion
    rows = zip(motion.q, motion.qd, motion.qdd, strict=True)
    torque = np.array([pin.rnea(PLANAR.model, PLANAR.data, *row)[0] for row in rows])
    assert 25.7 < np.abs(torque + motion.qd[:, 0]).max() <= 26.0001
    assert limited.duration > 1.01 * free.duration
    with pytest.raises(InputError, match=r"shoulder needs more than its torque limit of 20 just"):
        torque_limited(20)
    with pytest.raises(InputError, match="just to stand still"):
        torque_limited(26, setup={"payload": {"mass": 5}})


def test_a_fit_given_as_the_robot_brings_its_torque():
    """Only the model knows of the 5 kg."""
    robot, setup = load_robot(two_link(), {"joints": {"shoulder": {"torque": 26}}})
    heavy = nominal_model(*load_robot(two_link(), {"payload": {"mass": 5}}))
    moves = {"start": [0, 0], "move": [{"kind": "joint", "joints": [0.3, 0]}]}
    assert path(robot, moves, setup=setup).trajectory.duration > 0
    with pytest.raises(InputError, match="just to stand still"):
        path(ModelFile(heavy, "physical", robot, setup), moves)


def refusal(robot, start, *moves):
    """The message, and the point that it names."""
    with pytest.raises(InputError) as caught:
        path(robot, {"start": start, "move": list(moves)})
    message = str(caught.value)
    point = re.search(r"\(([-\d., ]+)\) m", message)
    return message, point and np.array(point[1].split(","), float)


def test_leaving_the_workspace_is_refused_at_its_edge():
    there, away = {"kind": "line", "to": [0.6, 0, 1.3]}, {"kind": "line", "by": [0.6, 0, 0]}
    message, point = refusal(two_link(), [-1, 1.5], there, away)
    assert "move 2 (line): out of reach" in message
    np.testing.assert_allclose(point, [np.sqrt(0.9**2 - 0.3**2), 0, 1.3], atol=1e-3)


def test_crossing_the_hole_of_the_workspace_is_refused_though_both_ends_are_fine():
    wide = parse_urdf(TWO_LINK.replace("2.5", "9"), "wide")
    ends = [{"kind": "line", "to": [x, 0, 1.05]} for x in (0.6, -0.6)]
    message, point = refusal(wide, [-1, 1.5], *ends)
    assert "out of reach" in message
    np.testing.assert_allclose(point, [np.sqrt(0.1**2 - 0.05**2), 0, 1.05], atol=1e-3)


def test_a_wrist_singularity_is_refused_where_it_lies():
    message, point = refusal("kr300", [0, 0, -0.3, 0, 0.3, 0], {"kind": "line", "by": [0, 0, -0.6]})
    assert "meets a singularity" in message
    posture = np.array(re.search(r"\[(.*)\]", message)[1].split(","), float)
    assert abs(posture[4]) < 0.01
    np.testing.assert_allclose(KR300.poses([posture])[0, :3], point, atol=3e-3)
    assert (
        "singularity at (1.5900, 0.0000, 1.7840) m, 0.0%"
        in (refusal("kr300", [0] * 6, {"kind": "line", "by": [0, 0.3, 0]})[0])
    )


def test_a_joint_limit_is_refused_where_it_is_met():
    move = {"kind": "arc", "centre": [0, 0, 0], "angle": 3.0}
    message, point = refusal("kr300", READY, move)
    assert "a1 meets its limit of -2.566" in message
    assert np.arctan2(point[1], point[0]) == pytest.approx(2.566, abs=2e-3)


@pytest.mark.parametrize(
    ("move", "message"),
    [
        ({"kind": "lin"}, "move 1: unknown kind 'lin'. Did you mean 'line'"),
        ({"kind": "line", "too": [1, 0, 1]}, "Did you mean 'to'"),
        ({"kind": "line"}, "give the end"),
        ({"kind": "line", "to": [1, 0, 1], "by": [0, 0, 1]}, "only one of to, by"),
        ({"kind": "line", "by": [0, 0.1, 0]}, "out of reach"),
        ({"kind": "line", "by": [0, 0, 0]}, "ends where it begins"),
        ({"kind": "line", "by": [0, 0, 0.1], "duration": 0.01}, "needs at least"),
        ({"kind": "line", "by": [0, 0, 0.1], "speed": 1e-9}, "above the limit of 2,000,000 rows"),
        ({"kind": "arc", "via": [0.5, 0, 1], "to": [0.5, 0, 1]}, "lie on one line"),
        ({"kind": "joint", "joints": [0, 90]}, "elbow = 90 is outside its limits"),
        ({"kind": "joint", "to": [1, 0, 1]}, "misses it by 100.00 mm"),
    ],
)
def test_bad_moves_are_named(move, message):
    assert message in refusal(two_link(), [-1, 1.5], move)[0]


def test_a_lift_takes_nearly_the_least_time_by_braking_with_its_weight():
    """The least time comes from one pass forwards at full torque, and one backwards."""
    joint = {"torque": 40, "velocity": 50, "acceleration": 1e3, "jerk": 1e9}
    setup = {"joints": {"shoulder": joint | {"friction": {"viscous": 2.0}}, "elbow": {"lock": 0}}}
    move = {"start": [0.5], "move": [{"kind": "joint", "joints": [-0.9]}]}
    motion = (trajectory := path(two_link(), move, setup=setup).trajectory).motion
    inertia = pin.crba(PLANAR.model, PLANAR.data, np.zeros(2))[0, 0]

    def weight(q):
        return pin.computeGeneralizedGravity(PLANAR.model, PLANAR.data, np.array([q, 0]))[0]

    def speeds(places, sign):
        found = [0.0]
        for q in places[:-1]:
            rate = (40 + sign * (weight(q) - 2 * found[-1])) / inertia
            found.append(np.sqrt(found[-1] ** 2 + 2 * rate * 1.4 / 2000))
        return np.array(found)

    places = np.linspace(0.5, -0.9, 2001)
    speed = np.minimum(speeds(places, 1), speeds(places[::-1], -1)[::-1])
    assert 1 < trajectory.duration / np.sum(2 * 1.4 / 2000 / (speed[1:] + speed[:-1])) < 1.045
    torque = inertia * motion.qdd[:, 0] + 2 * motion.qd[:, 0] + list(map(weight, motion.q[:, 0]))
    assert -40.001 < torque.min() < -39.5 and 39.5 < torque.max() < 40.001


def test_a_blend_cuts_only_its_corner_and_does_not_stop():
    def corner(blend):
        moves = [{"kind": "line", "by": by, "blend": blend} for by in ([0, 0.4, 0], [0, 0, -0.4])]
        return path("kr300", {"start": READY, "move": moves}).trajectory

    stopping, blended = corner(0), corner(0.1)
    check_smooth_and_within_limits(blended, KR300)
    points = KR300.poses(blended.motion.q)[:, :3]
    points -= points[0] + [0, 0.4, 0]
    distance, off = np.linalg.norm(points, axis=1), np.sort(np.abs(points), axis=1)[:, 1]
    assert off[distance > 0.1].max() < 1e-7 and 0.01 < distance.min() < 0.05
    np.testing.assert_allclose(points[-1], [0, 0, -0.4], atol=1e-7)
    assert np.linalg.norm(points[distance.argmin() + 1] - points[distance.argmin()]) > 1e-4
    assert blended.duration < 0.9 * stopping.duration


def test_a_spline_passes_through_postures_without_a_stop():
    postures = [[0.5, 1.0], {"shoulder": 1.0}, [0.2, -0.5]]
    move = {"kind": "spline", "joints": postures}
    trajectory = path(two_link(), {"start": [0, 0], "move": [move]}).trajectory
    check_smooth_and_within_limits(trajectory, PLANAR)
    for posture in ([0.5, 1.0], [1.0, 1.0]):
        distance = np.linalg.norm(trajectory.motion.q - posture, axis=1)
        assert distance.min() < 2e-3 and np.abs(trajectory.motion.qd[distance.argmin()]).max() > 0.3
    swinging = {"kind": "spline", "joints": [[2.5, 0], [2.5, 1], [0, 1]]}
    assert "shoulder: position" in refusal(two_link(), [0, 0], swinging)[0]


def test_a_path_through_the_floor_is_refused():
    move = {"start": [0, 0], "move": [{"kind": "joint", "joints": [2.4, 0]}]}
    with pytest.raises(InputError, match=r"move 1 \(joint\): tool and the floor come 0.1"):
        path(two_link(), move, setup={"collision": {"floor": 0.2}})
    assert any("Walls" in sentence for sentence in path(two_link(), move).unchecked)


def test_a_shaped_move_does_not_ring_even_if_the_stiffness_is_off():
    joint = {"gear": 1, "rotor_inertia": 1, "elastic": {"stiffness": 2000}, "jerk": 1e6}
    setup = {"joints": {"shoulder": joint, "elbow": {"lock": 0}}, "gravity": [0, 0, 0]}
    model, move = load_source(two_link(), setup), {"kind": "joint", "joints": [0.5]}
    plain, shaped = (
        path(two_link(), {"start": [0], "move": [move], "shape": shape}, model=model).trajectory
        for shape in (False, True)
    )
    frequency = np.sqrt(2000 / pin.crba(PLANAR.model, PLANAR.data, np.zeros(2))[0, 0])
    assert 0 < shaped.duration - plain.duration < 2 * np.pi / frequency + 2e-3
    waves = 1j * frequency * np.linspace(0.92, 1.08, 9)[:, None]
    left = [np.abs(np.exp(waves * x.time) @ x.motion.qdd).max() for x in (plain, shaped)]
    assert left[1] < 0.03 * left[0]
    runs = (
        simulate(two_link(), x, setup=setup, feedforward="rigid", model=model)
        for x in (plain, shaped)
    )
    before, after = (run.metrics["controllers"]["rigid"]["settling_time"] for run in runs)
    assert after < (before or np.inf) / 2
