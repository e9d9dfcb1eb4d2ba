"""Ordinary logs that resemble a fault or another format."""

import numpy as np
import pytest
from scipy import signal

from torquefit.logs.read import read_recording
from torquefit.robot.setup.root import load_setup

TIME = np.arange(100) / 100


@pytest.mark.parametrize("title", ["LOGGER EXPORT", "RRF leg"])
def test_a_title_is_not_taken_for_a_binary_signature(tmp_path, title):
    table = np.column_stack([TIME, np.sin(TIME), np.cos(TIME)])
    path = tmp_path / "log.csv"
    np.savetxt(path, table, delimiter=",", header=f"{title}\ntime,q_a,tau_a", comments="")
    np.testing.assert_allclose(read_recording(path, None, load_setup(None)).tau, table[:, 2:])


def test_a_torque_file_without_time_is_sorted_with_its_positions(tmp_path):
    positions = np.column_stack([TIME, np.sin(TIME)])[::-1]
    np.savetxt(tmp_path / "pos.csv", positions, delimiter=",", header="time,q_a", comments="")
    np.savetxt(tmp_path / "trq.csv", np.cos(TIME)[::-1], header="tau_a", comments="")
    setup = load_setup({"log": {"torque_file": "trq.csv"}})
    recording = read_recording(tmp_path / "pos.csv", None, setup, joints=("a",))
    np.testing.assert_allclose(recording.tau[:, 0], np.cos(recording.time))


@pytest.mark.parametrize("hold", [1, 2, 5, 12])
@pytest.mark.parametrize(
    ("frequency", "commands"), [(30, False), (60, True), (400, True), (400, False)]
)
def test_a_quick_two_level_test_signal_is_no_second_publisher(hold, frequency, commands):
    time = np.arange(600) / 50
    command = np.repeat(np.random.default_rng(hold).choice([-0.08, 0.08], 600), hold)[:600]
    servo = [frequency**2], [1, 1.2 * frequency, frequency**2]
    q = np.round(signal.lsim(servo, np.roll(command, 1), time, interp=False)[1] / 0.0015) * 0.0015
    log = {"time": time, "q_a": q} | ({"ref_a": command} if commands else {})
    recording = read_recording(log, None, load_setup(None), need=("q",))
    assert not recording.findings
    np.testing.assert_array_equal(recording.q[:, 0], q)
