"""Pose files and setups that must not be misread, and the score's account of outliers."""

import json

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import torquefit
from tests.measured_poses import KR300, TrueRobot, positions, started
from tests.robots import TWO_LINK, two_link
from tests.simulated import simulated_log, true_model
from torquefit.calibration.pose_files import read_poses
from torquefit.errors import InputError
from torquefit.logs.read import read_recording
from torquefit.robot.setup.root import load_setup
from torquefit.robot.urdf import parse_urdf
from torquefit.workflows.sources import calibrated_source

RIGID = {"poses": {"terms": []}}
DEGREES = RIGID | {"log": {"units": {"q": "deg"}}}


def measured(count=20):
    return TrueRobot(TWO_LINK, "tool").measure(count)


def calibrated(robot, poses, setup):
    return torquefit.calibrate(robot, poses, validate=poses, frame="tool", setup=setup)


def test_the_held_out_score_is_also_given_with_the_outliers():
    poses = measured()
    poses["x"][3] += 0.2
    result = torquefit.calibrate(two_link(), poses, frame="tool", setup=RIGID)
    every = result.metrics["with_outliers"]
    assert (result.metrics["poses"], every["poses"]) == (19, 20)
    assert result.metrics["mean_distance"] < 2e-4
    assert every["mean_distance"] == pytest.approx(0.2 / 20, abs=2e-4)
    assert "outliers, 1 of 20" in result.verdict


def test_logs_and_pose_files_each_keep_their_own_layout(tmp_path):
    poses, log = measured(), simulated_log(true_model(), seconds=2)
    degrees = poses | {key: np.degrees(x) for key, x in poses.items() if key.startswith("q_")}
    torquefit.save(calibrated(two_link(), degrees, DEGREES).model, tmp_path / "model.tqf")
    placed = torquefit.load(tmp_path / "model.tqf")
    assert_allclose(torquefit.predict(placed, degrees).to_numpy(), positions(poses), atol=1e-3)
    native = torquefit.predict(placed, poses, setup={"log": {}})
    assert_allclose(native.to_numpy(), positions(poses), atol=1e-3)
    robot, setup, _ = calibrated_source(placed, None, None)
    assert_allclose(read_recording(log, robot, setup).q[:, 0], log["q_shoulder"])

    fitted = torquefit.ModelFile(true_model(), "physical", two_link(), load_setup(DEGREES))
    both = calibrated(fitted, poses, None)
    assert both.metrics["mean_distance"] < 2e-4
    assert both.model.setup.log == fitted.setup.log


@pytest.mark.parametrize(
    ("header", "kilograms"),
    [("payload", 500), ("payload [g]", 0.5), ("payload_g", 0.5), ("Payload (lb)", 226.796185)],
)
def test_the_payload_is_read_in_its_unit(header, kilograms):
    poses = started(TWO_LINK, "tool", measured(3) | {header: np.full(3, 500.0)})[1]
    assert_allclose(poses.payload, kilograms)


def test_a_misspelt_marker_is_named():
    poses = measured() | {"marker": np.full(20, "left")}
    with pytest.raises(torquefit.InputError, match=r"'lefft'\. Did you mean 'left'"):
        calibrated(two_link(), poses, {"poses": {"markers": {"lefft": "tool"}}})


def test_the_convention_of_inverted_poses_is_named():
    poses = TrueRobot(KR300, "flange").measure(15, oriented=True)
    turn = Rotation.from_quat(np.column_stack([poses.pop(f"q{axis}") for axis in "xyzw"])).inv()
    values = np.hstack([-turn.apply(positions(poses)), turn.as_euler("XYZ")])
    poses |= dict(zip(("x", "y", "z", "roll", "pitch", "yaw"), values.T, strict=True))
    with pytest.raises(torquefit.InputError, match='convention = "intrinsic xyz" under'):
        torquefit.calibrate(
            parse_urdf(KR300, "robot"), poses, frame="flange", setup={"poses": {"inverse": True}}
        )


JOINTS = ("shoulder", "elbow")
Q, XYZ = np.random.default_rng(0).normal(size=(2, 9, 3))
Q, TURNS = Q[:, :2], Rotation.random(9, rng=0)
MATRICES = np.block([[TURNS.as_matrix(), XYZ[..., None]], [np.tile(np.eye(4)[3], (9, 1, 1))]])
PLAIN = {
    "q_shoulder": Q[:, 0],
    "q_elbow": Q[:, 1],
    **dict(zip(("x1", "y1", "z1"), XYZ.T, strict=True)),
}


def poses_in(source, **poses):
    return read_poses(source, two_link(), load_setup({"poses": poses}), JOINTS, JOINTS)


def assert_read(poses, oriented=True):
    assert_allclose(np.c_[poses.q, poses.position], np.c_[Q, XYZ])
    assert_allclose(poses.rotation, TURNS.as_matrix() if oriented else np.nan, atol=1e-9)


