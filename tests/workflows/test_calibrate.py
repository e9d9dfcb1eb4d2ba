"""`calibrate` as a user runs it, and the calibrated model in the other commands."""

import json

import mujoco
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import torquefit
from tests.measured_poses import KR300, TrueRobot, pinocchio_error, positions, started
from tests.pages import assert_files_load, assert_page
from tests.robots import TWO_LINK, two_link
from tests.simulated import simulated_log, true_model
from torquefit.calibration.fit import fit_geometry
from torquefit.calibration.scores import distances
from torquefit.cli.app import main
from torquefit.exports.c_check import self_test
from torquefit.exports.provenance import Provenance
from torquefit.robot.urdf import parse_urdf

ROBOT = parse_urdf(KR300, "robot")
RAW = {
    "position": [f"measurement_{axis}" for axis in "xyz"],
    "unit": "mm",
    "orientation": [f"measurement_r{axis}" for axis in "xyz"],
    "convention": "intrinsic XYZ",
    "angle_unit": "deg",
    "temperature": "measurement_temperature",
}


@pytest.fixture(scope="module")
def truth():
    return TrueRobot(KR300, "flange", sag=2e-3)


@pytest.fixture(scope="module")
def folder(truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrate")
    (folder / "arm.urdf").write_text(KR300)
    for name in ("train", "test"):
        pl.DataFrame(truth.measure(80, 2e-5, oriented=True)).write_csv(folder / f"{name}.csv")
    files = [f"{folder}/arm.urdf", f"{folder}/train.csv", f"--validate={folder}/test.csv"]
    with pytest.raises(SystemExit, match="0"):
        main(["calibrate", *files, "--frame=flange", f"--out={folder}/out"])
    return folder


def test_predict_and_pinocchio_give_the_stated_scores(folder):
    metrics, test = (
        json.loads((folder / "out/metrics.json").read_text()),
        pl.read_csv(folder / "test.csv"),
    )
    predicted = torquefit.predict(folder / "out/model.tqf", test.select("^q_.*$"))
    assert predicted.columns == ["x", "y", "z"]
    distance = np.linalg.norm(predicted.to_numpy() - positions(test), axis=1).mean()
    assert distance == pytest.approx(metrics["mean_distance"], 1e-6)
    assert distance < 5e-5
    stated = metrics["description"]
    error = pinocchio_error(folder / "out/robot.urdf", stated, test)
    assert error == pytest.approx(stated["mean_distance"], 1e-4)
    assert (folder / "out/report.html").read_text().count("<figure") == 3
    assert_page(folder / "out/report.html")
    assert_files_load(folder / "out", "model.tqf", "robot.urdf", "metrics.json")


def test_a_pinned_placement_stays_as_described_and_another_bound_is_refused(folder):
    def calibrated(**fit):
        files = folder / "arm.urdf", folder / "train.csv"
        return torquefit.calibrate(*files, frame="flange", setup={"fit": fit})

    free = torquefit.load(folder / "out/model.tqf").kinematic_posterior
    assert free["a2.ry"].value and free["a3.ry"].value
    held = calibrated(fixed=["a2.ry", "viscous"], bounds={"a3.ry": (0, 0)}).model
    assert not {"a2.ry", "a3.ry"} & {*held.kinematic_posterior.names}
    with pytest.raises(torquefit.InputError, match="takes no other bound"):
        calibrated(bounds={"a3.ry": (0, 1)})


def marker_miss(truth, model, q, flange):
    """How far the true marker at `q` is from where it belongs for these poses of the flange."""
    kinematics = torquefit.load(model).kinematics
    on_flange = Rotation.from_quat(flange[:, 3:]).apply(kinematics.marker_poses[0, :3, 3])
    wanted = (flange[:, :3] + on_flange) @ kinematics.base[:3, :3].T + kinematics.base[:3, 3]
    found = [(truth.base * truth.link(row) * truth.marker).translation for row in q]
    return np.linalg.norm(found - wanted, axis=1).max()


def test_ik_and_path_correct_the_joint_targets_for_the_sag(truth, folder):
    model, down = folder / "out/model.tqf", [0.0, 1.0, 0.0, 0.0]
    targets = np.array([[1.5, -0.5, 1.2, *down], [1.5, -0.5, 0.8, *down]])
    solved, rigid = (
        torquefit.ik(x, targets, frame="flange") for x in (model, folder / "out/robot.urdf")
    )
    assert solved.solved.all()
    assert marker_miss(truth, model, solved.q, targets) < 1e-4
    assert marker_miss(truth, model, rigid.q, targets) > 5e-4
    moves = {
        "frame": "flange",
        "start": solved.q[0].tolist(),
        "move": [{"kind": "line", "by": [0, 0, -0.4]}],
    }
    planned = torquefit.path(folder / "arm.urdf", moves, model=model, rate=50).trajectory
    assert marker_miss(truth, model, planned.motion.q[[0, -1]], targets) < 1e-4


def test_poses_of_the_frame_in_the_root_link_need_no_base_and_no_marker(tmp_path):
    arm = TrueRobot(KR300, "flange", shift=3e-3)
    arm.base = arm.marker = arm.base.Identity()
    train, test = (arm.measure(30, oriented=True) for _ in range(2))
    setup = {"poses": {"coincide": ["base", "marker"]}}
    result = torquefit.calibrate(
        ROBOT, train, frame="flange", validate=test, setup=setup, out=tmp_path
    )
    metrics = result.metrics
    assert "flange was moved by" in result.verdict and not result.model.setup.poses.coincide
    plain = {"base": np.eye(4), "markers": [{"link": "flange", "pose": np.eye(4)}]}
    error = pinocchio_error(tmp_path / "robot.urdf", plain, test)
    assert error == pytest.approx(metrics["description"]["mean_distance"], 1e-4)
    predicted = torquefit.predict(tmp_path / "model.tqf", test).to_numpy()
    distance = np.linalg.norm(predicted - positions(test), axis=1).mean()
    assert distance == pytest.approx(metrics["mean_distance"], 1e-6)


def test_a_calibration_and_a_fit_share_one_file_in_either_order(tmp_path):
    arm, log = TrueRobot(TWO_LINK, "tool", sag=2e-3), simulated_log(true_model(), seconds=10)
    poses, moves = arm.measure(30), {key: log[key] for key in ("time", "q_shoulder", "q_elbow")}
    placed = torquefit.calibrate(two_link(), poses, frame="tool", validate=poses).model
    both = torquefit.fit(placed, log, validate=log, out=tmp_path).model
    assert "torquefit_pose(" in (tmp_path / "c/torquefit.h").read_text()
    assert self_test(tmp_path / "c")["pose"] > 0
    assert both.kinematic_posterior.names == placed.kinematic_posterior.names
    assert_allclose(both.robot.joints["elbow"].origin, placed.robot.joints["elbow"].origin)
    assert torquefit.predict(tmp_path / "model.tqf", poses).equals(torquefit.predict(placed, poses))

    again = torquefit.calibrate(both, poses, validate=poses, frame="tool", out=tmp_path / "again")
    assert Provenance.of(both).nrmse and Provenance.of(again.model).nrmse is None
    predicted = torquefit.predict(tmp_path / "again/model.tqf", moves)
    assert predicted.columns == ["time", "tau_shoulder", "tau_elbow", "x", "y", "z"]
    assert_allclose(predicted["tau_elbow"][50:-50], log["tau_elbow"][50:-50], atol=0.3)
    # The fitted masses are a fifth larger, so the same sag takes less compliance.
    compliance = again.metrics["parameters"]["shoulder.compliance"]["value"]
    assert compliance == pytest.approx(arm.compliance[0] / 1.2, 0.1)


def test_an_mjcf_is_patched_and_mujoco_gives_its_score(tmp_path):
    torquefit.export(ROBOT, to="mjcf", out=tmp_path / "arm.xml")
    arm = TrueRobot(KR300, "flange")
    test = arm.measure(20)
    metrics = torquefit.calibrate(
        tmp_path / "arm.xml", arm.measure(40), frame="flange", validate=test, out=tmp_path / "out"
    ).metrics["description"]
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "out/robot.xml"))
    data, found, base = mujoco.MjData(model), [], np.array(metrics["base"])
    for data.qpos[:] in np.column_stack([test[f"q_{joint}"] for joint in arm.joints]):
        mujoco.mj_kinematics(model, data)
        site, marker = data.site("flange"), np.array(metrics["markers"][0]["pose"])[:3, 3]
        found.append(base[:3, :3] @ (site.xpos + site.xmat.reshape(3, 3) @ marker) + base[:3, 3])
    distance = np.linalg.norm(found - positions(test), axis=1).mean()
    assert distance == pytest.approx(metrics["mean_distance"], 1e-3)


