"""A whole fit from a LeRobot data set of a simulated arm."""

import json

import numpy as np
import pytest

import torquefit
from tests import servo_arms as arms
from tests.logs.arm_log import write_lerobot


def test_episodes_in_percent_give_the_true_servos(tmp_path):
    rng, counts = np.random.default_rng(1), np.array([2600, 2200])
    true, described = arms.random_servos(rng, 2)
    episodes = []
    for _ in range(3):
        log = arms.log_of(arms.arm_xml(true), *arms.wander(rng, 2, 6))
        percent = (arms.columns(log, x) * 2048 / np.pi * 200 / counts for x in ("q", "ref"))
        episodes.append((log["time"], *(values[:, ::-1] for values in percent)))
    feature = {"names": [["j1.pos", "j0.pos"]]}
    write_lerobot(tmp_path / "set", episodes, feature, fps=50, robot_type="so_follower")
    motors = {f"j{k}": {"range_min": 700, "range_max": 700 + int(x)} for k, x in enumerate(counts)}
    (tmp_path / "set/calibration.json").write_text(json.dumps(motors))
    (tmp_path / "arm.xml").write_text(arms.arm_xml(described))
    gains = {key: dict(zip(motors, true[key].tolist(), strict=True)) for key in ("kp", "kd")}
    torquefit.fit(
        tmp_path / "arm.xml", tmp_path / "set", setup={"servo": gains}, out=tmp_path / "out"
    )

    found = json.loads((tmp_path / "out/metrics.json").read_text())
    assert found["model"] == "servo" and found["mean_position_error"] < 2 * np.pi / 4096
    for term, key in zip(arms.TERMS, ("armature", "damping", "friction"), strict=True):
        fitted = [found["parameters"][f"{joint}.{key}"]["value"] for joint in motors]
        assert fitted == pytest.approx(true[term], rel=0.2)
