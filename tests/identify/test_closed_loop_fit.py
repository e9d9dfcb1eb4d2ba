import json
from dataclasses import replace

import numpy as np
import pytest

from tests.compatibility.metrics import assert_keys_kept
from tests.robots import TWO_LINK, two_link
from tests.warming import JOINTS, SETUP, friction_error, record, warming_arm
from torquefit.errors import InputError
from torquefit.identify.closed_loop.fit import fit_closed_loop
from torquefit.identify.closed_loop.scores import indicators
from torquefit.identify.prepare import prepare
from torquefit.logs.read import read_recording
from torquefit.mechanics.friction import Friction
from torquefit.motion.fourier import FourierMotion, RestBasis, sampled
from torquefit.robot.setup.root import load_setup
from torquefit.storage.model_file import load
from torquefit.workflows.fit import fit
from torquefit.workflows.simulate import simulate
from torquefit.workflows.sources import load_source

UNKNOWN_FRICTION = {"joints": {joint: {"rotor_inertia": 0.3} for joint in JOINTS}}


@pytest.fixture(scope="module")
def cold():
    arm = warming_arm(drift=0.0)
    return record(arm, 10), arm.stored.about["closed_loop"]["controller"]


def only(recording, *names):
    channels = {"q": recording.q * np.nan} | {name: recording.channels[name] for name in names}
    return replace(recording, channels=channels)


def fitted(recording, setup, **options):
    return fit_closed_loop(prepare(two_link(), load_setup(setup), [recording]), **options)


@pytest.mark.parametrize("signal", ["q", "qd", "tau"])
def test_any_one_signal_recovers_the_friction(cold, signal):
    log, gains = cold
    control = {
        key: {joint: gains[f"{joint}.{key}"] for joint in JOINTS}
        for key in ("position_gain", "velocity_gain")
    }
    # Unless the delay is known, a speed alone cannot tell it from damping.
    control |= {"integral_time": 0.1, "delay": 0.0}
    choice = {"only": ["offset", "viscous", "coulomb", "degressive"]}
    # An integrator hides a constant torque from the position and the speed.
    choice["bounds"] = {"shoulder.offset": (0.5, 0.5), "elbow.offset": (-0.2, -0.2)}
    setup = {**UNKNOWN_FRICTION, "control": control, "fit": choice}
    result = fitted(only(log, "ref", signal), setup)
    assert friction_error(result.model, 1.0) < (0.1 if signal == "qd" else 0.03)
    np.testing.assert_array_equal(result.model.inertia, warming_arm().stored.model.inertia)


def test_a_bound_holds_for_a_value_that_the_logs_leave_open(cold):
    setup = {**SETUP, "fit": {"only": ["viscous", "rotor"], "bounds": {"viscous": (20.0, 30.0)}}}
    viscous = fitted(only(cold[0], "ref", "q"), setup).model.friction.viscous
    assert ((viscous >= 20) & (viscous <= 30)).all()


def test_a_signal_of_weight_zero_is_not_read_and_bounds_hold(cold):
    log = cold[0]
    setup = {**SETUP, "fit": {"only": ["viscous"], "bounds": {"shoulder.viscous": (0.0, 2.0)}}}
    spoiled = replace(log, channels={**log.channels, "q": log.q[::-1], "qd": log.q})
    first, second = (
        fitted(each, setup, position_weight=0, speed_weight=0) for each in (log, spoiled)
    )
    np.testing.assert_array_equal(first.model.friction.viscous, second.model.friction.viscous)
    assert first.model.friction.viscous[0] == pytest.approx(2.0)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (("ref",), {}, "needs a measured position, speed or torque"),
        (("ref", "tau"), {"speed_weight": 1.0}, "must be 0, as the logs have none"),
        (("ref", "tau"), {"feedforward": "elastic"}, "Choose from: none, gravity, rigid"),
        (("ref", "tau"), {"tie": -1.0}, "at least 0"),
    ],
)
def test_bad_requests_are_explained(cold, names, options, message):
    with pytest.raises(InputError, match=message):
        fitted(only(cold[0], *names), SETUP, **options)


def test_the_indicators_separate_noise_from_model_error(cold):
    log = cold[0]
    slow, fast = (np.sin(2 * np.pi * hertz * log.time)[:, None] * np.ones(2) for hertz in (1, 90))
    log = replace(log, channels={"q": log.q, "tau": 1200 * slow + 400 * fast})
    measured = np.stack([log.q, log.q * np.nan, log.tau])
    simulated = np.stack([log.q + 0.01, log.q, 900 * slow])
    setup = load_setup({"joints": {joint: {"gear": 100} for joint in JOINTS}})
    found = indicators("", [log], setup, measured, simulated)[1]
    expected = {"position_rmse": 0.01, "relative_error": 500 / 160**0.5}
    expected |= {"motor_torque_rmse": 5 / 2**0.5, "motor_torque_noise": 4 / 2**0.5}
    expected |= {"motor_torque_filtered_rmse": 3 / 2**0.5, "relative_filtered_error": 25}
    assert {key: row["elbow"] for key, row in found.items()} == pytest.approx(expected, rel=0.01)


GAINS = {"position_gain": 8.0, "velocity_gain": {"shoulder": 70.0, "elbow": 25.0}}


def wander(seed):
    basis = RestBasis(8.0, 5)
    coefficients = 0.35 * np.random.default_rng(seed).normal(size=(basis.size, 2))
    return sampled([FourierMotion(JOINTS, basis, np.array([1.5, 0.0]), coefficients)], 250.0)


def recorded(log):
    return read_recording(log, two_link(), load_setup(None), need=("ref",))


