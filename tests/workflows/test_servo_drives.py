"""The controllers of real drives, faults in their logs, and what a fit says of itself."""

import json
from dataclasses import replace

import mujoco
import numpy as np
import pytest

import torquefit
from tests.servo_arms import columns
from tests.servo_drives import CONTROLLERS, JOINTS, LACKING, Leg

MAIN = ("armature", "damping", "friction", "delay")


def fitted(tmp_path, leg, logs=None, rate=50, **options):
    (robot := tmp_path / "leg.xml").write_text(options.pop("description", leg.description))
    options = {"model": "servo", "setup": leg.gains, "validate": leg.log(1, 4, rate)} | options
    return torquefit.fit(robot, logs or leg.log(0, 12, rate), **options)


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("speed and torque commands", ()),
        ("integrator with a limit", ("ki", "integral_limit")),
        ("torque-speed line", ("saturation_torque", "no_load_speed")),
        ("gravity compensation", ("gravity_compensation",)),
    ],
)
def test_each_usual_controller_is_found(tmp_path, name, keys):
    result = fitted(tmp_path, leg := CONTROLLERS[name])
    assert result.verdict.startswith("Good fit")
    assert result.metrics["mean_position_error"] < 2.5e-4
    servos = result.model.model.servos
    assert servos.mass == pytest.approx(0, abs=0.01)
    for key in (*MAIN, *keys):
        assert getattr(servos, key)[0] == pytest.approx(getattr(leg, key), rel=0.1)
    if leg.columns:
        without = {key: x for key, x in leg.log(1, 2).items() if "ref_tau" not in key}
        with pytest.raises(torquefit.InputError, match="no columns ref_tau_"):
            torquefit.predict(result.model, without)


def test_torques_give_both_models_and_the_size_of_the_gain(tmp_path):
    """The description's masses are a third too high, and positions alone would follow them."""
    leg, out = CONTROLLERS["the same with a logged torque"], tmp_path / "out"
    heavy = leg.description.replace('mass="1"', 'mass="1.33"').replace('mass="0.5"', 'mass="0.67"')
    options = {"model": "physical", "setup": None, "description": heavy, "out": out}
    result = fitted(tmp_path, leg, rate=200, **options)
    assert (result.model.family, set(result.models)) == ("physical", {"physical", "servo"})
    servos = torquefit.load(out / "servo" / "model.tqf").model.servos
    assert servos.kp == pytest.approx(leg.kp, rel=0.03)
    assert servos.kd == pytest.approx(leg.kd, rel=0.05)
    low, high = json.loads((out / "isaac_lab.json").read_text())["delay_seconds"]["range"]
    assert low < leg.delay < high


def test_a_lacking_effect_is_doubted_and_within_the_interval(tmp_path):
    result = fitted(tmp_path, leg := LACKING["a bump at one angle"])
    assert result.verdict.startswith("Doubtful fit")
    assert "follows its position" in result.verdict
    posterior = result.model.posterior
    for name in (f"{joint}.{key}" for joint in JOINTS for key in MAIN):
        error = abs(posterior[name].value - getattr(leg, name.partition(".")[2]))
        assert error < 3 * posterior.errors[posterior.place[name]]
    test = leg.log(2, 10, 50)
    table = torquefit.predict(result.model, test, warmup=1, details=True)
    lower, upper, q = columns(table, "lower"), columns(table, "upper"), columns(test, "q")
    assert 0.85 < np.mean((lower <= q) & (q <= upper)) < 0.99
    assert np.mean(upper - lower) < 6 * np.std(columns(table, "q") - q)


def test_equal_bounds_pin_values_and_an_unlogged_twin_takes_them(tmp_path):
    leg, servo = Leg(), '<position name="jaw" joint="jaw" kp="1000"/></actuator>'
    jaw = '<body name="jaw"><joint name="jaw"/><geom fromto="0 0 0 0 0 -0.02" mass="0.001"/></body>'
    text = leg.description.replace("</body></body>", jaw + "</body></body>")
    setup = {"fit": {"bounds": {"kp": (20, 20), "kd": (0.5, 0.5), "delay": (0.0095, 0.0095)}}}
    options = {"description": text.replace("</actuator>", servo), "only": MAIN[:3]}
    result = fitted(tmp_path, leg, setup=setup, **options)
    servos = result.model.model.servos
    assert (servos.kp.tolist(), servos.delay.tolist()) == ([20, 20], [0.0095, 0.0095])
    assert servos.armature == pytest.approx(leg.armature, rel=0.1)
    assert "jaw is not logged" in result.verdict
    setup["servo"] = {"identical": [["knee", "jaw"]]}
    result = fitted(tmp_path, leg, setup=setup, out=tmp_path / "out", **options)
    assert "jaw is not logged" not in result.verdict
    written = mujoco.MjModel.from_xml_path(str(tmp_path / "out" / "robot.xml"))
    assert written.actuator("jaw").gainprm[0] == 20

    dynamics, (q, rest) = torquefit.dynamics(result.model), np.array([[0.3, 0.2], [0.0, 0.0]])
    friction = dynamics.torque(q, rest + 1, rest) - dynamics.inverse_dynamics(q, rest + 1, rest)
    assert friction == pytest.approx(leg.damping + leg.friction, rel=0.1)
    assert dynamics.torque(q, rest + 1, rest, ref=q + 0.1) == pytest.approx(2 - 0.5, rel=1e-3)


