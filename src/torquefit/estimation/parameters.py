"""A flat, named view of a physical model's parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.mechanics import friction
from torquefit.mechanics.counterbalance import Counterbalance
from torquefit.mechanics.terms import Declaration, declarations
from torquefit.models.physical import INERTIA, RIPPLE, PhysicalModel, Pin
from torquefit.numerics.arrays import Array

_DRIVE, _CYLINDER = declarations(PhysicalModel), declarations(Counterbalance)
_PIN = declarations(Pin)
_UNDECLARED = Declaration("")


@dataclass(frozen=True)
class Parameter:
    """One number. `index` is that of its joint; of its body for inertia and payload."""

    owner: str
    key: str
    group: str
    index: int
    unit: str
    declaration: Declaration = _UNDECLARED

    @property
    def name(self) -> str:
        """Such as "a1.viscous", "link2.mass" or "payload.mx"."""
        return f"{self.owner}.{self.key}"

    def answers_to(self, pattern: str, terms: bool = False) -> bool:
        """Whether a name of the user's means this parameter, or with `terms` a term of it."""
        keys = (self.key, *(self.declaration.terms if terms else ()))
        return pattern in (self.owner, self.group, f"{self.owner}.{self.group}", *keys) or any(
            pattern == f"{self.owner}.{key}" or fnmatchcase(f"{self.owner}.{key}", pattern)
            for key in keys
        )


@dataclass(frozen=True)
class ParameterSet:
    """All P parameters of a model, with their `values`, (P,).

    The groups are inertia, payload, rotor, friction, spring, ripple, counterbalance and pins.
    """

    entries: tuple[Parameter, ...]
    values: np.ndarray

    @classmethod
    def of(cls, model: PhysicalModel) -> "ParameterSet":
        """The parameters of `model`, in the order in which `apply` reads them."""
        entries, values = [], []
        bodies, joints, sliding = model.tree.bodies, model.joints, model.tree.prismatic

        def add(group: str, owner: str, index: int, keys: Mapping, row: Iterable) -> None:
            along = group not in ("inertia", "payload") and sliding[index]
            for (key, kind), value in zip(keys.items(), row, strict=True):
                entries.append(
                    Parameter(owner, key, group, index, unit_for(kind.unit, along), kind)
                )
                values.append(float(value))

        for body, name in enumerate(bodies):
            add("inertia", name, body, INERTIA, model.inertia[body])
        add("payload", "payload", model.payload_body, INERTIA, model.payload)
        for holder, keys in ((model, _DRIVE), (model.friction, friction.FIELDS)):
            for key, kind in keys.items():
                group = key if holder is model else "friction"
                for index, value in enumerate(np.broadcast_to(getattr(holder, key), len(joints))):
                    add(group, joints[index], index, {key: kind}, [value])
        for index, joint in enumerate(joints):
            add("ripple", joint, index, RIPPLE, model.ripple[index])
        for cylinder in model.counterbalances:
            row = [getattr(cylinder, key) for key in _CYLINDER]
            add("counterbalance", joints[cylinder.joint], cylinder.joint, _CYLINDER, row)
        for pin, drivers in zip(
            model.pins, model.tree.closure.drivers if model.tree.closure else (), strict=True
        ):
            if pin.fitted:
                add("pins", pin.joint, drivers[0], _PIN, [getattr(pin, key) for key in _PIN])
        return cls(tuple(entries), np.array(values))

    def apply(self, model: PhysicalModel, values: Array) -> PhysicalModel:
        """`model` with `values`, (P,), which may be traced. Further entries are ignored."""
        taken = 0

        def take(*shape: int) -> Any:
            nonlocal taken
            start, taken = taken, taken + int(np.prod(shape))
            return values[start:taken].reshape(shape)

        bodies, joints = len(model.tree.bodies), len(model.joints)
        return replace(
            model,
            inertia=take(bodies, len(INERTIA)),
            payload=take(len(INERTIA)),
            **{key: take(joints) for key in _DRIVE},
            friction=friction.Friction(*(take(joints) for _ in friction.FIELDS)),
            ripple=take(joints, len(RIPPLE)),
            counterbalances=tuple(
                replace(cylinder, **{key: take() for key in _CYLINDER})
                for cylinder in model.counterbalances
            ),
            pins=tuple(
                replace(pin, **{key: take() for key in _PIN}) if pin.fitted else pin
                for pin in model.pins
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
        return np.array([-np.inf if entry.declaration.signed else 0.0 for entry in self.entries])

    @property
    def upper(self) -> np.ndarray:
        """(P,) ∞."""
        return np.full(len(self.entries), np.inf)

    @cached_property
    def linear(self) -> np.ndarray:
        """(P,) the coefficients: the parameters that the torque is linear in."""
        return np.array([entry.declaration.linear for entry in self.entries])

    @cached_property
    def shapes(self) -> np.ndarray:
        """(P,) the positive scales of the friction curves."""
        return np.array([entry.declaration.is_shape for entry in self.entries])

    @cached_property
    def optional(self) -> np.ndarray:
        """(P,) the parameters of any optional term."""
        return np.array([bool(entry.declaration.terms) for entry in self.entries])

    def of_term(self, name: str) -> np.ndarray:
        """(P,) the coefficients and shapes of one optional term."""
        return np.array([name in entry.declaration.terms for entry in self.entries])

    def using(self, signal: str) -> np.ndarray:
        """(P,) the coefficients whose terms read "load", "state" or "temperature"."""
        return self.having(*friction.using(signal))

    def held_by(self, description: str) -> np.ndarray:
        """(P,) what a description of that format, "urdf" or "mjcf", has a place for."""
        return np.array([description in entry.declaration.formats for entry in self.entries])

    def having(self, *labels: str) -> np.ndarray:
        """(P,) which parameters have one of `labels` as their key or group."""
        return np.array([entry.key in labels or entry.group in labels for entry in self.entries])

    def select(self, patterns: Iterable[str], terms: bool = False) -> np.ndarray:
        """(P,) which parameters the user's names, keys, groups or wildcards mean.

        With `terms`, a name such as "adhesion" or "a2.adhesion" means all parts of that term.
        """
        chosen = np.zeros(len(self.entries), bool)
        for pattern in patterns:
            found = [entry.answers_to(pattern) for entry in self.entries]
            if terms or not any(found):
                found = [entry.answers_to(pattern, terms=True) for entry in self.entries]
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
            chosen = self.select([pattern], terms=lowest == highest == 0)
            if highest <= 0:  # That switches terms off, but the torque still divides by shapes.
                chosen &= ~self.shapes
                if not chosen.any():
                    raise InputError(f"setup, at fit.bounds.{pattern}: allow a value above 0.")
            lower[chosen], upper[chosen] = lowest, highest
        return lower, upper


def unit_for(unit: str, sliding: bool) -> str:
    """A revolute joint's unit, or its counterpart for a prismatic joint."""
    if not sliding:
        return unit
    return unit.replace("Nm", "N").replace("rad", "m").replace("kg m²", "kg")
