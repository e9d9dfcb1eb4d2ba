from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest

from tests import servo_arms as arms
from torquefit.logs.recording import Recording
from torquefit.models.nominal import nominal_model
from torquefit.models.servo import Servos
from torquefit.progress import silent
from torquefit.robot.mjcf import parse_mjcf
from torquefit.robot.setup.root import load_setup
from torquefit.servo.fit import ServoFit
from torquefit.servo.pendulum import payload_of, pendulum_robot
from torquefit.servo.replay import Replay
from torquefit.servo.stated import stated_model

PLAIN = {"kp": 15.0, "kd": 0.3, "armature": 0.02, "damping": 0.5, "friction": 0.1}
VALUES = {key.replace("friction", "frictionloss"): [x, x] for key, x in PLAIN.items()}
TIME = np.arange(150) / 50


def run(commands, time=TIME, **more):
    commands = np.broadcast_to(np.reshape(commands, (len(time), -1)), (len(time), 2))
    channels = {"ref": commands, "q": 0 * commands} | more
    return Recording("log", time, ("j0", "j1"), channels, np.ones(len(time), bool))


@cache
def arm():
    robot = parse_mjcf(arms.arm_xml(VALUES), Path("arm.xml"))
    logged = run(TIME, gain=np.ones((150, 2)), voltage=np.ones((150, 2)))
    return robot, Replay(stated_model(robot, load_setup(None), [logged]))


def moved(log, step=0.005, **values):
    replay, servos = arm()[1], Servos.of(2, **PLAIN | values)
    return replay.predict(replace(replay.model, servos=servos, step=step), [log])[0]


def base(log, **values):
    """The first joint, whose axis is upright."""
    return moved(log, **values)[:, 0]


def test_a_plain_servo_moves_as_mujocos():
    time, commands = arms.wander(np.random.default_rng(0), 2, 4)
    peer = arms.replay(arms.arm_xml(VALUES, step=2e-4), time, commands)
    assert np.abs(peer - commands).mean() > 0.02
    assert moved(run(commands, time), creep=1.0) == pytest.approx(peer, abs=5e-4)


def test_friction_holds_exactly_until_the_torque_exceeds_it():
    q = base(run(0.01 * TIME))
    held = PLAIN["kp"] * 0.01 * TIME < PLAIN["friction"]
    assert not q[held].any()
    assert q[~held][3:].min() > 0
    assert np.flatnonzero(base(run(0.01 * TIME), stiction=0.5))[0] == pytest.approx(51, abs=2)


def test_friction_grows_with_the_load_and_with_the_motors_torque():
    weight = -0.12 * 9.81 * 0.077
    lags = [
        (0.02 * -TIME - moved(run(-0.02 * TIME), **more)[:, 1])[-1]
        for more in ({}, {"load_friction": 0.4}, {"drive_friction": 0.2})
    ]
    assert lags[1] - lags[0] == pytest.approx(0.4 * weight / 15, rel=0.02)
    assert lags[2] - lags[0] == pytest.approx(0.25 * (weight - 0.11) / 15, rel=0.02)


@pytest.mark.parametrize("delay", [0.0037, 0.0263, -0.01])
def test_a_delay_of_any_fraction_of_a_step_shifts_the_motion(delay):
    late, prompt = (base(run(0.5 * TIME), delay=each) for each in (delay, 0.0))
    assert (prompt - late)[75:-2] == pytest.approx(0.5 * delay, abs=2e-5)


def test_the_target_is_ramped_and_the_torque_limited():
    def speeds(**values):
        return np.gradient(base(run(2.0 * (TIME > 0.1)), friction=0.0, **values), TIME)

    assert speeds(target_speed=1.2)[50] == pytest.approx(1.2, rel=0.03)
    assert np.gradient(speeds(target_acceleration=3.0), TIME)[25] == pytest.approx(3.0, rel=0.03)
    assert speeds(torque_limit=0.6).max() == pytest.approx(0.6 / 0.5, rel=0.01)
    assert speeds(stall_torque=0.9, back_emf=0.4).max() == pytest.approx(0.9 / 0.9, rel=0.01)


def test_a_dead_band_leaves_an_error_and_backlash_lets_a_loaded_link_drop():
    assert base(run(0.1 * TIME), dead_band=0.02)[-1] == pytest.approx(
        base(run(0.1 * TIME))[-1] - 0.02
    )
    assert moved(run(0 * TIME), friction=1.0, backlash=0.01)[-1] == pytest.approx([0, 0.01])