def test_positions_under_known_gains_give_the_payload_the_rotors_and_the_friction():
    truth = {**SETUP, "control": GAINS, "payload": {"mass": 0.5}}
    log = simulate(two_link(), wander(0), feedforward="none", setup=truth).log
    result = fitted(only(recorded(log), "ref", "q"), {"control": GAINS})
    assert result.model.payload[0] == pytest.approx(0.5, rel=0.1)
    assert result.model.rotor == pytest.approx(0.3, rel=0.2)
    assert friction_error(result.model, 1.0) < 0.05
    assert result.setup.control.velocity_gain == GAINS["velocity_gain"]
    share = result.details["closed_loop"]["parameters"]["elbow.speed_feedforward"]
    assert share["value"] == pytest.approx(1, abs=0.05)
    assert 0 < share["standard_error"] < 0.1


def test_a_ripple_is_told_from_the_drives_own_feedforward():
    stored, ripple = load_source(two_link(), {**SETUP, "control": GAINS}), np.eye(2, 4, 1)
    plant = replace(stored.model, ripple=ripple)
    friction = Friction.of(2, coulomb=1.2, sharpness=30.0, offset=0.4)
    half = {"inertia": plant.inertia / 2, "ripple": ripple / 2, "rotor": np.zeros(2)}
    plant, drive = (
        replace(stored, model=m) for m in (plant, replace(plant, friction=friction, **half))
    )
    log = recorded(simulate(plant, wander(0), feedforward=drive).log)
    truth = {"load_feedforward": 0.5, "friction_feedforward": 1.2, "feedforward_offset": 0.4}
    truth["feedforward_sharpness"] = 30.0
    result = fitted(log, {**SETUP, "control": GAINS, "fit": {"only": ["ripple", *truth]}})
    assert result.model.ripple == pytest.approx(ripple, abs=0.03)
    found = result.details["closed_loop"]["controller"]
    for joint in JOINTS:
        assert {key: found[f"{joint}.{key}"] for key in truth} == pytest.approx(truth, rel=0.1)


def test_fit_finds_the_gains_of_the_simulator_and_a_warm_start_follows(tmp_path):
    """The logs come from `simulate`, whose loops run at 0.8 and 0.2 ms; the fit is not told."""
    (urdf := tmp_path / "arm.urdf").write_text(TWO_LINK)
    control = GAINS | {"integral_time": 0.25}

    def log(seed, share=1.0):
        joints = {
            name: {
                **joint,
                "friction": {k: v * share ** (k != "offset") for k, v in joint["friction"].items()},
            }
            for name, joint in SETUP["joints"].items()
        }
        setup = {"joints": joints, "control": control, "simulation": {"torque_noise": 0.1}}
        return simulate(urdf, wander(seed), feedforward="none", setup=setup).log

    first = tmp_path / "first"
    result = fit(
        urdf, log(0), validate=log(1), setup=UNKNOWN_FRICTION, model="closed-loop", out=first
    )
    assert "interval covers only" not in result.verdict
    stored = load(first / "model.tqf")
    assert friction_error(stored.model, 1.0) < 0.05
    found = stored.setup.control
    assert found.velocity_gain == pytest.approx(control["velocity_gain"], rel=0.15)
    for joint in JOINTS:  # K_V (s + K_P)(s + 1 / T) / s is symmetric in K_P and 1 / T.
        pair = sorted([found.position_gain[joint], 1 / found.integral_time[joint]])
        assert pair == pytest.approx([4.0, 8.0], rel=0.15)
    assert_keys_kept("closed-loop", first / "metrics.json")
    scores = json.loads((first / "metrics.json").read_text())["closed_loop_validation"]
    assert max(scores["motor_torque_rmse"].values()) < 0.15

    warm = fit(urdf, log(2, 0.8), validate=log(1, 0.8), model="closed-loop", start=stored)
    assert friction_error(warm.model.model, 0.8) < 0.05


def test_without_a_torque_the_errors_allow_for_a_drive_that_sees_its_speed_late(tmp_path):
    (urdf := tmp_path / "arm.urdf").write_text(
        """<robot name="pendulum"><link name="base"/><link name="rod"><inertial>
        <origin xyz="0.2 0 0"/><mass value="3"/>
        <inertia ixx="0.002" iyy="0.03" izz="0.03" ixy="0" ixz="0" iyz="0"/></inertial></link>
        <joint name="hinge" type="continuous"><parent link="base"/><child link="rod"/>
        <axis xyz="0 1 0"/></joint></robot>"""
    )
    time, rates = np.arange(40_000) * 2e-4, np.array([0.9, 1.7, 3.1, 4.6])
    ref = 0.2 * (1 - np.cos(np.outer(time, rates))).sum(axis=1)
    q, speed, seen, positions = 0.0, 0.0, 0.0, []
    for wanted, pace in zip(ref, np.gradient(ref, time), strict=True):
        positions.append(q)
        seen += (speed - seen) * 2e-4 / 0.005
        torque = 25 * (15 * (wanted - q) + pace - seen) + 5.886 * np.cos(q)
        speed += 2e-4 * (torque - 2 * speed - np.tanh(100 * speed)) / (0.3 + 0.15)
        q += 2e-4 * speed
    log = {"time": time[::50], "ref_hinge": ref[::50], "q_hinge": np.array(positions[::50])}
    setup = {"control": {"position_gain": 15, "velocity_gain": 25}}
    found = fit(urdf, log, model="closed-loop", setup=setup).metrics["closed_loop"]["parameters"]
    for key, truth in (("rotor", 0.3), ("viscous", 2.0)):
        value, error = (found[f"hinge.{key}"][each] for each in ("value", "standard_error"))
        assert abs(value - truth) < 2 * error if error else value == 0
