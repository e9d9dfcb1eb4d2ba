"""The feed-forward of one trajectory as a table, for controllers that take no code."""

from typing import Any

import numpy as np

from torquefit.control.controller import encoder_offset
from torquefit.control.design import check_settings, flexible_joint_model, monitor_of, natural_kind
from torquefit.control.feedforward import Feedforward
from torquefit.errors import InputError, JobError
from torquefit.files import PathLike
from torquefit.logs.write import table_appender
from torquefit.motion.trajectory import read_trajectory
from torquefit.numerics.precision import float64
from torquefit.robot.limits import joint_limits
from torquefit.simulation.log import by_joint
from torquefit.simulation.simulator import Schedule
from torquefit.storage.model_file import ModelFile


@float64
def write_feedforward_table(
    stored: ModelFile,
    trajectory: Any,
    path: PathLike,
    *,
    feedforward: str | None = None,
    rate: float | None = None,
) -> None:
    """Write evenly spaced rows, unless the monitor trips on the trajectory.

    The columns are `time` and, by joint, the reference `q_` and `qd_`, and the link-side torque
    `tau_`, which is ahead by the delay. With "flat", `target_q_` and `target_qd_` are what the
    position and velocity loops should follow. With all gears known, `shaft_tau_` is at the motor.

    Args:
        feedforward: "rigid" or "flat"; by default "flat" if the model has a stiffness.
        rate: Rows per second; by default the trajectory's own.
    """
    model, setup = stored.model, stored.setup
    if trajectory is None:
        raise InputError("A table holds the torques of one motion. Give --trajectory FILE.csv.")
    if rate is not None and not 1e-6 < rate <= 1e5:
        raise InputError(f"--rate is {rate:g}. Give the rows per second, up to 100000.")
    check_settings(setup, stored.robot, model)
    joints, dynamics = model.joints, flexible_joint_model(model, setup)
    kind = natural_kind(dynamics, feedforward)
    reference = read_trajectory(trajectory, stored.robot, setup, joints, sent=True)
    cycle = 1 / rate if rate else reference.duration / (len(reference) - 1)
    # A row holds for its own instant, so nothing is moved for a hold or a speed difference.
    lead = setup.control.delay if setup.control.lead is None else setup.control.lead
    timing = {"position_cycle": cycle, "velocity_cycle": 1e-9, "lead": lead}
    setup = setup.model_copy(update={"control": setup.control.model_copy(update=timing)})
    planner = Feedforward(dynamics, kind, kind == "flat", setup.control)
    schedule = Schedule(reference, cycle)
    limits, offset = joint_limits(stored.robot, setup, joints), encoder_offset(dynamics)
    faults = schedule.foresee(planner, monitor_of(planner, dynamics, setup, limits, offset))
    for fault in faults:
        if fault.check == "not_finite":
            raise JobError(f"No table was written: {fault}. Check the model and the trajectory.")
    if faults:
        raise InputError(
            f"No table was written, as the monitor trips on this trajectory: {faults[0]}. Plan it "
            "with `torquefit path`, or correct the limit in the setup file."
        )
    geared = all(setup.joint(name).gear for name in joints)
    with table_appender(path) as append:
        for _, time, motion, setpoint in schedule.blocks(planner):
            channels = {"q": motion.q, "qd": motion.qd, "tau": setpoint.tau}
            if kind == "flat":
                on_motor = [name not in setup.control.link_encoders for name in joints]
                channels["target_q"] = setpoint.position + offset * on_motor
                channels["target_qd"] = setpoint.speed
            if geared:
                channels["shaft_tau"] = setpoint.tau @ np.linalg.inv(setup.transmission(joints))
            append(by_joint(time, channels, joints))
