"""Injected faults are named with their joints, the fixes cure them, and clean logs stay quiet.

benchmarks/diagnosis.py tries every fault on every joint; these are a few of each kind.
"""

import re
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import false_alarms, faults, fit_large, mujoco_arms
from benchmarks.datasets import splits
from tests.robots import TWO_LINK, two_link
from torquefit.diagnosis.run import diagnose
from torquefit.logs.read import read_recording
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.robot.urdf import parse_urdf
from torquefit.workflows.demo import simulated_logs

TIME = np.arange(2500) * 0.01


def simulated(pace=1.0):
    """The two-link arm's textbook equations, with friction and noise."""
    rates = pace * np.array([[0.5, 0.8], [1.7, 2.3]])
    phase = TIME[:, None, None] * rates
    q, qd, qdd = (0.6 * (rates**k * np.sin(phase + k * np.pi / 2)).sum(1) for k in range(3))
    coupling, twist = 0.2 * np.cos(q[:, 1]), 0.2 * np.sin(q[:, 1])
    elbow = 0.11 * qdd.sum(1) - 0.4 * 9.81 * np.cos(q.sum(1))
    shoulder = (
        0.84 * qdd[:, 0] + coupling * (2 * qdd[:, 0] + qdd[:, 1]) - 2 * 9.81 * np.cos(q[:, 0])
    )
    shoulder += elbow - twist * qd[:, 1] * (2 * qd[:, 0] + qd[:, 1])
    elbow += coupling * qdd[:, 0] + twist * qd[:, 0] ** 2
    noise = np.random.default_rng(0).normal(0, 0.05, q.shape)
    tau = np.c_[shoulder, elbow] + [2, 1] * np.sign(qd) + 0.5 * qd + noise
    return {"time": TIME, "q": q, "tau": tau}


def cases(robot, setup, log, scales, delay, payload=0.0):
    every = [f for j, scale in enumerate(scales) for f in faults.joint_faults(log, j, scale, delay)]
    every += faults.swaps(len(scales)) + faults.log_faults(
        robot, setup, log, scales, delay, payload
    )
    return {(fault.name, *fault.joints[:2]): fault for fault in every}


@pytest.fixture(scope="module")
def arm():
    log = read_recording(simulated(), two_link(), Setup())
    return two_link(), log, cases(two_link(), Setup(), log, np.array([12.0, 9.0]), 0.08)


def test_a_clean_simulation_raises_nothing(arm):
    other = read_recording(simulated(1.3), arm[0], Setup())
    assert diagnose(arm[0], Setup(), [arm[1]], [other]) == []


@pytest.mark.parametrize(
    "case",
    [
        ("swapped", 0, 1), ("sign of position", 1), ("sign of torque", 0), ("sign of both", 1),
        ("zero off by 0.3 rad", 0), ("all torques late", 0, 1), ("gravity removed",),
        ("position frozen for 1 s", 0), ("torque frozen for 1 s", 1),
    ],
    ids=str,
)  # fmt: skip
def test_the_fix_in_a_finding_cures_its_fault(arm, case):
    robot, log, injected = arm
    (finding,) = faults.findings(robot, Setup(), log, injected[case])
    assert faults.is_named(injected[case], [finding], log.joints)
    lines = re.findall(r"\w+ = (?:\[\{.*?\}\]|\{.*?\}|\[.*?\]|[-\d.]+)", finding.fix)
    keys = tomllib.loads("\n".join(lines))
    cure = load_setup(keys if "gravity" in keys else {"log": keys})
    assert [
        f for f in faults.findings(robot, cure, log, injected[case]) if f.level == "warning"
    ] == []


def test_two_faults_at_once_and_only_in_the_log_that_has_them(arm):
    robot, log, _ = arm
    broken = simulated(1.3)
    broken["q"][:, 0] += 0.4
    broken["tau"][:, 1] *= -1
    broken = replace(read_recording(broken, robot, Setup()), source="broken")
    found = diagnose(robot, Setup(), [log, broken])
    assert {(f.kind, *f.joints, f.source) for f in found} == {
        ("zero-offset", "shoulder", "broken"),
        ("sign-flipped", "elbow", "broken"),
    }


def test_a_validation_log_that_repeats_a_motion_at_another_rate(arm):
    again = read_recording({name: x[703::3] for name, x in simulated().items()}, None, Setup())
    log = read_recording(simulated(), None, Setup())
    assert [finding.kind for finding in diagnose(None, Setup(), [log], [again])] == [
        "repeated-motion"
    ]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ('ixx="0.004"', 'ixx="0.07"', "impossible-inertia"),
        (r'ixx="0.004".*?/>', 'ixx="1" iyy="1" izz="1"/>', "placeholder-inertia"),
        (r'(?s)(<link name="lower">).*?</inertial>', r"\1", "placeholder-inertia"),
    ],
)
def test_flaws_of_a_description(old, new, kind):
    robot = parse_urdf(re.sub(old, new, TWO_LINK), "arm.urdf")
    assert [(f.kind, f.joints) for f in diagnose(robot, Setup(), [])] == [(kind, ("elbow",))]


def test_an_undeclared_world_link():
    urdf = TWO_LINK.replace('<link name="base"/>', "").replace('"base"', '"world"')
    assert [f.kind for f in diagnose(parse_urdf(urdf, "a"), Setup(), [])] == ["undeclared-link"]


