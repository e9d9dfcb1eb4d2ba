"""The parameter space of a servo fit: the servos, the torque's measurement, and each log's own.

A torque, damping or inertia is counted per unit of `kp`. Positions show these ratios well, and the
common scale of a joint's torques only through its load. That weak direction is then kp's own axis.
"""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.estimation.parameters import Parameter, ParameterSet, unit_for
from torquefit.estimation.space import NONE, Space
from torquefit.mechanics.terms import Declaration
from torquefit.models.servo import DECLARED, KEYS, UNLIMITED, ServoModel
from torquefit.numerics.arrays import Array, Float, JointVector
from torquefit.robot.description import Robot
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import Setup
from torquefit.robot.setup.servo import STATED

SENSOR = {
    "logged_torque_gain": "",
    "logged_torque_offset": "Nm",
    "logged_torque_lag": "s",
    "logged_torque_per_speed": "Nm s/rad",
    "logged_torque_per_acceleration": "kg m²",
}
"""How a logged torque differs from the model's. It is read at some instant between two commands,
while the motion has taken a part of the torque away; the last two stand for that part."""
BY_LOG = ("delay", "friction", "target_acceleration")
"""What may differ between logs, for all joints alike: the first by a time, the rest by a factor."""
OF_LINKS = ("zero", "mass", "spring")

_PER_KP = {"Nm": 1e-3, "Nm s/rad": 3e-3, "kg m²": 3e-5, "Nm/(rad s)": 0.1, "Nm s²/rad²": 1e-4}
_FLOORS = {**_PER_KP, "rad": 1e-3, "s": 1e-3, "": 0.05}
"""By unit: a coefficient is searched by factors above this size, and by steps below it."""
_USUAL, _SPREAD = 6.4, 2.0
"""The prior of a coefficient: so many floors, as in common servos, within e to this power."""
_STEPS = {
    "delay": (0.02, 2.0),
    "command_offset": (0.01, 2.0),
    "zero": (0.1, 0.5),
    "mass": (0.5, 0.4),
    "spring": (1.0, 1.0),
    "preload": (1.0, 1.0),
    "gravity_compensation": (1.0, 1.0),
    "friction_cos": (1.0, 0.5),
    "friction_sin": (1.0, 0.5),
}
"""These are searched by steps: the size of a large change, and the prior's spread in such."""
_HIGHEST = {
    "delay": 0.5,
    "dead_band": 0.1,
    "backlash": 0.1,
    "stiction": 3.0,
    "creep": 1.0,
    "load_friction": 0.9,
    "drive_friction": 0.9,
    "zero": 0.3,
    "mass": 1.0,
    "spring": 9.0,
    "command_offset": 0.3,
    "preload": 2.0,
    "gravity_compensation": 2.0,
    "speed_filter": 0.1,
    "friction_cos": 2.0,
    "friction_sin": 2.0,
}
"""Beyond these a servo would not work, or the description would be of another robot."""
_LIGHTEST = -0.6
_BETWEEN_LOGS = {"delay": (0.01, 0.1), "friction": (0.15, 0.5), "target_acceleration": (2.0, 6.0)}
"""The usual and the largest difference: another program, a warm gearbox, another setting."""


class Parts(NamedTuple):
    """The P values of the space, in their order: `ServoModel.values`, `SENSOR` and `BY_LOG`."""

    model: Float[Array, "keys n"]
    sensor: Float[Array, "_ n"]
    logs: Float[Array, "_ logs"]

    @classmethod
    def of(cls, values: np.ndarray, joints: int, logs: int) -> "Parts":
        """Views of `values`."""
        rows = values[: len(values) - logs * len(BY_LOG)].reshape(-1, joints)
        return cls(
            rows[: -len(SENSOR)], rows[-len(SENSOR) :], values[rows.size :].reshape(-1, logs)
        )

    @property
    def flat(self) -> Float[Array, " p"]:
        """The inverse of `of`."""
        return np.concatenate([part.ravel() for part in self])