def test_delays_that_differ_between_logs_are_spanned(tmp_path):
    logs = [Leg(delay=delay).log(seed, 5, 50) for seed, delay in ((2, 0.005), (3, 0.025))]
    result = fitted(tmp_path, Leg(delay=0.015), logs)
    assert "uneven-lag" in kinds(result)
    delay = result.model.posterior["hip.delay"].value
    assert delay == pytest.approx(0.015, abs=0.002)
    posterior = result.model.posterior
    assert posterior.errors[posterior.place["hip.delay"]] > 0.008
    assert result.model.model.servos.armature == pytest.approx(0.02, rel=0.1)


def test_a_bound_holds_where_logs_differ(tmp_path):
    logs = [Leg(friction=x).log(seed, 5, 50) for seed, x in enumerate((0.15, 0.2, 0.3))]
    setup = Leg().gains | {"fit": {"bounds": {"friction": (0.1, 0.11)}}}
    friction = fitted(tmp_path, Leg(), logs, setup=setup).model.model.servos.friction
    assert ((friction >= 0.1) & (friction <= 0.11)).all()


@pytest.mark.parametrize("stiffness", [0.0, 1.5])
def test_a_described_spring_does_not_overrule_the_logs(tmp_path, stiffness):
    leg = Leg(extra=lambda time, q, qd: -stiffness * q * [0, 1])
    description = leg.description.replace('name="knee"/>', 'name="knee" stiffness="3"/>', 1)
    result = fitted(tmp_path, leg, description=description, out=tmp_path / "out")
    written = mujoco.MjModel.from_xml_path(str(tmp_path / "out" / "robot.xml"))
    assert written.jnt_stiffness == pytest.approx([0, stiffness], abs=0.1)
    assert result.model.model.servos.armature == pytest.approx(0.02, rel=0.1)


def test_an_error_that_recurs_with_the_motion_is_no_contact(tmp_path):
    """The drive gives way beyond one angle, every time. A single push is still left out."""

    def extra(time, q, qd):
        return np.array([0.0, -1.5 * (q[1] > 0.45)]) + np.array([1.5, 0.0]) * (14 < time < 15.5)

    leg = Leg(extra=extra)
    result = fitted(tmp_path, leg, leg.log(0, 30, 50), only=MAIN)
    (contact,) = (each for each in result.findings if each.kind == "contact")
    assert contact.joints == ("hip",)
    assert contact.evidence in result.verdict


def shifted(log, joint, scale=1.0, offset=0.0):
    return log | {
        f"ref_{joint}": (log[f"ref_{joint}"] + offset) / scale,
        f"q_{joint}": log[f"q_{joint}"] + offset,
    }


@pytest.mark.parametrize(
    ("change", "kind", "keys"),
    [
        ({}, None, None),
        ({"scale": 2.0}, "command-mismatch", {"scale": {"ref": {"hip": 2.0}}}),
        ({"scale": 0.5}, "command-mismatch", {"scale": {"ref": {"hip": 0.5}}}),
        ({"offset": np.pi / 2}, "zero-offset", {"offset": {"hip": -1.5708}}),
        ({"offset": -np.pi / 2}, "zero-offset", {"offset": {"hip": 1.5708}}),
    ],
)
def test_inspect_names_a_command_off_scale_and_a_turned_zero(tmp_path, change, kind, keys):
    (robot := tmp_path / "leg.xml").write_text(Leg().description)
    result = torquefit.inspect(robot, shifted(Leg().log(0, 12, 50), "hip", **change))
    found = [(each.kind, each.setup) for each in result.findings if each.level == "warning"]
    assert found == [(kind, {"log": keys})] * bool(kind)
    (drives,) = (table for table in result.tables if "armature" in table.header)
    assert drives.rows[0] == ("hip", "motor", None, None, 0.01, 0.1, 0.1, 0.0)


def test_a_stop_and_a_turned_zero_are_named_and_spoil_no_value(tmp_path):
    leg = Leg(
        extra=lambda t, q, qd: np.array([0, -(500 * (q[1] - 0.4) + 3 * qd[1]) * (q[1] > 0.4)])
    )
    train, test = (shifted(each.log(0, 20, 50), "hip", offset=-np.pi / 2) for each in (leg, Leg()))
    result = fitted(tmp_path, leg, train, validate=test)
    assert {"at-stop", "zero-offset", "rows-left-out"} <= {*kinds(result)}
    assert result.verdict.startswith("Doubtful fit")
    assert result.model.model.servos.armature == pytest.approx(leg.armature, rel=0.1)
    replayed = columns(torquefit.predict(result.model, test, warmup=1), "q")
    assert np.abs(replayed - columns(test, "q")).mean() < 5e-4


def test_a_commanded_speed_in_degrees_is_refused(tmp_path):
    log = (leg := replace(Leg(), columns=("ref_qd",))).log(0, 3, 50)
    with pytest.raises(torquefit.InputError, match=r"ref_qd_knee is 57\.3 times"):
        fitted(tmp_path, leg, log | {"ref_qd_knee": np.degrees(log["ref_qd_knee"])})


def test_a_described_stop_that_the_logs_pass_through_is_moved(tmp_path):
    narrow = (leg := Leg()).description.replace('range="-3 3"', 'range="-0.45 3"')
    log = leg.log(0, 12, 50)  # Another log may go further, and would meet the written stop.
    result = fitted(tmp_path, leg, log, description=narrow, validate=log, out=tmp_path / "out")
    lowest = columns(log, "q").min(axis=0)
    written = mujoco.MjModel.from_xml_path(str(tmp_path / "out" / "robot.xml"))
    assert written.jnt_range == pytest.approx(np.c_[lowest, [3, 3]]) and lowest.max() < -0.6
    assert result.metrics["exports"]["robot_full.xml"]["mean_position_error"] < 5e-4
    assert result.model.robot.joints["hip"].lower == -0.45  # Motions keep to the stated one.
