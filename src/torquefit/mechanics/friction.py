"""Friction of geared drives, on the link side."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.numerics.stored import stored

REFERENCE_TEMPERATURE = 25.0


@stored("friction")
class Friction(eqx.Module):
    """Friction at speed v, transmitted torque L, temperature T and presliding state z.

        τ = offset + viscous·v + degressive·tanh(degressive_sharpness·v)
            + (coulomb + load·|L| + stribeck·exp(−(v / stribeck_speed)²))·tanh(sharpness·v)
            + (memory + memory_load·|L|)·z
            + (T − 25 °C)·(viscous_temperature·v + coulomb_temperature·tanh(sharpness·v))

        dz/dt = (v − |v|·z) / presliding

    The thesis's (2.3) and (4.20) are the first terms. z is Dahl's state: it lies in [−1, 1],
    turns over within a few `presliding` of travel, and keeps its value at rest, as real gearboxes
    keep their last torque. Every field is (n,), in Nm, rad, s and K. Each joint's torque depends
    on that joint's values alone, and an unused term has a zero coefficient.
    """

    offset: Any
    viscous: Any
    coulomb: Any
    sharpness: Any
    degressive: Any
    degressive_sharpness: Any
    stribeck: Any
    stribeck_speed: Any
    load: Any
    memory: Any
    memory_load: Any
    presliding: Any
    viscous_temperature: Any
    coulomb_temperature: Any

    @classmethod
    def of(cls, joints: int, **values: Any) -> "Friction":
        """Friction with the given scalars or (n,) arrays, and no other terms."""
        fields = dict.fromkeys(cls.__dataclass_fields__, 0.0) | DEFAULT_SHAPES | values
        return cls(**{name: np.zeros(joints) + value for name, value in fields.items()})

    def torque(self, speed: Any, load: Any, state: Any, temperature: Any = None) -> Array:
        """τ as above, (n,). Without a temperature, the reference holds."""
        direction = jnp.tanh(self.sharpness * speed)
        pressure = jnp.abs(load)
        breakaway = self.stribeck * jnp.exp(-jnp.square(speed / self.stribeck_speed))
        torque = (
            self.offset
            + self.viscous * speed
            + self.degressive * jnp.tanh(self.degressive_sharpness * speed)
            + (self.coulomb + self.load * pressure + breakaway) * direction
            + (self.memory + self.memory_load * pressure) * state
        )
        if temperature is None:
            return torque
        per_kelvin = self.viscous_temperature * speed + self.coulomb_temperature * direction
        return torque + (temperature - REFERENCE_TEMPERATURE) * per_kelvin

    def advance(self, state: Any, travel: Any) -> Array:
        """z after `travel` in one direction. Exact, and so stable for a step of any length."""
        target = jnp.sign(travel)
        return target + (state - target) * jnp.exp(-jnp.abs(travel) / self.presliding)


DEFAULT_SHAPES = {
    "sharpness": 100.0,
    "degressive_sharpness": 5.0,
    "stribeck_speed": 0.05,
    "presliding": 1e-3,
}
"""The fields that τ is not linear in, with the values that stand where none is known."""
