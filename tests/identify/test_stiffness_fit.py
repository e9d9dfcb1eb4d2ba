import numpy as np
import pytest

from tests.arms_in_motion import GEARBOX, JOINTS, arm, arm_setup, swing
from tests.robots import two_link
from torquefit.identify.physical.deflection import Deflections, fit_gearbox
from torquefit.identify.physical.stiffness import fit_elasticity
from torquefit.identify.prepare import prepare
from torquefit.identify.problem import Fitted
from torquefit.logs.read import read_recording
from torquefit.robot.setup.drive import ElasticSetup
from torquefit.workflows.fit import fit
from torquefit.workflows.simulate import simulate
from torquefit.workflows.sources import load_source

TIME = np.linspace(0, 20, 2000)


def rows(load, share=0.0, noise=2e-6):
    q, qd = np.sin(0.7 * TIME), 0.7 * np.cos(0.7 * TIME)
    friction = 100 * np.tanh(20 * qd)
    torque = load + share * friction
    errors = 1e-3 + 0.003 * qd + 1e-4 * q**2 + noise * np.random.default_rng(0).normal(size=2000)
    return Deflections(torque / 5e6 + 2e-4 * np.tanh(0.02 * torque) + errors, load, friction, q, qd)


@pytest.mark.parametrize("share", [0.0, 1.0])
def test_the_curve_is_found_behind_skewed_and_eccentric_encoders(share):
    found = fit_gearbox(rows(1000 * np.sin(2.3 * TIME), share), None)
    assert (found.stiffness, found.play) == pytest.approx((5e6, 2e-4), rel=0.03)
    assert (found.skew, found.offset) == pytest.approx((0.003, 1.05e-3), rel=0.01)
    assert found.drive.link_friction == share


def test_a_load_that_never_reverses_leaves_the_backlash_as_stated():
    stated = ElasticSetup(stiffness=9e6, backlash=5e-5, inverse_sharpness=0.04)
    found = fit_gearbox(rows(2000 + 500 * np.sin(2.3 * TIME)), stated)
    assert found.stiffness_known
    assert not found.play_known
    assert (found.drive.stiffness, found.drive.backlash) == pytest.approx((5e6, 5e-5), rel=0.01)


def test_a_nearly_constant_load_determines_nothing():
    found = fit_gearbox(rows(2000 + 2 * np.sin(2.3 * TIME), noise=5e-5), None)
    assert not found.stiffness_known
    assert found.drive is None


def test_fit_recovers_a_simulated_plant_from_its_own_logs():
    noise = {"torque_noise": 0.05, "link_noise": 1e-7, "motor_noise": 1e-7}
    gearbox = GEARBOX | {"encoder_offset": 0.002, "damping": 2.0}
    plant = arm(elastic=gearbox, only=["shoulder"], simulation=noise)
    motions = (swing(2.0), swing(3.0, size=-1.0), swing(1.6, size=0.5))
    logs = [simulate(plant, motion, feedforward="rigid").log for motion in motions]
    result = fit(two_link(), logs, setup=arm_setup(elastic=None, friction={}))
    gears = result.model.model.elasticity
    assert gears.curves == ("inverse", "rigid")
    found = (gears.stiffness[0], gears.play[0], gears.encoder_offset[0])
    assert found == pytest.approx((2e4, 4e-4, 0.002), rel=0.1)
    assert any(f"determine the stiffness of {JOINTS[1]}" in x for x in result.model.about["notes"])

    runs = simulate(plant, swing(2.5, size=0.9), model=result.model).metrics["controllers"]
    none, rigid, flat = (run["tool_error_mm"]["rms"] for run in runs.values())
    assert 5 * flat < rigid < none


def test_the_real_kr300_is_as_stiff_as_the_thesis_says(data):
    stored = load_source("kr300", {"payload": {"mass": 150.0}, "fit": {"cutoff": 4.0}})
    robot, setup = stored.robot, stored.setup
    logs = [read_recording(data / f"kr300/fast/{name}.csv", robot, setup) for name in "AB"]
    found = fit_elasticity(prepare(robot, setup, logs), Fitted(stored.model, ())).details[
        "elasticity"
    ]
    assert list(found) == ["a1", "a2", "a3"]
    assert found["a3"]["stiffness"] == pytest.approx(5.5691e6, rel=0.3)
    assert not found["a3"]["play_known"]
    assert [joint["skew"] for joint in found.values()] == pytest.approx([0.003] * 3, rel=0.1)
