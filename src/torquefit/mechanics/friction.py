"""Friction of geared drives, on the link side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.errors import InputError, unknown
from torquefit.mechanics.terms import FORMATS, Term, coefficient, declarations, shape
from torquefit.numerics.arrays import Array, JointVector, Scalar, State
from torquefit.numerics.stored import stored

REFERENCE_TEMPERATURE = 25.0
STATES = 3
"""Per joint. The flat state is all joints' z, then their y, then their film; it starts at zero."""

TERMS = (
    Term("offset", "torque offset"),
    Term("temperature", "friction's change with temperature"),
    Term("windup", "wind-up (its sliding level is in the dry friction)"),
    Term("adhesion", "adhesion at low speed"),
    Term("stribeck", "Stribeck friction"),
    Term("load", "load-dependent friction"),
    Term("degressive", "degressive friction"),
    Term("memory", "presliding (its sliding level is in the dry friction)"),
)
"""What a fit may add to viscous and Coulomb friction, the most doubtful first."""

_STATE, _HEAT = ("state",), ("temperature",)
_MAIN, _REFINING = 1.0, 0.2
"""Spreads: a main term may be the whole torque; one that refines the curve, a part of it."""


def _per_load(*terms: str, uses: tuple[str, ...] = (), **more: Any) -> Any:
    """Nm per Nm. Friction that outgrew its load would make the drive self-locking."""
    return coefficient("", 0.1, "load", *terms, limits=(0, 0.4), uses=("load", *uses), **more)


