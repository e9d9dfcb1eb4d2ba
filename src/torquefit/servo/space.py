"""The servos' values as coordinates for a search, with their bounds and what is known before it.

A torque, damping or inertia is counted per unit of `kp`. Positions show these ratios well, and the
common scale of a joint's torques only through its load. That weak direction is then kp's own axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.estimation.parameters import Parameter, ParameterSet, unit_for
from torquefit.models.servo import DECLARED, KEYS, UNLIMITED, ServoModel
from torquefit.numerics.arrays import Array, Bool, Float
from torquefit.robot.description import Robot
from torquefit.robot.setup.per_joint import per_joint
from torquefit.robot.setup.root import Setup
from torquefit.robot.setup.servo import STATED

KP, DELAY = KEYS.index("kp"), KEYS.index("delay")
_PER_KP = {"Nm": 1e-3, "Nm s/rad": 3e-3, "kg m²": 3e-5}
_FLOORS = {**_PER_KP, "rad": 1e-3, "": 0.05}
"""By unit: a coefficient is searched by factors above this size, and by steps below it."""
_STEPS = {"delay": 0.02, "command_offset": 0.01, "zero": 0.1, "mass": 0.5}
"""These are searched by steps alone. A change of this size is a large one."""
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
    "command_offset": 0.3,
}
"""Beyond these a servo would not work, or the description would be of another robot."""
_LIGHTEST = -0.6
_REACH = 14.0
"""How far a coordinate may go from zero: a factor of a million, short of overflow."""
_SPREAD, _SPREAD_ALIKE = 2.0, 0.3
"""The prior's spread of a logarithm: among all servos, and among those that are described alike."""


@dataclass(frozen=True)
class Knowledge:
    """What the description and the setup file say. Arrays are (keys, n) unless noted.

    Attributes:
        stated: The values with every optional term off.
        fixed: These keep their stated value.
        twin: (n,) the first joint with an identical servo.
        alike: (n,) the first joint whose drive is described alike, and so probably is the same.
    """

    parameters: ParameterSet
    stated: Float[Array, "keys n"]
    fixed: Bool[Array, "keys n"]
    lower: Float[Array, "keys n"]
    upper: Float[Array, "keys n"]
    twin: np.ndarray
    alike: np.ndarray

    @classmethod
    def of(cls, model: ServoModel, robot: Robot, setup: Setup, period: float) -> "Knowledge":
        """For the joints of `model`, whose servos hold the stated values.

        A row's position may be read after its command has acted, so the delay may be as low as
        minus the logs' `period`.
        """
        joints, stated, settings = model.joints, model.servos.values, setup.fit
        sliding = model.described.tree.prismatic
        entries = [
            Parameter(name, key, (*kind.terms, key)[0], i, unit_for(kind.unit, sliding[i]), kind)
            for key, kind in DECLARED.items()
            for i, name in enumerate(joints)
        ]
        parameters = ParameterSet(tuple(entries), stated.ravel())
        fixed = parameters.select(settings.fixed, terms=True)
        fixed |= ~parameters.select(settings.only) if settings.only else False
        fixed = fixed.reshape(stated.shape)
        for key in STATED:
            fixed[KEYS.index(key)] |= ~np.isnan(per_joint(getattr(setup.servo, key), joints))
        if (unknown_kp := fixed[KP] & (stated[KP] == 0)).any():
            raise InputError(
                f"kp of {', '.join(np.array(joints)[unknown_kp])} is neither known nor fitted. "
                "State it under [servo], or change --fixed and --only."
            )
        upper = np.array([[_HIGHEST.get(key, UNLIMITED)] * len(joints) for key in KEYS])
        lower = np.where([[kind.signed] for kind in DECLARED.values()], -upper, 0.0)
        lower[KEYS.index("mass")], lower[DELAY] = _LIGHTEST, -period
        kd = KEYS.index("kd")
        stated[kd] *= fixed[kd]  # A description's kd goes with its kp, and both may be far off.
        for pattern, (lowest, highest) in settings.bounds.items():
            if lowest > highest:
                raise InputError(f"setup, at fit.bounds.{pattern}: write [lowest, highest].")
            chosen = parameters.select([pattern]).reshape(stated.shape)
            lower[chosen], upper[chosen] = lowest, highest
        looks = [_look(robot, name, slides) for name, slides in zip(joints, sliding, strict=True)]
        alike = np.array([looks.index(look) for look in looks])
        twin = _twins(joints, setup.servo.identical)
        return cls(parameters, stated, fixed | (lower == upper), lower, upper, twin, alike[twin])

    def rows(self, *names: str) -> Bool[Array, "keys n"]:
        """The values of these keys or terms that may be fitted."""
        return self.parameters.having(*names).reshape(self.fixed.shape) & ~self.fixed


