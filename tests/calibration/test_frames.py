"""A calibration guesses neither where frames are, nor the rows' order, nor that nothing moved."""

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose

import torquefit
from tests.measured_poses import KR300, TrueRobot, positions, started
from torquefit.robot.load import load_robot
from torquefit.robot.urdf import parse_urdf

ROBOT = parse_urdf(KR300, "robot")
HEAD = """<link name="neck"/><link name="head"/><link name="camera"/>
<joint name="pan" type="revolute"><parent link="{root}"/><child link="neck"/>
<origin xyz="-1 0.5 2"/><axis xyz="0 0 1"/>
<limit lower="-1" upper="1" effort="9" velocity="1"/></joint>
<joint name="tilt" type="revolute"><parent link="neck"/><child link="head"/>
<origin xyz="0.1 0 0.2"/><axis xyz="0 1 0"/>
<limit lower="-1" upper="1" effort="9" velocity="1"/></joint>
<joint name="lens" type="fixed"><parent link="head"/><child link="camera"/>
<origin xyz="0.05 0 0"/></joint></robot>"""


def calibrated(poses, test, robot=ROBOT, frame="flange", out=None, **settings):
    setup = {"poses": {"terms": []} | settings}
    return torquefit.calibrate(robot, poses, frame=frame, validate=test, setup=setup, out=out)


def rows(columns, index):
    return {name: values[index] for name, values in columns.items()}


def kinds(result):
    return {each["kind"] for each in result.metrics["findings"]}


def test_an_instrument_and_a_marker_near_the_frames_move_neither():
    arm = TrueRobot(KR300, "flange", shift=0, tilt=0)
    arm.base = pin.SE3(pin.exp3(np.array([0, 0, 0.02])), np.array([0.02, 0, 0.01]))
    arm.marker = pin.SE3(np.eye(3), np.array([0.008, 0, 0]))
    result = calibrated(arm.measure(40, 2e-5), arm.measure(9, 2e-5))
    for name, joint in result.model.robot.joints.items():
        assert_allclose(joint.origin, ROBOT.joints[name].origin, atol=3e-4)
    assert_allclose(result.metrics["base"], arm.base.homogeneous, atol=1e-4)
    assert_allclose(result.metrics["markers"][0]["pose"], arm.marker.homogeneous, atol=1e-4)


@pytest.mark.parametrize(
    ("frame", "name", "words"),
    [("flange", "base", "mrad from the root link"), ("link6", "marker", "no fixed joint")],
)
def test_frames_that_cannot_coincide_are_refused(frame, name, words):
    poses = TrueRobot(KR300, frame).measure(20)
    with pytest.raises(torquefit.InputError, match=words):
        calibrated(poses, poses, frame=frame, coincide=[name])


def test_origins_far_along_their_axes_give_the_same_robot(tmp_path):
    a, alpha = [0, -0.425, -0.392, 0, 0, 0], np.pi / 2 * np.array([1, 0, 0, 1, -1, 0])
    near, tables = np.array([0.163, 0, 0, 0.133, 0.1, 0.1]), []
    for name, d in ("near", near), ("far", near + np.array([0, 320, -450, 130, 0, 0])):
        lines = [f"j{i},{a[i]},{alpha[i]:.17g},{d[i]:.4f},0" for i in range(6)]
        tables.append(tmp_path / f"{name}.csv")
        tables[-1].write_text("\n".join(["convention = standard", "name,a,alpha,d,theta", *lines]))
    urdf = load_robot(tables[0])[0].urdf.replace('"continuous"', '"revolute"')
    limit = '<limit lower="-3" upper="3" effort="1" velocity="1"/>'
    sag = lambda q, *_: 3e-4 * np.cos(q[1] + q[2]) * np.eye(6)[2]  # noqa: E731
    arm = TrueRobot(urdf.replace("<axis", f"{limit}<axis"), "tool", extra=sag)
    train, test = arm.measure(60, 2e-5), arm.measure(30, 0.0)
    found = [calibrated(train, test, x, "tool", terms=["compliance", "bending"]) for x in tables]
    tools = [
        each.model.kinematics.link(each.model.kinematics.rigid_bodies(np.zeros(6)), "tool")
        for each in found
    ]
    assert_allclose(tools[0].position, tools[1].position, atol=1e-3)
    assert_allclose(tools[1].position, [-0.817, -0.233, 0.063], atol=8e-3)
    assert found[1].metrics["mean_distance"] < 1.2 * found[0].metrics["mean_distance"] < 1e-4
    assert "large-change" not in kinds(found[1])