def inverted(columns):
    turn = Rotation.from_quat(np.column_stack([columns[f"q{axis}"] for axis in "xyzw"])).inv()
    values = np.hstack([-turn.apply(positions(columns)), turn.as_quat()])
    return columns | dict(zip(("x", "y", "z", "qx", "qy", "qz", "qw"), values.T, strict=True))


def as_angles(columns, convention):
    turn = Rotation.from_quat(np.column_stack([columns.pop(f"q{axis}") for axis in "xyzw"]))
    return columns | dict(zip(("roll", "pitch", "yaw"), turn.as_euler(convention).T, strict=True))


def test_a_camera_on_the_robot_is_calibrated_and_scored_without_validation(truth):
    seen = inverted(truth.measure(30, oriented=True))
    result = torquefit.calibrate(
        ROBOT, seen, frame="flange", setup={"poses": {"inverse": True, "terms": ["compliance"]}}
    )
    assert result.metrics["poses"] == 30
    assert 7e-5 < result.metrics["mean_distance"] < 2e-4
    assert_allclose(torquefit.predict(result.model, seen).to_numpy(), positions(seen), atol=5e-3)


def scaled(columns, names, factor):
    return columns | {name: factor * columns[name] for name in columns if name.startswith(names)}


MISTAKES = {
    "too few poses": lambda c: {name: np.tile(values[:4], 9) for name, values in c.items()},
    "on one line": lambda c: c | {"y": c["x"], "z": 2 * c["x"]},
    "in millimetres": lambda c: scaled(c, ("x", "y", "z"), 1000),
    "in degrees": lambda c: scaled(c, "q_", 180 / np.pi),
    "a3 turns the other way": lambda c: scaled(c, "q_a3", -1),
    "a2 has another zero": lambda c: c | {"q_a2": c["q_a2"] + np.pi / 2},
    "right-handed": lambda c: scaled(c, "y", -1),
    "camera on the robot": inverted,
    'convention = "intrinsic xyz"': lambda c: as_angles(c, "XYZ"),
    "of this robot": lambda c: c | {axis: np.roll(c[axis], 1) for axis in "xyz"},
    "no column q_a4": lambda c: {name: values for name, values in c.items() if name != "q_a4"},
    "neither the columns x": lambda c: {name: values for name, values in c.items() if name != "x"},
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(truth, words):
    poses = MISTAKES[words](truth.measure(30, oriented=True))
    with pytest.raises(torquefit.InputError, match=words):
        torquefit.calibrate(ROBOT, poses, frame="flange", setup={"poses": {"terms": []}})


def test_a_wrong_frame_is_named(truth):
    with pytest.raises(torquefit.InputError, match="the frame is link6, not link4"):
        torquefit.calibrate(ROBOT, truth.measure(30), frame="link4")


def test_proposed_poses_are_within_limits_above_the_floor_and_beat_random_ones(tmp_path):
    setup = {"collision": {"floor": 0.3}}
    found = torquefit.excite(ROBOT, poses=15, frame="flange", setup=setup, out=tmp_path / "q.csv")
    assert_allclose(pl.read_csv(tmp_path / "q.csv").to_numpy(), found.q, atol=1e-8)
    arm = TrueRobot(KR300, "flange")
    assert (
        (found.q >= arm.model.lowerPositionLimit) & (found.q <= arm.model.upperPositionLimit)
    ).all()
    assert min(arm.link(q).translation[2] for q in found.q) > 0.3
    test = started(KR300, "flange", arm.measure(100, 0.0))[1]

    def error(q):
        return distances(fit_geometry(*started(KR300, "flange", arm.measure(q))).model, test).mean()

    proposed, random = (np.mean([error(q) for _ in range(4)]) for q in (found.q, 15))
    assert proposed < 0.8 * random


def test_the_real_tracker_file_is_read_as_it_came_and_the_sag_carries_far(data):
    folder, raw = data / "ur10_tracker", data / "formats/ur10_tracker_raw.csv"
    metrics = torquefit.calibrate(
        folder / "ur10.urdf",
        pl.read_csv(folder / "train.csv")[:100],
        frame="wrist_3_link",
        validate=[folder / "far.csv", raw, folder / "test.csv"],
        setup={"poses": RAW | {"terms": ["compliance", "ripple"]}},
    ).metrics["validation"]
    for key in ("mean_distance", "mean_angle"):
        assert metrics[raw.name][key] == pytest.approx(metrics["far.csv"][key], 1e-3)
    assert metrics["far.csv"]["mean_distance"] < 0.8e-3
    assert metrics["test.csv"]["mean_distance"] < 0.3e-3


def test_real_sockets_calibrate_the_iiwa_and_keep_their_distance(data):
    files = [data / f"sockets/iiwa{name}" for name in (".urdf", "_train.csv", "_test.csv")]
    metrics = torquefit.calibrate(*files[:2], frame="ball_link", validate=files[2]).metrics
    assert metrics["mean_distance"] < 0.27e-3
    gap = np.subtract(*(metrics["points"][f"left_back_{index}"] for index in (0, 1)))
    assert np.linalg.norm(gap) == pytest.approx(0.05, abs=3e-4)