@pytest.mark.parametrize(
    "matrices",
    [
        MATRICES,
        MATRICES.mT,
        MATRICES[:, :3],
        MATRICES.transpose(1, 2, 0),
        MATRICES.mT.reshape(9, 16).tolist(),
    ],
    ids=["rows", "columns", "3 by 4", "as MATLAB stacks them", "flat"],
)
def test_homogeneous_matrices(tmp_path, matrices):
    if isinstance(matrices, list):
        assert_read(poses_in({"q": Q, "O_T_EE": matrices}))
    else:
        np.savez(tmp_path / "a.npz", joint_positions=Q, tool_poses=matrices)
        assert_read(poses_in(tmp_path / "a.npz"))


def test_matrices_that_are_no_poses_are_named(tmp_path):
    for matrices, message in (
        (2 * MATRICES, "hold no rotation"),
        (MATRICES[:, None, :2], "tool_poses"),
    ):
        np.savez(tmp_path / "a.npz", q=Q, tool_poses=matrices)
        with pytest.raises(InputError, match=message):
            poses_in(tmp_path / "a.npz")


def named(keys, values):
    return dict(zip(keys, values.tolist(), strict=True))


@pytest.mark.parametrize(("name", "dump"), [("a.yaml", yaml.safe_dump), ("a.json", json.dumps)])
@pytest.mark.parametrize(
    ("entry", "poses", "oriented"),
    [
        (lambda k: {"position": XYZ[k].tolist()}, {}, False),
        (lambda k: {"T": MATRICES[k].tolist(), "joints": named(JOINTS, Q[k])}, {}, True),
        (
            lambda k: {"pose": [*XYZ[k].tolist(), *TURNS[k].as_rotvec().tolist()]},
            {"convention": "rotation vector"},
            True,
        ),
        (
            lambda k: {
                "pose": {
                    "position": named("xyz", XYZ[k]),
                    "orientation": named("xyzw", TURNS[k].as_quat()),
                }
            },
            {},
            True,
        ),
    ],
)
def test_lists_in_yaml_and_json(tmp_path, name, dump, entry, poses, oriented):
    entries = [{"id": k, "joints": Q[k, ::-1].tolist(), **entry(k)} for k in range(9)]
    (tmp_path / name).write_text(dump({"joint_names": [*JOINTS[::-1]], "measurements": entries}))
    assert_read(poses_in(tmp_path / name, **poses), oriented)


def test_the_unit_of_a_whole_file_holds_for_its_lengths(tmp_path):
    entries = [{"joints": Q[k].tolist(), "position": (1e3 * XYZ[k]).tolist()} for k in range(9)]
    (tmp_path / "a.yaml").write_text(yaml.safe_dump({"unit": "mm", "measurements": entries}))
    assert_read(poses_in(tmp_path / "a.yaml"), oriented=False)


def test_angles_are_read_or_named(caplog):
    def angles(*names):
        return PLAIN | dict(zip(names, TURNS.as_euler("xyz").T, strict=True))

    assert_read(poses_in(angles("roll1", "pitch1", "yaw1")))
    assert_read(poses_in(angles("phix1", "phiy1", "phiz1"), convention="extrinsic xyz"))
    assert not caplog.text
    assert_read(poses_in(angles("phix1", "phiy1", "phiz1")), oriented=False)
    assert "phix1, phiy1, phiz1 are not read" in caplog.text


def columns(names, values):
    return dict(zip(names.split(), values.T, strict=True))


ANGLES = columns("q_shoulder q_elbow", Q)


def test_a_unit_at_the_end_of_a_name_is_no_marker():
    turns = columns("roll_deg pitch_deg yaw_deg", TURNS.as_euler("xyz", degrees=True))
    assert_read(poses_in(ANGLES | columns("x_cm y_cm z_cm", 100 * XYZ) | turns))
    two = poses_in(ANGLES | columns("x_in y_in z_in x_out y_out z_out", np.c_[XYZ, XYZ + 0.1]))
    assert_allclose(two.position[two.marker == "in"], XYZ)


def test_an_orientation_and_a_nominal_position_are_no_markers():
    others = columns("ori_x ori_y ori_z ori_w", TURNS.as_quat())
    others |= columns("x_nominal y_nominal z_nominal", XYZ + 0.1)
    assert_read(poses_in(ANGLES | columns("pos_x pos_y pos_z", XYZ) | others))


@pytest.mark.parametrize("key", ["position_unit", "length_unit"])
def test_lengths_and_angles_each_have_their_unit(tmp_path, key):
    arrays = {"q": np.degrees(Q).tolist(), "position": (1e3 * XYZ).tolist()}
    (tmp_path / "a.json").write_text(json.dumps({key: "mm", "angle_unit": "deg"} | arrays))
    assert_read(poses_in(tmp_path / "a.json"), oriented=False)


def test_matrices_in_an_archive_take_its_unit(tmp_path):
    matrices = MATRICES.copy()
    matrices[:, :3, 3] *= 1e3
    np.savez(tmp_path / "a.npz", q=Q, T=matrices, unit="mm")
    assert_read(poses_in(tmp_path / "a.npz"))


def test_numbered_poses_keep_their_order_though_their_keys_were_sorted(tmp_path):
    entries = {f"pose_{k + 5}": {"q": Q[k].tolist(), "xyz": XYZ[k].tolist()} for k in range(len(Q))}
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(entries, sort_keys=True))
    assert_read(poses_in(tmp_path / "a.yaml"), oriented=False)