@pytest.mark.parametrize("order", ["q_a1", "z", "shuffled", "stated"])
def test_rows_out_of_their_order_give_no_false_term(order):
    arm = TrueRobot(KR300, "flange", extra=lambda q, direction, _: -1e-3 * direction)
    poses = arm.measure(80, 2e-5)
    if order == "stated":
        moves = {key: np.sign(np.diff(x, prepend=x[0])) for key, x in poses.items() if "_" in key}
        poses |= {key.replace("q_", "direction_"): x for key, x in moves.items()}
    index = (
        arm.rng.permutation(80) if order == "shuffled" else np.argsort(poses.get(order, poses["x"]))
    )
    result = calibrated(
        rows(poses, index), arm.measure(30), terms=["backlash", "gear ratio", "gear error"]
    )
    used = [name for name, trial in result.metrics["effects"].items() if trial["used"]]
    assert used == ["backlash"] * (order == "stated")
    assert ("direction_<joint>" in result.verdict) == (order != "stated")
    assert "about as good" not in result.verdict


@pytest.mark.parametrize("seed", range(3))
def test_play_in_sorted_rows_is_not_reported_as_a_compliance(seed):
    """Where the holding torque rises with the angle, play looks like sag."""
    joint = (
        '<link name="{1}"/><joint name="{1}" type="continuous"><parent link="{0}"/>'
        '<child link="{1}"/><origin xyz="{2}"/><axis xyz="{3}"/></joint>'
    ).format
    joints = (
        joint("base", "a", "0 0 0", "0 0 1"),
        joint("a", "b", "0 0 0.5", "0 1 0"),
        joint("b", "c", "0.6 0 0", "0 1 0"),
    )
    robot = parse_urdf(f'<robot name="arm"><link name="base"/>{"".join(joints)}</robot>', "arm")
    rng = np.random.default_rng(seed)
    q = rng.uniform((-2, 0, -1), (2, 3, 1), (400, 3))
    a, b, c = (q - 1e-3 * np.sign(np.diff(q, axis=0, prepend=q[:1]))).T
    out, up = 0.6 * np.cos(b) + 0.55 * np.cos(b + c), 0.5 - 0.6 * np.sin(b) - 0.55 * np.sin(b + c)
    seen = np.array([out * np.cos(a), out * np.sin(a), up]) + rng.normal(0, 2e-5, (3, 400))
    poses = dict(zip(("q_a", "q_b", "q_c", *"xyz"), (*q.T, *seen), strict=True))
    result = calibrated(rows(poses, q[:, 0].argsort()), poses, robot, "c", terms=["compliance"])
    sag = result.metrics["parameters"]["b.compliance"]
    assert sag["value"] < 1.5 * sag["standard_error"]


def test_a_path_on_which_a_joint_only_rises_keeps_its_directions():
    arm, share = TrueRobot(KR300, "flange"), np.linspace(0, 1, 60)[:, None]
    poses = started(KR300, "flange", arm.measure(np.sin(share * np.arange(1, 7))))[1]
    assert not poses.sorted.any() and set(poses.direction[1:, 5]) == {-1, 1}


@pytest.mark.parametrize(("shift", "files"), [(2e-3, 2), (0.03, 2), (0.5, 2), (0.03, 1)])
def test_poses_after_the_instrument_moved_are_named_and_left_out(shift, files):
    arm = TrueRobot(KR300, "flange")
    poses = arm.measure(60)
    poses["x"][30 if files == 2 else 34 :] += shift
    parts = [rows(poses, slice(30)), rows(poses, slice(30, 60))] if files == 2 else poses
    result = calibrated(parts, arm.measure(30, 0.0))
    assert "seems to have moved" in result.verdict and "about as good" not in result.verdict
    assert result.metrics["mean_distance"] < 1e-4


