import numpy as np
import polars as pl
import pytest
from scipy.optimize import least_squares

from tests.pages import assert_page
from tests.robots import TWO_LINK, random_urdf, two_link
from tests.tool_poses import ARM, EXAMPLES, Reference
from torquefit.cli.app import main
from torquefit.errors import InputError
from torquefit.motion.chain import Chain
from torquefit.robot.urdf import parse_urdf
from torquefit.workflows.ik import ik

PAPER_TARGETS = np.array([[-0.55, 0.45, 0.5], [0.55, -0.45, 0.5]])
BEYOND_REACH = np.linalg.norm([0.55, 0.45, 0.15]) - 0.7
DOWN = [0, 1, 0, 0]


def check_solves(robot, frame, count, columns=7):
    reference = Reference(robot, frame)
    targets = reference.reachable(count)[:, :columns]
    result = ik(robot, targets, frame=frame)
    assert result.solved.mean() >= 0.999
    assert reference.solved(result.q, targets)[result.solved].all()


def test_the_papers_forward_kinematics_cases():
    angles = [[-0.6857, -1.1608, -0.4827], [-0.6875, -4.6933, -0.4756]]
    printed = np.array([[-518.60, 424.31, 464.11], [513.23, -421.45, 497.61]]) / 1e3
    assert Reference(ARM, "tool").errors(angles, printed)[0].max() < 5e-5
    # With so wide a tolerance the start is the answer, and its error is by our kinematics.
    for q, point in zip(angles, printed, strict=True):
        result = ik(ARM, point, frame="tool", start=q, tolerance=1.0)
        assert list(result.q[0]) == q and result.position_error[0] < 5e-5


def test_the_papers_targets_are_out_of_reach(tmp_path, capsys):
    out, page = tmp_path / "q.csv", tmp_path / "q.html"
    arguments = [ARM, EXAMPLES / "three_joint_targets.csv", "--out", out, "--report", page]
    with pytest.raises(SystemExit, match="0"):
        main(["ik", *map(str, arguments), "--frame", "tool", "--start", "elbow=0.1"])
    assert "Target 2 is out of reach: the nearest pose found is 26.3 mm" in capsys.readouterr().out
    table = pl.read_csv(out)
    assert table["solved"].to_list() == [0, 0, 1]
    np.testing.assert_allclose(table["position_error"][:2], BEYOND_REACH, atol=1e-9)
    distance = Reference(ARM, "tool").errors(table[:2, :3].to_numpy(), PAPER_TARGETS)[0]
    np.testing.assert_allclose(distance, BEYOND_REACH, atol=1e-9)
    assert page.read_text().count("<figure") == 3
    assert_page(page)


@pytest.mark.parametrize("columns", [3, 7])
def test_the_kr300(columns):
    check_solves("kr300", "flange", 2500, columns)


@pytest.mark.parametrize(
    ("file", "frame"), [("ur10e/ur10e.urdf", "ee_link"), ("lwr4/kuka_lwr4.urdf", "lwr_7_link")]
)
def test_real_robots(data, file, frame):
    check_solves(data / file, frame, 2500)


@pytest.mark.parametrize(("seed", "bodies"), [(0, 1), (1, 4), (2, 7), (3, 12)])
def test_any_chain(seed, bodies):
    urdf = random_urdf(seed, bodies, ("revolute", "prismatic", "revolute", "fixed"), tree=False)
    check_solves(parse_urdf(urdf, "random"), f"l{bodies}", 300)


def test_singular_targets_and_half_turns():
    reference, rng = Reference("kr300", "flange"), np.random.default_rng(0)
    postures = rng.uniform(reference.lower, reference.upper, (150, 6))
    postures[:50, 4] = 0
    postures[50:100, 2] = -np.pi / 2 - np.arctan(0.041)
    postures[100:149, 1] = reference.upper[1]
    postures[149] = [0, 0, 0, 0, 0, np.pi]
    targets = reference.poses(postures)
    result = ik("kr300", targets, frame="flange", start=np.zeros(6))
    assert result.solved.all() and reference.solved(result.q, targets).all()