@stored("friction")
class Friction(eqx.Module):
    """Friction at speed v, transmitted torque L and temperature T.

        τ = offset + viscous·v + degressive·tanh(degressive_sharpness·v)
            + (coulomb + load·|L| + stribeck·exp(−(v / stribeck_speed)²))·tanh(sharpness·v)
            + (memory + memory_load·|L| + (adhesion + adhesion_load·|L|)·(1 − film))·z
            + (windup + windup_adhesion·(1 − film))·y
            + (T − 25 °C)·(viscous_temperature·v + coulomb_temperature·tanh(sharpness·v))

        dz/dt = (v − |v|·z) / presliding
        dy/dt = (v − |v|·y) / windup_travel
        d film/dt = (1 − exp(−|v| / film_speed) − film) / film_time

    The thesis's (2.3) and (4.20) are the first terms. z and y are Dahl states in [−1, 1]: they
    turn over within a short and a longer travel, and keep their value at rest, as a gearbox keeps
    its last torque. The lubricant film, in [0, 1], builds up with speed and drains at rest, so
    friction rises as a joint comes to a stop: a Stribeck effect with a lag.

    Every field is (n,), in Nm, rad, s and K. Each joint's torque depends on that joint's values
    alone, and an unused term has a zero coefficient.
    """

    offset: JointVector = coefficient("Nm", _MAIN, "offset", signed=True)
    viscous: JointVector = coefficient("Nm s/rad", _MAIN, formats=FORMATS)
    coulomb: JointVector = coefficient("Nm", _MAIN, formats=FORMATS)
    sharpness: JointVector = shape("s/rad", default=100.0, start=50, limits=(8, 2000))
    degressive: JointVector = coefficient("Nm", _REFINING, "degressive")
    degressive_sharpness: JointVector = shape(
        "s/rad", "degressive", default=5.0, start=1.5, limits=(0.3, 8)
    )
    stribeck: JointVector = coefficient("Nm", _REFINING, "stribeck")
    stribeck_speed: JointVector = shape(
        "rad/s", "stribeck", default=0.05, start=0.2, limits=(0.02, 1.5)
    )
    load: JointVector = _per_load()
    memory: JointVector = coefficient("Nm", _MAIN, "memory", uses=_STATE, slides_as="coulomb")
    memory_load: JointVector = _per_load("memory", uses=_STATE, slides_as="load")
    presliding: JointVector = shape(
        "rad", default=1e-4, start=3e-4, limits=(1e-6, 0.02), uses=_STATE
    )
    adhesion: JointVector = coefficient("Nm", _REFINING, "adhesion", uses=_STATE)
    adhesion_load: JointVector = _per_load("adhesion", uses=_STATE)
    film_speed: JointVector = shape(
        "rad/s", default=0.01, start=0.05, limits=(1e-3, 1), uses=_STATE
    )
    film_time: JointVector = shape(
        "s", default=0.5, start=0.3, limits=(0.02, 10), absolute=True, uses=_STATE
    )
    windup: JointVector = coefficient("Nm", _REFINING, "windup", uses=_STATE, slides_as="coulomb")
    windup_adhesion: JointVector = coefficient("Nm", _REFINING, "windup", "adhesion", uses=_STATE)
    windup_travel: JointVector = shape(
        "rad", "windup", default=1e-2, start=1e-2, limits=(1e-4, 0.2), uses=_STATE
    )
    viscous_temperature: JointVector = coefficient(
        "Nm s/rad/K", 0.05, "temperature", signed=True, uses=_HEAT
    )
    coulomb_temperature: JointVector = coefficient(
        "Nm/K", 0.05, "temperature", signed=True, uses=_HEAT
    )

    @classmethod
    def of(cls, joints: int, **values: Any) -> "Friction":
        """Friction with the given scalars or (n,) arrays, and no other terms."""
        given = vars(cls(**values))
        return cls(**{key: np.zeros(joints) + given[key] for key in FIELDS})

    def stated(self, joints: Sequence[str], sections: Sequence[Mapping]) -> "Friction":
        """With the values of each joint's `friction` table in the setup file."""
        values = {key: np.array(getattr(self, key)) for key in FIELDS}
        for index, (joint, section) in enumerate(zip(joints, sections, strict=True)):
            place = f"setup, at joints.{joint}.friction"
            for key, value in section.items():
                if key not in SETUP_KEYS:
                    raise unknown("key", key, SETUP_KEYS, place)
                if value is None:
                    continue
                if not FIELDS[key].signed and (value <= 0 if FIELDS[key].is_shape else value < 0):
                    least = "above 0" if FIELDS[key].is_shape else "of 0 or more"
                    raise InputError(f"{place}.{key}: give a value {least} (found {value:g}).")
                values[key][index] = value
        return Friction(**values)

    def sliding(self) -> "Friction":
        """The friction of steady sliding, with no need of a state."""
        values = {key: 0 * getattr(self, key) for key in using("state")}
        for key, declaration in FIELDS.items():
            if plain := declaration.slides_as:
                values[plain] = values.get(plain, getattr(self, plain)) + getattr(self, key)
        return replace(self, **values)

    def softened(self, steepest: Array) -> "Friction":
        """With no curve over the speed sharper than `steepest`, in s/rad."""
        slopes = (key for key, each in FIELDS.items() if each.is_shape and each.unit == "s/rad")
        return replace(self, **{key: getattr(self, key).clip(max=steepest) for key in slopes})

    def torque(self, speed: Array, load: Array, state: Array, temperature: Array = None) -> Array:
        """τ as above, for (..., n) arrays. Without a temperature, the reference holds."""
        z, y, film = jnp.split(state, STATES, axis=-1)
        direction, pressure, dry = jnp.tanh(self.sharpness * speed), jnp.abs(load), 1 - film
        breakaway = self.stribeck * jnp.exp(-jnp.square(speed / self.stribeck_speed))
        sticking = (self.adhesion + self.adhesion_load * pressure) * dry
        torque = (
            self.offset
            + self.viscous * speed
            + self.degressive * jnp.tanh(self.degressive_sharpness * speed)
            + (self.coulomb + self.load * pressure + breakaway) * direction
            + (self.memory + self.memory_load * pressure + sticking) * z
            + (self.windup + self.windup_adhesion * dry) * y
        )
        if temperature is None:
            return torque
        per_kelvin = self.viscous_temperature * speed + self.coulomb_temperature * direction
        return torque + (temperature - REFERENCE_TEMPERATURE) * per_kelvin

    def advance(self, state: State, speed: JointVector, dt: Scalar) -> State:
        """The state after `dt` seconds at `speed`. Exact, and so stable for any step."""
        travel = jnp.abs(speed) * dt
        decays = (travel / self.presliding, travel / self.windup_travel, dt / self.film_time)
        target = self.steady_state(speed)
        return target + (state - target) * jnp.exp(-jnp.concatenate(decays, axis=-1))

    def steady_state(self, speed: Array) -> Array:
        """The state after a long time at `speed`."""
        film = 1 - jnp.exp(-jnp.abs(speed) / self.film_speed)
        return jnp.concatenate([jnp.sign(speed), jnp.sign(speed), film], axis=-1)


FIELDS = declarations(Friction)


def using(signal: str) -> tuple[str, ...]:
    """The coefficients whose terms read "load", "state" or "temperature"."""
    return tuple(key for key, each in FIELDS.items() if signal in each.uses and each.linear)


SETUP_KEYS = tuple(key for key in FIELDS if key not in using("temperature"))