def servo_space(
    model: ServoModel,
    robot: Robot,
    setup: Setup,
    logs: Sequence[str],
    period: float,
    usual_kp: JointVector,
) -> Space:
    """All that may be fitted, at the stated values of `model` and so with every term off.

    A row's position may be read after its command has acted, so the delay may be as low as minus
    the logs' `period`. `usual_kp` is the prior's centre.
    """
    joints, sliding = model.joints, model.described.tree.prismatic
    kinds = DECLARED | {key: Declaration(unit, signed=True) for key, unit in SENSOR.items()}
    entries = [
        Parameter(name, key, _group(key, kind), i, unit_for(kind.unit, sliding[i]), kind)
        for key, kind in kinds.items()
        for i, name in enumerate(joints)
    ]
    entries += [
        Parameter(log, name, name, i, kind.unit, kind)
        for key in BY_LOG
        for name, kind in [(f"{key}_by_log", Declaration("s" * (key == "delay"), signed=True))]
        for i, log in enumerate(logs)
    ]
    stated = {key: ~np.isnan(per_joint(getattr(setup.servo, key), joints)) for key in STATED}
    first_of = leaders(joints, robot, setup)
    leader = np.array([joints.index(first_of[name]) for name in joints])
    looks = [_look(robot, name, slides) for name, slides in zip(joints, sliding, strict=True)]
    alike = np.array([looks.index(look) for look in looks])[leader]
    sensor_steps = (0.2, 0.02, period / 2, period / 2, 0.03 * period)

    def settings(place: int, entry: Parameter) -> dict[str, float]:
        key, kind, joint = entry.key, entry.declaration, entry.index
        if entry.group.endswith("_by_log"):
            scale, most = _BETWEEN_LOGS[key.removesuffix("_by_log")]
            return {"scale": scale, "spread": 1.0, "lower": -most, "upper": most}
        first, highest = place - joint, _HIGHEST.get(key, UNLIMITED)
        own = {"lower": -highest * kind.signed, "upper": highest}
        if kind.unit in _PER_KP:
            own["per"] = KEYS.index("kp") * len(joints) + leader[joint]
        if key in SENSOR:
            return own | {"scale": sensor_steps[list(SENSOR).index(key)], "spread": 1.0}
        own["free"] = key not in stated or not stated[key][joint]
        if key == "spring":
            own["free"] = bool(model.described.spring[joint])
        if key not in (*OF_LINKS, "command_offset"):  # One bus delays all commands alike.
            own["tie"] = first + leader[joint] * (key != "delay")
        if key in _STEPS:
            lowest = {"mass": _LIGHTEST, "spring": -1.0, "delay": -period}.get(key, own["lower"])
            return own | {"scale": _STEPS[key][0], "spread": _STEPS[key][1], "lower": lowest}
        floor = _FLOORS[kind.unit] if kind.linear else 0.0
        unit = usual_kp[leader[joint]] if "per" in own or key == "kp" else 1.0
        centre = unit * (_USUAL * floor or 1.0)
        by_factors = {"floor": floor, "scale": floor or 1.0, "centre": centre, "spread": _SPREAD}
        return own | by_factors | {"alike": first + alike[joint]}

    zeros = np.zeros((len(SENSOR), len(joints))), np.zeros((len(BY_LOG), len(logs)))
    space = Space.of(ParameterSet(tuple(entries), Parts(model.servos.values, *zeros).flat))
    for place, entry in enumerate(entries):
        for name, value in settings(place, entry).items():
            getattr(space, name)[place] = value
    # A description's kd goes with its kp, and both may be far off.
    guessed = space.restricted(setup.fit).free & space.parameters.having("kd")
    space = space.at(np.where(guessed, 0.0, space.values)).restricted(setup.fit)
    lacking = (space.parameters.having("kp") & ~space.free & (space.values == 0)).nonzero()[0]
    if len(lacking):
        raise InputError(
            f"kp of {', '.join(entries[i].owner for i in lacking)} is neither known nor fitted. "
            "State it under [servo], or change --fixed and --only."
        )
    return space


def centred(space: Space) -> Space:
    """With the prior of each limit and shape at its mean over alike servos, as nothing is known."""
    shapes = (space.floor == 0) & space.free & ~space.parameters.having("kp")
    label = np.unique(space.alike[shapes], return_inverse=True)[1]
    means = np.bincount(label, space.coordinates(space.values)[shapes]) / np.bincount(label)
    centre, per = space.centre.copy(), space.per[shapes]
    centre[shapes] = np.exp(means[label]) * np.where(per == NONE, 1.0, centre[per])
    return replace(space, centre=centre)


def leaders(logged: Sequence[str], robot: Robot, setup: Setup) -> dict[str, str]:
    """For each joint, the first with an identical servo. The `logged` ones come first."""
    joints = [*logged, *(name for name in robot.movable if name not in logged)]
    first = np.arange(len(joints))
    for group in filter(None, setup.servo.identical):
        found = np.array([[fnmatchcase(j, p) or j == p for j in joints] for p in group], bool)
        for pattern, matches in zip(group, found, strict=True):
            if not matches.any():
                raise unknown("joint", pattern, joints, "setup, at servo.identical")
        firsts = first[found.any(axis=0)]
        first[np.isin(first, firsts)] = firsts.min()
    return {name: joints[index] for name, index in zip(joints, first, strict=True)}


def _group(key: str, kind: Declaration) -> str:
    return "logged_torque" if key in SENSOR else (*kind.terms, key)[0]


def _look(robot: Robot, name: str, sliding: bool) -> tuple[object, ...]:
    """Joints whose drives are described alike probably have the same servo."""
    joint = robot.joints[name]
    drive, actuator = joint.drive, joint.drive.actuator
    strength = actuator and (actuator.kp, actuator.kd, actuator.torque)
    return sliding, joint.effort, drive.armature, drive.damping, drive.friction, strength
