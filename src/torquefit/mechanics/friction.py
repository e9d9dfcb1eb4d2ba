"""Friction of geared drives, on the link side."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.numerics.stored import stored

REFERENCE_TEMPERATURE = 25.0
STATES = 3
"""Per joint. The flat state is all joints' z, then their y, then their film; it starts at zero."""

STATE_SHAPES = {"presliding": 1e-4, "windup_travel": 1e-2, "film_speed": 0.01, "film_time": 0.5}
DEFAULT_SHAPES = {
    "sharpness": 100.0,
    "degressive_sharpness": 5.0,
    "stribeck_speed": 0.05,
    **STATE_SHAPES,
}
"""The fields that τ is not linear in, with the values that stand where none is known."""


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
    adhesion: Any
    adhesion_load: Any
    film_speed: Any
    film_time: Any
    windup: Any
    windup_adhesion: Any
    windup_travel: Any
    viscous_temperature: Any
    coulomb_temperature: Any

    @classmethod
    def of(cls, joints: int, **values: Any) -> "Friction":
        """Friction with the given scalars or (n,) arrays, and no other terms."""
        fields = dict.fromkeys(cls.__dataclass_fields__, 0.0) | DEFAULT_SHAPES | values
        return cls(**{name: np.zeros(joints) + value for name, value in fields.items()})

    def torque(self, speed: Any, load: Any, state: Any, temperature: Any = None) -> Array:
        """τ as above, (n,). Without a temperature, the reference holds."""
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

    def advance(self, state: Any, speed: Any, dt: Any) -> Array:
        """The state after `dt` seconds at `speed`. Exact, and so stable for any step."""
        travel = jnp.abs(speed) * dt
        decays = (travel / self.presliding, travel / self.windup_travel, dt / self.film_time)
        target = self.steady_state(speed)
        return target + (state - target) * jnp.exp(-jnp.concatenate(decays, axis=-1))

    def steady_state(self, speed: Any) -> Array:
        """The state after a long time at `speed`."""
        film = 1 - jnp.exp(-jnp.abs(speed) / self.film_speed)
        return jnp.concatenate([jnp.sign(speed), jnp.sign(speed), film], axis=-1)