def test_gain_voltage_and_torque_off_act_as_logged():
    half, sag = np.full((150, 2), 0.5), 0.12 * 9.81 * 0.077 / 15
    for more, share in (({}, 1), ({"gain": half}, 2), ({"gain": half, "voltage": half}, 4)):
        q = moved(run(0 * TIME, **more), friction=0.0)
        assert q[-1, 1] == pytest.approx(share * sag, rel=1e-3)
    fallen = moved(run(0 * TIME, enabled=0 * half), friction=0.0, damping=0.05)
    assert fallen[-1, 1] == pytest.approx(np.pi / 2, abs=0.05)


def test_a_commanded_speed_and_torque_act_with_the_position():
    ramp, speed = 0.5 * TIME, np.full((150, 2), 0.5)
    plain = base(run(ramp))[-1]
    assert base(run(ramp, ref_qd=speed))[-1] - plain == pytest.approx(0.3 * 0.5 / 15, rel=1e-3)
    assert base(run(ramp, ref_tau=0.4 * speed))[-1] - plain == pytest.approx(0.2 / 15, rel=1e-3)
    kick = run(0 * TIME, ref_tau=speed * (TIME[:, None] >= 1))
    assert np.flatnonzero(base(kick, delay=0.1))[0] == 56


def test_an_integrator_or_a_compensation_carries_the_weight():
    def sag(**values):
        return moved(run(0 * TIME), friction=0.0, **values)[:, 1] * 15

    weight = 0.12 * 9.81 * 0.077
    assert sag(ki=60.0).max() > weight / 2 > 1e3 * abs(sag(ki=60.0)[-1])
    assert sag(ki=60.0, preload=1.0) == pytest.approx(0, abs=1e-9)
    assert sag(ki=60.0, integral_limit=0.03)[-1] == pytest.approx(weight - 0.03, rel=1e-3)
    assert sag(gravity_compensation=0.8)[-1] == pytest.approx(0.2 * weight, rel=1e-3)


def test_the_torque_speed_line_sets_the_top_speed():
    q = base(run(9.0 * (TIME > 0.1)), friction=0.0, saturation_torque=3.0, no_load_speed=2.0)
    assert np.gradient(q, TIME).max() == pytest.approx(3.0 / (3.0 / 2.0 + 0.5), rel=0.01)


def test_a_filter_on_the_speed_acts_like_less_armature_in_slow_motion():
    wave, values = run(0.3 * np.sin(4 * TIME)), {"friction": 0.0, "kd": 1.0}
    plain, filtered, lighter = (
        base(wave, **values, **more)[50:]
        for more in ({}, {"speed_filter": 0.008}, {"armature": 0.012})
    )
    assert np.abs(filtered - lighter).max() < 0.1 * np.abs(filtered - plain).max()


def test_a_test_benchs_pendulum_is_a_mass_on_a_rod():
    facts = {"mass": 0.5, "length": 0.2, "arm_mass": 0.06}
    log = replace(run(TIME), joints=("joint",), facts=facts)
    links = nominal_model(pendulum_robot(log), load_setup(None))
    heavier = replace(log, facts=facts | {"mass": 1.0})
    payload = payload_of(heavier, replace(arm()[1].model, described=links))
    torque = jax.jit(lambda extra: links.with_payload(extra).link_torque(*np.ones((3, 1))))
    assert torque(0 * payload).item() == pytest.approx(0.52 * 0.04 + 0.106 * 9.81 * np.sin(1))
    assert torque(payload).item() == pytest.approx(1.02 * 0.04 + 0.206 * 9.81 * np.sin(1))


def test_the_terms_of_a_servo_are_found_shared_and_no_others():
    truth = {"delay": 0.017, "target_speed": 1.5, "load_friction": 0.3}
    logs = [run(*arms.wander(np.random.default_rng(seed), 2, 12)[::-1]) for seed in range(2)]
    noise = np.random.default_rng(0).normal(0, 3e-4, logs[0].q.shape)
    logs = [
        replace(x, channels={**x.channels, "q": moved(x, 0.001, **truth) + noise}) for x in logs
    ]
    setup = load_setup({"servo": {"kp": 15.0, "kd": 0.3, "identical": [["j*"]]}})
    robot, replay = arm()
    fit = ServoFit.chosen(replay.model, robot, setup, logs, 0, silent).refined(logs, silent)
    assert set(fit.solution.terms) == {"target_speed", "load_friction"}
    for key, value in (PLAIN | truth).items():
        first, second = getattr(fit.model.servos, key)
        assert first == second == pytest.approx(value, rel=0.05)