@dataclass(frozen=True)
class Space:
    """V coordinates x for the `free` ones among `values`, (keys, n).

    `usual_kp`, (n,), is the prior's centre for kp.
    """

    known: Knowledge
    values: Float[Array, "keys n"]
    free: Bool[Array, "keys n"]
    usual_kp: np.ndarray

    @cached_property
    def slots(self) -> np.ndarray:
        """(keys, n) the coordinate behind each value, or −1. One bus delays all commands alike."""
        joints = self.values.shape[1]
        owner = np.where(_OF_LINKS, np.arange(joints), self.known.twin)
        owner[DELAY] = 0
        labels = (np.arange(len(KEYS))[:, None] * joints + owner)[self.free]
        slots = np.full(self.values.shape, -1)
        slots[self.free] = np.unique(labels, return_inverse=True)[1]
        return slots

    @cached_property
    def members(self) -> Float[Array, "v keys n"]:
        """1 for the values that each coordinate sets."""
        return 1.0 * (self.slots == np.arange(self.slots.max() + 1)[:, None, None])

    @cached_property
    def start(self) -> Float[Array, " v"]:
        """x at `values`, within the bounds."""
        return self._mean(self._coordinates(self.values)).clip(*self.box)

    @cached_property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds on x. Those of a torque are at the present kp; `decode` holds them at any."""
        bounds = (self._coordinates(b, self.values) for b in (self.known.lower, self.known.upper))
        lower, upper = (self._mean(bound.clip(-_REACH, _REACH)) for bound in bounds)
        return lower, upper

    @cached_property
    def prior(self) -> tuple[Float[Array, " v"], Float[Array, "v v"]]:
        """The centre and the precision of x. Servos described alike lie near each other."""
        known, (key, joint) = self.known, self._owners
        centre = self._coordinates(self.values)
        centre[_FLOOR[:, 0] > 0] = 2.0  # Seven times the floor: about that of common servos.
        centre[KP] = np.log(self.usual_kp)
        centre[_LINEAR[:, 0]] = 0.0
        centre = self._mean(centre)
        related = (key[:, None] == key) & (known.alike[joint][:, None] == known.alike[joint])
        stepwise = _LINEAR[key, 0]
        related = np.where(stepwise[:, None], np.eye(len(key)), related)
        spread = np.where(stepwise, (_DECLARED_SPREAD / _STEP)[key, 0], _SPREAD)
        covariance = related * np.outer(spread, spread) + np.diag(~stepwise * _SPREAD_ALIKE**2)
        return related @ centre / related.sum(axis=1), np.linalg.inv(covariance)

    def decode(self, x: Float[Array, " v"]) -> Float[Array, "keys n"]:
        """All the values at `x`."""
        own = np.where(self.free, x[self.slots], 0.0)
        sizes = np.where(
            _LINEAR, own * _STEP, np.where(_FLOOR > 0, _FLOOR * np.expm1(own), np.exp(own))
        )
        kp = np.where(self.free[KP], sizes[KP], self.values[KP])[self.known.twin]
        values = (sizes * np.where(_SCALED, kp, 1.0)).clip(self.known.lower, self.known.upper)
        return np.where(self.free, values, self.values)

    @property
    def coefficients(self) -> Bool[Array, " v"]:
        """The coordinates of values that cannot be negative, and may be zero."""
        return _FLOOR[self._owners[0], 0] > 0

    @property
    def _owners(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's key and first joint."""
        return np.divmod(
            self.members.reshape(len(self.members), -1).argmax(axis=1), len(self.known.twin)
        )

    def _coordinates(self, values: np.ndarray, gains: np.ndarray | None = None) -> np.ndarray:
        kp = (values if gains is None else gains)[KP, self.known.twin]
        sizes = values / np.where(_SCALED, kp, 1.0)
        factors = np.where(_FLOOR > 0, 1 + sizes / np.where(_FLOOR > 0, _FLOOR, 1.0), sizes)
        return np.where(_LINEAR, sizes / _STEP, np.log(factors.clip(min=1e-300)))

    def _mean(self, by_value: np.ndarray) -> np.ndarray:
        return np.tensordot(self.members, by_value) / self.members.sum(axis=(1, 2))


def _column(values: Sequence[object]) -> np.ndarray:
    return np.array(values)[:, None]


_LINEAR = _column([key in _STEPS for key in KEYS])
_STEP = _column([_STEPS.get(key, 1.0) for key in KEYS])
_SCALED = _column([kind.unit in _PER_KP for kind in DECLARED.values()])
_FLOOR = (
    _column([_FLOORS.get(kind.unit, 0.0) * kind.linear for kind in DECLARED.values()]) * ~_LINEAR
)
_DECLARED_SPREAD = _column([min(kind.spread, 1.0) for kind in DECLARED.values()])
_OF_LINKS = _column([key in ("zero", "mass", "command_offset") for key in KEYS])
"""What differs even between identical servos."""


def _look(robot: Robot, name: str, sliding: bool) -> tuple[object, ...]:
    joint = robot.joints[name]
    drive, actuator = joint.drive, joint.drive.actuator
    strength = actuator and (actuator.kp, actuator.kd, actuator.torque)
    return sliding, joint.effort, drive.armature, drive.damping, drive.friction, strength


def _twins(joints: Sequence[str], groups: Sequence[Sequence[str]]) -> np.ndarray:
    twin = np.arange(len(joints))
    for group in groups:
        found = np.array([[fnmatchcase(j, p) or j == p for j in joints] for p in group], bool)
        for pattern, matches in zip(group, found, strict=True):
            if not matches.any():
                raise unknown("joint", pattern, joints, "setup, at servo.identical")
        if group:
            firsts = twin[found.any(axis=0)]
            twin[np.isin(twin, firsts)] = firsts.min()
    return twin