def test_no_optimiser_finds_a_nearer_point_to_an_unreachable_target():
    reference, rng = Reference("kr300", "flange"), np.random.default_rng(1)
    directions = rng.normal(size=(8, 3))
    targets = 3.6 * directions / np.linalg.norm(directions, axis=1)[:, None]
    result, bounds = ik("kr300", targets, frame="flange"), (reference.lower, reference.upper)
    assert not result.solved.any() and reference.inside(result.q).all()
    np.testing.assert_allclose(result.position_error, reference.errors(result.q, targets)[0])
    for target, distance in zip(targets, result.position_error, strict=True):
        for start in rng.uniform(*bounds, (4, 6)):
            miss = lambda q, target=target: reference.poses([q])[0, :3] - target  # noqa: E731
            other = least_squares(miss, start, bounds=bounds, max_nfev=40)
            assert distance <= np.linalg.norm(other.fun) + 1e-5


def test_an_answer_does_not_depend_on_the_other_rows():
    targets = Reference("kr300", "flange").reachable(40)
    mixed = np.vstack([[9, 9, 9, *DOWN], targets[::-1]])
    alone, among = (ik("kr300", rows, frame="flange") for rows in (targets, mixed))
    np.testing.assert_array_equal(among.q[:0:-1], alone.q)


def test_following_keeps_one_branch_across_batches_and_outliers():
    reference, s = Reference("kr300", "flange"), np.linspace(0, 1, 2500)[:, None]
    postures = (1 - s) * [-2, 0, 0.5, -5.5, -1, 5] + s * [2, 0.5, 0, 5.5, -0.5, -5]
    targets = reference.poses(postures)
    targets[[700, 1999], 0] = 30
    result = ik("kr300", targets, frame="flange", start=postures[0], follow=True)
    assert list(np.flatnonzero(~result.solved)) == [700, 1999]
    np.testing.assert_allclose(result.q[result.solved], postures[result.solved], atol=1e-5)


def test_limits_locks_and_joints_off_the_chain():
    target = Reference(two_link(), "tool").poses([[0.3, 1.0]])[:, :3]
    bent = ik(two_link(), target, setup={"joints": {"elbow": {"upper": 0.0}}})
    assert bent.solved[0] and bent.q[0, 1] == pytest.approx(-1.0)
    locked = ik(two_link(), target, setup={"joints": {"elbow": {"lock": 1.0}}})
    assert locked.joints == ("shoulder",) and locked.q[0, 0] == pytest.approx(0.3)
    inner = ik(two_link(), [0, 0, 9], frame="lower", start={"elbow": 0.7})
    assert inner.q[0] == pytest.approx([-np.pi / 2, 0.7], abs=1e-5)


def test_a_robot_is_traced_once_and_a_changed_one_again(monkeypatch):
    longer = parse_urdf(TWO_LINK.replace('xyz="0.4 0 0"', 'xyz="0.401 0 0"'), "two_link.urdf")
    for robot in (two_link(), longer):
        check_solves(robot, "tool", 20)
    monkeypatch.delattr(Chain, "linearise")
    check_solves(two_link(), "tool", 30)


def test_a_mimic_joint_follows_its_leader():
    urdf = TWO_LINK.replace(
        'effort="80"/>', 'effort="80"/><mimic joint="shoulder" multiplier="0.5"/>'
    )
    target = Reference(two_link(), "tool").poses([[2.2, 1.1]])
    assert ik(parse_urdf(urdf, "mimic"), target).q[0] == pytest.approx([2.2])


def test_the_default_frame_is_the_hand_and_not_a_finger(data, caplog):
    result = ik(data / "formats" / "panda.urdf", [[0.3, 0.1, 0.5, *DOWN]])
    assert "'panda_hand'" in caplog.text
    assert result.solved[0] and result.columns()["q_panda_finger_joint1"][0] == 0.02


def test_a_row_without_a_quaternion_leaves_the_orientation_free():
    result = ik(ARM, [[0.3, 0.2, 0.6, *[np.nan] * 4], [0.3, 0.2, 0.6, 0, 0, 0, 1]])
    assert list(result.solved) == [True, False]


def test_angles_that_are_not_read_are_refused():
    with pytest.raises(InputError, match="roll, pitch, yaw have many conventions"):
        ik(two_link(), {key: [0.3] for key in ("x", "y", "z", "roll", "pitch", "yaw")})


