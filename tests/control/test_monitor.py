import numpy as np
import pytest

from tests.arms_in_motion import JOINTS, arm
from torquefit.codegen import native
from torquefit.control.controller import Reading
from torquefit.control.feedforward import Setpoint
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.monitor import CHECKS, FaultLog, Monitor
from torquefit.robot.limits import joint_limits

ROWS = 6000
RAMP = np.maximum(np.arange(ROWS) - 1000, 0) / 5000
STEP = (np.arange(ROWS) >= 3000) * 1.0
POSITIONS = ("link_q", "motor_q", "position")


@pytest.fixture(scope="module")
def faults():
    stored = arm(
        elastic=None,
        gravity=[0, 0, 0],
        monitor={"models": 4.0},
        joints={"elbow": {"torque_rate": 1000.0}},
    )
    limits = joint_limits(stored.robot, stored.setup, JOINTS)
    monitor = Monitor.of(
        stored.setup, JOINTS, limits, np.zeros(2), FlexibleJointModel(stored.model)
    )
    run = native.scan_rows(lambda _, state, row: monitor.step(state, *row))

    def find(**signals):
        def elbow(name):
            return np.stack([np.zeros(ROWS), signals.get(name, np.zeros(ROWS))], axis=1)

        setpoint = Setpoint(*map(elbow, Setpoint._fields))._replace(weight=np.ones(ROWS))
        rows = (setpoint, Reading(*map(elbow, Reading._fields)), elbow("wanted"))
        log = FaultLog(JOINTS, 0.0008)
        for part in np.split(np.arange(ROWS), 3):
            log.add(part, run(None, monitor.start(), rows)[1][part])
        return [(fault.check, fault.joint, fault.time) for fault in log.faults()]

    return find


CASES = {
    "not_finite": ({"motor_q": np.where(np.arange(ROWS) == 77, np.nan, 0)}, 77),
    "position": (dict.fromkeys(POSITIONS, -4.999 * RAMP), 3501),
    "speed": ({"motor_qd": 5.999 * RAMP}, 3501),
    "torque": ({"wanted": -159.99 * RAMP}, 3501),
    "torque_rate": ({"wanted": 0.9 * STEP}, 3000),
    "encoders": ({"motor_q": 0.03999 * RAMP}, 3501),
    "models": ({"tau": 7.999 * RAMP}, 3501),
    "encoder_jump": ({"link_q": 0.01 * STEP}, 3000),
    "reference_jump": ({"position": 0.01 * STEP}, 3000),
    "following": ({"position": 0.19999 * RAMP}, 3501),
}


@pytest.mark.parametrize("check", CHECKS)
def test_each_fault_trips_its_own_check_on_its_own_joint_in_time(faults, check):
    signals, row = CASES[check]
    assert faults(**signals) == [(check, "elbow", row)]


def test_a_start_away_from_zero_is_no_jump(faults):
    assert faults(**dict.fromkeys((*POSITIONS, "wanted"), np.ones(ROWS))) == []