@pytest.fixture(scope="module")
def watched():
    """A robot with a head, and where its camera sees a marker on the flange."""
    urdf = KR300.replace("</robot>", HEAD.format(root=ROBOT.root))
    arm = TrueRobot(urdf, "flange", tilt=5e-3)
    mount, camera = pin.exp6(np.array([3, -2, 4, 5, 0, 9]) * 1e-3), arm.model.getFrameId("camera")

    def measure(count, noise):
        q, seen = arm.random(count), []
        for row in q:
            marker = arm.link(row) * arm.marker
            eye = pin.updateFramePlacement(arm.model, arm.data, camera) * mount
            seen.append(eye.actInv(marker).translation + arm.rng.normal(0, noise, 3))
        return arm.columns(q) | dict(zip("xyz", np.transpose(seen), strict=True))

    return parse_urdf(urdf, "robot"), measure(60, 1e-4), measure(20, 0.0)


def test_a_camera_on_another_branch_is_asked_for(watched):
    with pytest.raises(torquefit.InputError, match=r"pan and tilt move\. Set camera = "):
        calibrated(watched[1], (), watched[0])


def test_a_camera_on_another_branch_calibrates_both(watched, tmp_path):
    robot, train, test = watched
    result = calibrated(train, test, robot, out=tmp_path, camera="camera", coincide=["base"])
    assert result.metrics["mean_distance"] < 1.5e-4
    predicted = torquefit.predict(tmp_path / "model.tqf", test).to_numpy()
    assert_allclose(predicted, positions(test), atol=4e-4)
    assert_allclose(result.model.robot.joints["a1"].origin, robot.joints["a1"].origin)
    model = pin.buildModelFromUrdf(str(tmp_path / "robot.urdf"))
    data, marker = model.createData(), np.array(result.metrics["markers"][0]["pose"])
    for row, wanted in enumerate(predicted):
        q = np.array([test[f"q_{joint}"][row] for joint in list(model.names)[1:]])
        pin.framesForwardKinematics(model, data, q)
        eye, flange = (data.oMf[model.getFrameId(link)] for link in ("camera", "flange"))
        assert_allclose((eye.actInv(flange).homogeneous @ marker)[:3, 3], wanted, atol=1e-7)


def test_a_closed_chain_is_refused_only_where_it_carries_the_marker(tmp_path):
    ball = '<geom size="0.03" contype="0" conaffinity="0"/>'
    text = f"""<mujoco><default><joint axis="0 1 0"/></default><worldbody>
    <body name="upper"><joint name="a" axis="0 0 1"/>{ball}
    <body name="lower" pos="0.4 0 0.3"><joint name="b"/>{ball}<site name="tool" pos="0.3 0 0"/>
    <body name="crank" pos="0.3 0 0"><joint name="grip" range="-20 20"/>{ball}
    <body name="coupler" pos="0 0 0.1"><joint name="c"/>{ball}</body></body>
    <body name="rocker" pos="0.4 0 0"><joint name="d"/>{ball}</body></body></body></worldbody>
    <equality><connect body1="coupler" body2="rocker" anchor="0.1 0 0"/></equality>
    <actuator><motor joint="a"/><motor joint="b"/><motor joint="grip"/></actuator></mujoco>"""
    (tmp_path / "arm.xml").write_text(text)
    setup = {"collision": {"floor": False}}
    proposed = torquefit.excite(tmp_path / "arm.xml", poses=12, frame="tool", setup=setup)
    a, b = proposed.q[:, :2].T
    out, up = 0.41 + 0.3 * np.cos(b), 0.3 - 0.3 * np.sin(b)
    poses = {"q_a": a, "q_b": b, "x": out * np.cos(a), "y": out * np.sin(a), "z": up}
    assert calibrated(poses, poses, tmp_path / "arm.xml", "tool").metrics["mean_distance"] < 1e-6
    (tmp_path / "arm.xml").write_text(text.replace(f'"c"/>{ball}', '"c"/><geom size="0.2"/>'))
    with pytest.raises(torquefit.InputError, match="closed"):
        calibrated(poses, poses, tmp_path / "arm.xml", "coupler")