def test_it_runs_without_a_c_compiler(monkeypatch):
    monkeypatch.setenv("TORQUEFIT_CC", "none")
    check_solves(two_link(), "tool", 20)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y,z\n1,0,1\n1,,1\n", {}, "target 2: x, y or z"),
        ("x,y,z\n1,0,1\n1,0,1\ntodo,0,1\n", {}, "target 3: x, y or z"),
        ("x,y,z\n", {}, "no rows of numbers. Check that it is the right file"),
        ("1,0,1\n0,1,1\n", {}, "Add a first line with their names"),
        ("x,y,z,qx,qy,qz\n1,0,1,0,0,0\n", {}, "without qw"),
        ("x,y,z,qx,qy,qz,qw\n1,0,1,0,0,0,0\n", {}, "target 1: the quaternion is zero"),
        ("x,y,z,qx,qy,qz,qw\n1,0,1,0,,0,1\n", {}, "part of the quaternion"),
        ("x,y,z\n1,0,1\n", {"frame": "tol"}, "Did you mean 'tool'"),
        ("x,y,z\n1,0,1\n", {"frame": "base"}, "no joint moves"),
        ("x,y,z\n1,0,1\n", {"start": [0, 90]}, "elbow = 90 is outside"),
        ("x,y,z\n1,0,1\n", {"start": [0]}, "one for each of shoulder, elbow"),
        ("x,y,z\n1,0,1\n", {"sweep": True}, "need --method recurrent"),
        ("x,y,z\n1,0,1\n", {"method": "recurrent", "network": {"dely": 2}}, "mean 'delay'"),
    ],
)
def test_bad_input_is_named(tmp_path, text, options, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        ik(two_link(), tmp_path / "t.csv", out=tmp_path / "q.csv", **options)
    assert not (tmp_path / "q.csv").exists()


def test_the_network_comes_closer_than_the_paper():
    result = ik(ARM, PAPER_TARGETS, frame="tool", method="recurrent", restarts=0)
    distance = Reference(ARM, "tool").errors(result.q, PAPER_TARGETS)[0]
    np.testing.assert_allclose(distance, result.position_error)
    assert not result.solved.any() and (distance < BEYOND_REACH + 1e-3).all()


@pytest.mark.parametrize(("robot", "frame", "columns"), [(ARM, "tool", 3), ("kr300", "flange", 7)])
def test_the_network_is_within_five_percent_and_the_finish_is_exact(robot, frame, columns):
    reference = Reference(robot, frame)
    targets = reference.reachable(200)[:, :columns]
    rough, fine = (ik(robot, targets, method="recurrent", finish=on) for on in (False, True))
    distance, angle = reference.errors(rough.q, targets)
    assert (distance < 0.05 * np.linalg.norm(targets[:, :3], axis=1)).all()
    np.testing.assert_array_equal(rough.solved, np.maximum(distance, angle) <= 1e-5)
    assert fine.solved.all() and np.max(reference.errors(fine.q, targets)) <= 1e-5


def test_the_network_leaves_the_saddle_of_its_zero_start():
    beside_and_below = [[0, 0.3, 0.4], [0, 0, 0.6]]
    result = ik(ARM, beside_and_below, method="recurrent", restarts=0)
    assert result.position_error.max() < 1e-3


def test_the_literal_network_knows_no_jacobian_and_the_layers_can_be_left_out():
    targets = Reference(ARM, "tool").reachable(40)[:, :3]

    def run(**network):
        return ik(ARM, targets, method="recurrent", network=network, restarts=0)

    # An error along x goes to the first joint, which cannot move the stretched arm's tool.
    for mode, left in (("literal", 0.3), ("jacobian", np.hypot(0.3, 0.7) - 0.7)):
        result = ik(ARM, [[0.3, 0, 1.05]], method="recurrent", restarts=0, network={"mode": mode})
        assert result.position_error[0] == pytest.approx(left, abs=2e-3)
    assert 0 < run(mode="literal").solved.mean() < 0.5 < run(mode="no-layers").solved.mean()
    np.testing.assert_array_equal(run(mode="no-layers").q, run(mode="no-layers", teaching_gain=9).q)


def test_the_sweep_uses_its_best_network():
    targets = Reference(ARM, "tool").reachable(20)[:, :3]
    grid = {"error_gain": [0.01, 1.5], "delay": [1, 3], "neurons": [2, 8], "teaching_gain": 0.3}
    result = ik(ARM, targets, method="recurrent", network=grid, restarts=0)
    table = result.tables[1]
    errors = [row[table.header.index("mean [mm]")] for row in table.rows]
    assert len(set(errors)) == 8, "every setting must have an effect"
    assert 1e3 * result.position_error.mean() == pytest.approx(errors[0])
    assert errors[0] < 0.1 * errors[-1]
