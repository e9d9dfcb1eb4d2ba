"""Files as people brought them."""

import json
from functools import partial

import numpy as np
import pytest

from benchmarks.datasets import ur10e_setup
from tests.logs import arm_log
from tests.logs.arm_log import cure_in, saved
from torquefit import inspect
from torquefit.errors import InputError
from torquefit.logs.read import read_recording, read_signals
from torquefit.robot.load import load_optional_robot

UR_GAINS = {"joints": ur10e_setup()["joints"]}
SARCOS = {
    "rate": 50,
    "columns": {"q": "1-7", "qd": "8-14", "qdd": "15-21", "tau": "sarcos_inv_test:22-28"},
}
NESTED = {
    "time": "rec.time_cont",
    "columns": {"motor_q": "rec.act_pos_mot_deg", "motor_tau": "rec.act_torque_abs_nm"},
}
read_servos = partial(arm_log.read, robot=None, need=("q", "ref"))


def read(data, robot, name, setup=None):
    robot, setup = load_optional_robot(robot if robot in ("none", "kr300") else data / robot, setup)
    return read_recording(data / name, robot, setup)


@pytest.mark.parametrize(
    ("robot", "name", "cure", "setup", "shape"),
    [
        ("formats/ur10.urdf", "formats/ur10_ros2.db3", None, None, (3441, 6)),
        ("formats/panda.urdf", "formats/panda_still_ros1.bag", None, None, (988, 8)),
        ("lwr4/kuka_lwr4.urdf", "lwr4/measurements_1.npz", None, None, (5027, 7)),
        ("ur10e/ur10e.urdf", "ur10e/train.csv", "log.columns", ur10e_setup(), (3691, 6)),
        ("ur10e/ur10e.urdf", "formats/ur_rtde_still.csv", "drive_gain", UR_GAINS, (256, 6)),
        ("none", "formats/lbr_no_time.csv", "rate = ", {"log": {"rate": 100}}, (1647, 7)),
        ("none", "formats/sarcos.mat", "log.columns", {"log": SARCOS}, (4449, 7)),
        (
            "formats/racer7.urdf", "formats/racer_unnamed_ros1.bag", "topics = ",
            {"log": {"topics": ["/joint_state"]}}, (1423, 6),
        ),
    ],
)  # fmt: skip
def test_each_loads_or_names_its_cure(data, robot, name, cure, setup, shape):
    if cure:
        with pytest.raises(InputError, match=cure):
            read(data, robot, name)
    recording = read(data, robot, name, setup)
    assert recording.q.shape == recording.tau.shape == shape
    # SARCOS's coarse and noisy torques meet zero dozens of times, and none is a lost packet.
    assert not np.isnan(recording.tau).any()


def test_the_nested_mat_file_is_the_csv_made_from_it(data):
    mat = read(data, "kr300", "formats/kr300_nested_struct.mat", {"log": NESTED})
    csv = read(data, "kr300", "kr300/fast/A.csv")
    np.testing.assert_allclose(mat.q, csv.channels["motor_q"], atol=1e-8)
    np.testing.assert_allclose(mat.tau, csv.tau, rtol=1e-7, atol=1e-7)


def test_the_tanks_state_their_own_step(data):
    csv, mat = (
        read_signals(data / f"tanks/dataBenchmark.{end}", ["uEst"]) for end in ("csv", "mat")
    )
    np.testing.assert_array_equal(csv.time, 4 * np.arange(1024))
    np.testing.assert_array_equal(mat.time, csv.time)
    np.testing.assert_allclose(csv.values, mat.values, rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["OCP_T1_0.56s", "aOCP_T1_0.44s", "aOCP_T2_0.46s", "csZVIS_T1_0.56s"]
)
def test_the_panda_with_a_beam_reads_as_published(data, name):
    log = {"time": "duration", "time_unit": "ms", "columns": {"tau": "tau_J", "ref": "q_d"}}
    path = f"panda_beam/{name}.csv.gz"
    recording = read(data, "panda_beam/setup_descr_beam.urdf", path, {"log": log})
    published = np.loadtxt(data / path, delimiter=",", skiprows=1)
    np.testing.assert_allclose(recording.time[1:], published[1:, 0] / 1000, rtol=0, atol=1e-9)
    for channel, first in (("q", 2), ("ref", 9), ("qd", 16), ("tau", 30)):
        np.testing.assert_array_equal(recording.channels[channel][1:], published[1:, first:][:, :7])
    assert read(data, "none", path, {"log": log}).joints == tuple("1234567")
    # One move of half a second fits any fault, and shows none.
    found = inspect(data / "panda_beam/setup_descr_beam.urdf", data / path, setup={"log": log})
    assert {each.kind for each in found.findings} <= {"hardly-moves", "joint-order"}


def test_the_steps_of_a_real_data_set_confirm_its_calibration(data, tmp_path):
    with pytest.raises(InputError, match="percentages") as refusal:
        read_servos(data / "formats/lerobot")
    ranges = cure_in(refusal)["range"]
    counts = {joint: round(np.ptp(span) * 2048 / np.pi) for joint, span in ranges.items()}
    motors = {joint: {"range_min": 99, "range_max": 99 + each} for joint, each in counts.items()}
    file = saved(tmp_path, json.dumps(motors), "follower.json")
    logs = ({"range": ranges}, {"calibration": str(file)})
    np.testing.assert_allclose(
        *(read_servos(data / "formats/lerobot", x).q for x in logs), atol=1e-4
    )