@settings(max_examples=20)
@given(
    rows=st.sampled_from([1, 2, 19, 21, 60, 101, 400]),
    step=st.sampled_from([1e-4, 0.01, 0.9]),
    sizes=st.lists(st.sampled_from([0.0, 1e-9, 1.0, 1e6]), min_size=4, max_size=4),
    holes=st.sampled_from([0.0, 0.05, 0.9]),
    usable=st.booleans(),
)
def test_any_readable_log_can_be_diagnosed(rows, step, sizes, holes, usable):
    rng = np.random.default_rng(rows)
    values = rng.normal(size=(rows, 4)).cumsum(0) * sizes
    values[1:][rng.random((rows - 1, 4)) < holes] = np.nan
    data = {"time": np.arange(rows) * step, "q": values[:, :2], "tau": values[:, 2:]}
    log = read_recording(data, two_link(), load_setup({"log": {"repair": False}}))
    log.usable[:] = usable
    for finding in diagnose(two_link(), Setup(), [log], [log]):
        assert finding.evidence and finding.fix and set(finding.joints) <= set(log.joints)


@pytest.mark.parametrize("name", ["ur10e", "kr300", "kr300-fast", "lwr4"])
def test_real_logs_raise_no_false_alarm(data, name):
    robot, setup, train, test = splits(data)[name].read()
    assert [f for f in diagnose(robot, setup, train[:3], test) if f.level == "warning"] == []


@pytest.mark.parametrize("seed", [2, 4, 40, 53, 62, 65, 73, 102, 127, 1187, 3080, 3315, 3492])
def test_coarse_sensors_hard_stops_and_extreme_rates_raise_no_false_alarm(seed):
    assert false_alarms.alarms(seed)[1] == []


@pytest.mark.parametrize(
    ("seed", "seconds", "motion"),
    [(32, 30, 0), (88, 8, 1)],
    ids=["a spinning link's centre is no wrong zero", "sticking is no slight mix of angles"],
)
def test_a_sound_log_from_mujoco_raises_no_false_alarm(seed, seconds, motion):
    simulated = mujoco_arms.random_arm(seed)
    robot = parse_urdf(simulated.urdf, "arm.urdf")
    log = read_recording(mujoco_arms.record(simulated, seconds, [seed, motion]), robot, Setup())
    assert diagnose(robot, Setup(), [log]) == []


def test_a_fault_is_found_among_many_joints_although_they_are_screened_on_few_rows(tmp_path):
    fit_large.write_case(tmp_path, 2, 6)
    robot = load_robot(tmp_path / "robot.urdf")[0]
    log = read_recording(tmp_path / "log.csv", robot, Setup())
    tau = log.tau * np.where(np.array(log.joints) == "j7", -1, 1)
    found = diagnose(robot, Setup(), [replace(log, channels={**log.channels, "tau": tau})])
    assert [(finding.kind, *finding.joints) for finding in found] == [("sign-flipped", "j7")]


def test_a_joint_whose_position_is_not_logged_is_not_said_to_rest(arm):
    q = np.c_[np.degrees(arm[1].q[:, 0]), np.full(len(TIME), np.nan)]
    found = diagnose(arm[0], Setup(), [replace(arm[1], channels={"q": q, "tau": arm[1].tau})])
    assert [(finding.kind, *finding.joints) for finding in found] == [("degrees", "shoulder")]


def test_weight_that_the_stated_gravity_lacks_is_named(arm):
    found = diagnose(arm[0], Setup(gravity=(0, 0, 0)), [arm[1]])
    assert [finding.setup for finding in found] == [{"gravity": [0, 0, -9.81]}]


def test_milliseconds_that_pass_for_seconds_are_named():
    log = read_recording({**simulated(), "time": 50 * TIME}, None, Setup())
    assert [finding.kind for finding in diagnose(None, Setup(), [log])] == ["slow-sampling"]


def test_presliding_is_not_taken_for_a_delay():
    robot, setup = load_robot("kr300")
    logs = simulated_logs(0)
    assert diagnose(robot, setup, [read_recording(log, robot, setup) for log in logs]) == []


def test_an_unstated_counterbalance_is_not_taken_for_a_fault_of_the_log(data):
    log = read_recording(data / "kr300/benchmark/train_01.csv", *load_robot("kr300"))
    found = diagnose(*load_robot(data / "kr300/kr300.urdf"), [log])
    assert [(f.kind, f.joints) for f in found] == [("unstated-spring", ("a2",))]


@pytest.mark.parametrize(
    ("name", "delay", "payload", "picks"),
    [
        ("ur10e", 0.05, 0, [
            ("swapped", 0, 2), ("all current or motor torque", 0, 1), ("base tilted by 10°",),
            ("saturated", 1), ("velocity disagrees", 3), ("jitter",),
        ]),
        ("kr300", 0.2, 150, [
            ("sign of both", 3), ("zero off by 0.3 rad", 4), ("degrees", 1),
            ("current or motor torque", 5), ("hardly moves", 5), ("one zero torque", 2),
            ("torque frozen for 1 s", 1),
        ]),
    ],
)  # fmt: skip
def test_faults_in_real_logs(data, name, delay, payload, picks):
    split = splits(data)[name]
    robot, setup = load_robot(split.robot, split.setup)
    log = read_recording(split.train[0], robot, setup)
    scales = np.array([setup.joint(j).drive_gain or setup.joint(j).gear for j in log.joints])
    setup = setup.model_copy(update={"log": Setup().log})
    injected = cases(robot, setup, log, scales, delay, payload)
    for pick in picks:
        found = faults.findings(robot, setup, log, injected[pick])
        assert faults.is_named(injected[pick], found, log.joints), pick
