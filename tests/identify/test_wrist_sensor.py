"""A tool from a wrist force/torque sensor, whose readings Pinocchio simulates."""

import numpy as np
import pinocchio as pin
import pytest

import torquefit
from tests.measured_poses import TrueRobot
from torquefit.errors import InputError
from torquefit.identify.wrist_sensor import WRENCH
from torquefit.robot.load import load_robot

TOOL = pin.Inertia(4.2, np.array([0.03, 0.11, -0.02]), np.diag([0.035, 0.016, 0.028]))
OFFSETS = np.array([3, -2, 5, 0.1, -0.2, 0.05])
SETUP = {"payload": {"link": "flange"}}


def readings(q, qd, qdd, sign=1):
    model = pin.buildModelFromXML(load_robot("kr300")[0].urdf)
    data, rows = model.createData(), []
    for row in zip(q, qd, qdd, strict=True):
        pin.computeJointTorqueRegressor(model, data, *row)
        regressor = pin.frameBodyRegressor(model, data, model.getFrameId("flange"))
        rows.append(sign * regressor @ TOOL.toDynamicParameters())
    rows += OFFSETS + np.random.default_rng(0).normal(0, [0.1] * 3 + [0.005] * 3, (len(q), 6))
    columns = {f"q_{name}": each for name, each in zip(model.names[1:], q.T, strict=True)}
    return columns | dict(zip(WRENCH, rows.T, strict=True))


def test_a_wrist_move_gives_the_tool_and_the_offsets():
    time, rate = np.arange(1000)[:, None] / 250, np.array([0, 0, 0, 2.5, 1.9, 3.1])
    wave = np.sin(rate * time)
    log = readings(wave, rate * np.cos(rate * time), -(rate**2) * wave, sign=-1)
    result = torquefit.fit("kr300", log | {"time": time[:, 0]}, only="payload", setup=SETUP)
    payload, sensor = result.metrics["payload"], result.metrics["sensor"]
    assert abs(payload["mass"] - 4.2) < 4 * payload["standard_error"] < 0.01
    np.testing.assert_allclose(payload["inertia"], TOOL.inertia[np.triu_indices(3)], atol=5e-4)
    np.testing.assert_allclose([x["value"] for x in sensor["offsets"].values()], OFFSETS, atol=0.02)
    np.testing.assert_allclose(result.model.model.payload, TOOL.toDynamicParameters(), atol=3e-3)
    assert sensor["sign"] == -1


@pytest.mark.parametrize("held", [1, 20])
def test_poses_at_rest_give_the_mass_and_the_centre(held):
    q = np.repeat(np.random.default_rng(1).uniform(-1, 1, (12, 6)), held, axis=0)
    log = readings(q, 0 * q, 0 * q) | ({"time": np.arange(len(q)) / 10} if held > 1 else {})
    result = torquefit.fit("kr300", log, only="payload", setup=SETUP)
    payload = result.metrics["payload"]
    np.testing.assert_allclose([payload["mass"], *payload["centre"]], [4.2, *TOOL.lever], atol=8e-3)
    assert "do not determine payload.ixx" in result.verdict
    with pytest.raises(InputError, match="cannot be told from the sensor's offsets"):
        torquefit.fit("kr300", readings(0 * q, 0 * q, 0 * q), only="payload", setup=SETUP)


def test_a_weighing_may_replace_its_own_result(tmp_path):
    q = np.random.default_rng(1).uniform(-1, 1, (12, 6))
    (tmp_path / "robot.xml").write_text("mine")
    for poses in (q[:10], q):
        log = readings(poses, 0 * poses, 0 * poses)
        result = torquefit.fit("kr300", log, only="payload", setup=SETUP, out=tmp_path)
    assert torquefit.load(tmp_path / "model.tqf").setup.payload == result.model.setup.payload
    assert (tmp_path / "robot.xml").read_text() == "mine"


def test_a_calibration_stays_and_sags_under_the_weighed_tool():
    poses = TrueRobot(load_robot("kr300")[0].urdf, "flange", sag=2e-3).measure(40)
    placed = torquefit.calibrate("kr300", poses, frame="flange", validate=poses).model
    q = np.random.default_rng(1).uniform(-1, 1, (12, 6))
    weighed = torquefit.fit(placed, readings(q, 0 * q, 0 * q), only="payload", setup=SETUP).model
    assert weighed.kinematic_posterior.names == placed.kinematic_posterior.names
    assert weighed.kinematics.physical.payload[0] == pytest.approx(TOOL.mass, abs=0.05)


def test_the_real_sensor_gives_the_published_mass(data):
    result = torquefit.fit(None, data / "wrist_sensor" / "0-calibration_fts-accel.csv")
    assert result.metrics["payload"]["mass"] == pytest.approx(0.932, rel=0.002)
