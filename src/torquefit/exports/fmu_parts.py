"""What each kind of FMU holds: its C package, its variables, and the C that advances it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from torquefit.errors import InputError
from torquefit.exports.c_model import MOTION, write_c
from torquefit.exports.c_system import write_system_c
from torquefit.exports.controller import GAINS, write_controller
from torquefit.exports.provenance import Provenance
from torquefit.exports.servo_c import write_servo_robot_c
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE
from torquefit.statespace.models.lagged import LaggedModel
from torquefit.storage.model_file import ModelFile

_USUAL_STEP = 0.001


@dataclass(frozen=True)
class Group:
    """Scalar variables that are one array `key` in C, with a name, unit and start for each."""

    key: str
    causality: Literal["input", "output", "parameter"]
    doc: str
    names: Sequence[str]
    units: Sequence[str]
    starts: Sequence[float]


@dataclass(frozen=True)
class Content:
    """The C `calls` advance the state `s` by `dt`, on the arrays of the groups in `v`.

    They are made once for each communication step or, if `sampled`, once every `step` seconds,
    with `tick` counting from 0. Each gives a status, and P stands for the package's prefix.
    """

    title: str
    groups: Sequence[Group]
    calls: Sequence[str]
    step: float
    sampled: bool = False


def torque_model(stored: ModelFile, folder: Path, prefix: str, real: str) -> Content:
    """The torque for a motion."""
    write_c(stored.model, folder, prefix=prefix, real=real, stored=stored)
    inputs = [name for name in Motion._fields if name in stored.model.inputs]
    starts = {"temperature": REFERENCE_TEMPERATURE}
    groups = [_by_joint(stored, key, "input", *MOTION[key], starts.get(key, 0.0)) for key in inputs]
    groups.append(_by_joint(stored, "tau", "output", "torque on the link side", "N.m"))
    call = f"P_torque(s, {', '.join(f'v->{key}' for key in inputs)}, dt, v->tau)"
    return Content("The joint torques for a motion.", groups, [call], _USUAL_STEP)


def servo_robot(stored: ModelFile, folder: Path, prefix: str, real: str) -> Content:
    """The motion for the commands."""
    model = stored.model
    write_servo_robot_c(model, folder, prefix=prefix, real=real, facts=Provenance.of(stored))
    commands = {
        "ref": ("position", "rad"),
        "ref_qd": ("speed", "rad/s"),
        "ref_tau": ("torque", "N.m"),
    }
    conditions = {
        "gain": "gain over that of the logs",
        "voltage": "supply voltage over that of the logs",
    }
    conditions["enabled"] = "1 while the torque is on, and 0 while it is off"
    sent = [key for key in commands if key in ("ref", *model.commands)]
    groups = [
        *(
            _by_joint(stored, key, "input", f"commanded {commands[key][0]}", commands[key][1])
            for key in sent
        ),
        *(_by_joint(stored, key, "input", doc, "", 1.0) for key, doc in conditions.items()),
        _by_joint(stored, "start", "parameter", "the first position less the first command", "rad"),
        _by_joint(stored, "q", "output", "what the encoder reads", "rad"),
        _by_joint(stored, "qd", "output", "speed", "rad/s"),
        _by_joint(stored, "load", "output", "torque that the link takes", "N.m"),
    ]
    given = ", ".join(f"v->{key}" for key in (*sent, *conditions))
    call = f"P_advance(s, {given}, dt, v->start, v->q, v->qd, v->load)"
    return Content("A robot with position servos.", groups, [call], _USUAL_STEP, sampled=True)


def learned_system(stored: ModelFile, folder: Path, prefix: str, real: str) -> Content:
    """The outputs for the inputs; the measured outputs correct the state while `observing`."""
    model, first = stored.model, stored.model.members[0]
    lagged = isinstance(first, LaggedModel)
    if lagged and first.horizon > 1:
        raise InputError(
            f"--to fmu: the {stored.family} model reads {first.horizon} rows of coming inputs, "
            "which a simulation cannot give it. Export it --to c."
        )
    write_system_c(model, folder, prefix=prefix, real=real, facts=Provenance.of(stored))
    inputs, outputs = model.inputs, model.outputs

    def group(key: str, causality: Any, doc: str, names: Sequence[str], starts: Any = 0.0) -> Group:
        return Group(key, causality, doc, names, [""] * len(names), np.zeros(len(names)) + starts)

    groups = [
        group("u", "input", "in the training log's unit", inputs.names, inputs.mean),
        group("observing", "input", "1 while the measured outputs are given", ["observing"]),
        group("measured", "input", "corrects the state", [f"{y}_measured" for y in outputs.names]),
        group("y", "output", "in the training log's unit", outputs.names),
        group("spread", "output", "among the members", [f"{y}_spread" for y in outputs.names]),
    ]
    given = "s, v->u" if lagged else "s, v->u, dt"
    call = (
        f"v->observing[0] > 0.5 ? P_observe({given}, v->measured, v->y, v->spread) "
        f": P_step({given}, v->y, v->spread)"
    )
    return Content("A learned system.", groups, [call], model.step, sampled=lagged)


def controller(stored: ModelFile, folder: Path, prefix: str, real: str, **choices: Any) -> Content:
    """The torque to apply, from the reference and the encoders."""
    design = write_controller(stored, folder, prefix=prefix, real=real, **choices)
    control, wanted = stored.setup.control, ("q", "qd", "qdd", "qddd", "qdddd")
    sensors = {"link_q": "link encoder", "motor_q": "motor encoder over the gear ratio"}
    groups = [
        *(
            _by_joint(stored, f"ref_{key}", "input", f"reference {MOTION[key][0]}", MOTION[key][1])
            for key in wanted
        ),
        *(_by_joint(stored, key, "input", doc, "rad") for key, doc in sensors.items()),
        _by_joint(stored, "motor_qd", "input", "motor speed over the gear ratio", "rad/s"),
        *(
            _by_joint(stored, key, "parameter", doc, "", values)
            for (key, doc), values in zip(
                GAINS.items(), design.controller.cascade.gains, strict=True
            )
        ),
        _by_joint(stored, "tau", "output", "torque to apply, on the link side", "N.m"),
        _by_joint(stored, "feedforward", "output", "feed-forward torque", "N.m"),
        _by_joint(stored, "target_q", "output", "target of the position loop", "rad"),
        _by_joint(stored, "target_qd", "output", "motor reference speed", "rad/s"),
        _by_joint(stored, "command_qd", "output", "speed command of the position loop", "rad/s"),
        _by_joint(stored, "faults", "output", "the monitor's fault word; 0 if all is well", ""),
    ]
    reference, reading = (
        ", ".join(f"v->ref_{key}" for key in wanted),
        "v->link_q, v->motor_q, v->motor_qd",
    )
    outer = f"tick % {control.steps} ? 0 : "
    calls = [
        *(f"P_set_{key}(s, v->{key})" for key in GAINS),
        f"{outer}P_feedforward(s, {reference}, v->feedforward, v->target_q, v->target_qd)",
        f"{outer}P_position(s, {reading}, v->command_qd)",
        "P_velocity(s, v->motor_qd, v->tau)",
        f"{outer}P_monitor(s, {reading}, faults)",
    ]
    title = "A controller: feed-forward, feedback and a monitor, which is no safety function."
    return Content(title, groups, calls, control.step, sampled=True)


def _by_joint(
    stored: ModelFile, key: str, causality: Any, doc: str, unit: str, starts: Any = 0.0
) -> Group:
    joints, robot = stored.model.joints, stored.robot
    along = unit.replace("rad", "m").replace("N.m", "N")
    units = [along if robot and robot.joints[j].kind == "prismatic" else unit for j in joints]
    names = [f"{key}_{joint}" for joint in joints]
    return Group(key, causality, doc, names, units, np.zeros(len(joints)) + starts)
