"""A flat, named view of a physical model's parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.mechanics.friction import DEFAULT_SHAPES, Friction
from torquefit.models.physical import PhysicalModel
from torquefit.robot import inertia

_FRICTION_UNITS = {
    **dict.fromkeys(("offset", "coulomb", "degressive", "stribeck", "memory"), "Nm"),
    **dict.fromkeys(("adhesion", "windup", "windup_adhesion"), "Nm"),
    **dict.fromkeys(("sharpness", "degressive_sharpness"), "s/rad"),
    **dict.fromkeys(("load", "memory_load", "adhesion_load"), ""),
    "viscous": "Nm s/rad",
    **dict.fromkeys(("stribeck_speed", "film_speed"), "rad/s"),
    **dict.fromkeys(("presliding", "windup_travel"), "rad"),
    "film_time": "s",
    "viscous_temperature": "Nm s/rad/K",
    "coulomb_temperature": "Nm/K",
}
_CYLINDER_UNITS = {"pressure": "Pa", "gas_volume": "m³", "dead_centre": "rad"}
RIPPLE = ("ripple_sin2", "ripple_cos2", "ripple_sin4", "ripple_cos4")
_SIGNED = {
    "ripple",
    *("offset", "viscous_temperature", "coulomb_temperature", "spring", "dead_centre"),
    *inertia.NAMES[1:],
}


@dataclass(frozen=True)
class Parameter:
    """One number. `index` is that of its body (group "inertia") or its joint."""

    owner: str
    key: str
    group: str
    index: int
    unit: str

    @property
    def name(self) -> str:
        """Such as "a1.viscous", "link2.mass" or "payload.mx"."""
        return f"{self.owner}.{self.key}"


@dataclass(frozen=True)
class ParameterSet:
    """All P parameters of a model, with their `values`, (P,).

    The groups are inertia, payload, rotor, friction, spring, ripple and counterbalance.
    """

    entries: tuple[Parameter, ...]
    values: np.ndarray

    @classmethod
    def of(cls, model: PhysicalModel) -> "ParameterSet":
        """The parameters of `model`, in the order in which `apply` reads them."""
        entries, values = [], []

        def add(owner: str, key: str, group: str, index: int, unit: str, value: Any) -> None:
            entries.append(Parameter(owner, key, group, index, unit))
            values.append(float(value))

        owners = [(name, "inertia", body) for body, name in enumerate(model.tree.bodies)]
        owners.append(("payload", "payload", model.payload_body))
        for (owner, group, body), row in zip(owners, [*model.inertia, model.payload], strict=True):
            for key, unit, value in zip(inertia.NAMES, inertia.UNITS, row, strict=True):
                add(owner, key, group, body, unit, value)
        per_joint = [
            ("rotor", "rotor", "kg m²", model),
            ("spring", "spring", "Nm/rad", model),
            *(
                (f.name, "friction", _FRICTION_UNITS[f.name], model.friction)
                for f in fields(Friction)
            ),
        ]
        sliding = model.tree.prismatic
        for key, group, unit, holder in per_joint:
            for index, joint in enumerate(model.joints):
                own = unit_for(unit, sliding[index])
                add(joint, key, group, index, own, getattr(holder, key)[index])
        for index, joint in enumerate(model.joints):
            for key, value in zip(RIPPLE, model.ripple[index], strict=True):
                add(joint, key, "ripple", index, "Nm", value)
        for cylinder in model.counterbalances:
            for key, unit in _CYLINDER_UNITS.items():
                joint = model.joints[cylinder.joint]
                add(joint, key, "counterbalance", cylinder.joint, unit, getattr(cylinder, key))
        return cls(tuple(entries), np.array(values))

    def apply(self, model: PhysicalModel, values: Any) -> PhysicalModel:
        """`model` with `values`, (P,), which may be traced. Further entries are ignored."""
        taken = 0

        def take(count: int) -> Any:
            nonlocal taken
            taken += count
            return values[taken - count : taken]

        bodies, joints = len(model.tree.bodies), len(model.joints)
        return replace(
            model,
            inertia=take(10 * bodies).reshape(bodies, 10),
            payload=take(10),
            rotor=take(joints),
            spring=take(joints),
            friction=Friction(*(take(joints) for _ in fields(Friction))),
            ripple=take(len(RIPPLE) * joints).reshape(joints, -1),
            counterbalances=tuple(
                replace(cylinder, **{key: take(1).reshape(()) for key in _CYLINDER_UNITS})
                for cylinder in model.counterbalances
            ),
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each parameter."""
        return tuple(entry.name for entry in self.entries)

    @cached_property
    def index(self) -> np.ndarray:
        """(P,) the body or joint of each parameter."""
        return np.array([entry.index for entry in self.entries])

    @property
    def lower(self) -> np.ndarray:
        """(P,) 0 for what physics keeps from being negative, else −∞."""
        return np.where(self.having(*_SIGNED), -np.inf, 0.0)

    @property
    def upper(self) -> np.ndarray:
        """(P,) ∞."""
        return np.full(len(self.entries), np.inf)

    def having(self, *labels: str) -> np.ndarray:
        """(P,) which parameters have one of `labels` as their key or group."""
        return np.array([entry.key in labels or entry.group in labels for entry in self.entries])

    def select(self, patterns: Iterable[str]) -> np.ndarray:
        """(P,) which parameters the user's names, keys, groups or wildcards mean."""
        chosen = np.zeros(len(self.entries), bool)
        for pattern in patterns:
            found = [
                pattern in (entry.name, entry.owner, entry.key, entry.group)
                or pattern == f"{entry.owner}.{entry.group}"
                or fnmatchcase(entry.name, pattern)
                for entry in self.entries
            ]
            if not any(found):
                groups = dict.fromkeys(entry.group for entry in self.entries)
                raise unknown("parameter or group", pattern, [*groups, *self.names])
            chosen |= found
        return chosen

    def bounded(self, bounds: Mapping[str, tuple[float, float]]) -> tuple[np.ndarray, np.ndarray]:
        """`lower` and `upper` with the user's bounds in place of the physical ones."""
        lower, upper = self.lower, self.upper
        for pattern, (lowest, highest) in bounds.items():
            if lowest > highest:
                raise InputError(f"setup, at fit.bounds.{pattern}: write [lowest, highest].")
            chosen = self.select([pattern])
            if highest <= 0:  # That switches terms off, but the torque still divides by shapes.
                chosen &= ~self.having(*DEFAULT_SHAPES)
                if not chosen.any():
                    raise InputError(f"setup, at fit.bounds.{pattern}: allow a value above 0.")
            lower[chosen], upper[chosen] = lowest, highest
        return lower, upper


def unit_for(unit: str, sliding: bool) -> str:
    """A revolute joint's unit, or its counterpart for a prismatic joint."""
    if not sliding:
        return unit
    return unit.replace("Nm", "N").replace("rad", "m").replace("kg m²", "kg")
