"""What a network is told about each joint's present and past motion."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.numerics.stored import stored

SMALLEST_SPEED = 0.01
SMALLEST_ACCELERATION = 0.05


@stored("joint_history")
class History(eqx.Module):
    """A fixed bank of stable filters for each joint, and the features made of them.

    Every state obeys dx/dt = rate · (target − x) and stays in [−1, 1]:

        reversal over a travel l:  rate = |v| / l,  target = sign(v)   (Dahl's friction state)
        recent direction:          rate = 1 / T,    target = sign(v), smoothed
        recent rest:               rate = 1 / T,    target = 1 at rest and 0 in motion

    They are integrated exactly for a held input, so that a model fitted at one sampling rate runs
    at another. Nothing in the bank is trained, which makes training a plain regression.

    Attributes:
        speed: (n,) a typical speed; `acceleration` likewise. Features are relative to them.
        travels: The lengths l, in rad or m.
        direction_times: The T of the second kind in s; `rest_times` of the third.
    """

    speed: Any
    acceleration: Any
    travels: Any
    direction_times: Any
    rest_times: Any

    @classmethod
    def of(cls, qd: np.ndarray, qdd: np.ndarray) -> "History":
        """The bank for motion like these rows, (rows, n)."""
        return cls(
            speed=np.maximum(qd.std(axis=0), SMALLEST_SPEED),
            acceleration=np.maximum(qdd.std(axis=0), SMALLEST_ACCELERATION),
            travels=np.geomspace(3e-6, 0.1, 6),
            direction_times=np.geomspace(0.04, 2.5, 4),
            rest_times=np.array([1.0, 5.0]),
        )

    def initial_state(self) -> np.ndarray:
        """(n, filters) zeros: nothing is known of the past."""
        filters = len(self.travels) + len(self.direction_times) + len(self.rest_times)
        return np.zeros((len(self.speed), filters))

    def advance(self, state: Any, qd: Any, qdd: Any, dt: Any) -> Array:
        """The state at the end of `dt` seconds, when the motion is `qd` and `qdd`."""
        qd = qd - qdd * dt / 2  # The mean over the step, which matters in slow logs.
        speed = (qd / self.speed)[:, None]
        kinds = (
            (jnp.sign(speed), jnp.abs(qd)[:, None] * dt / self.travels),
            (jnp.tanh(1e3 * speed), dt / self.direction_times),
            (jnp.exp(-300 * jnp.abs(speed)), dt / self.rest_times),
        )
        ends = np.cumsum([len(self.travels), len(self.direction_times)])
        return jnp.hstack(
            [
                target + (old - target) * jnp.exp(-elapsed)
                for old, (target, elapsed) in zip(jnp.split(state, ends, 1), kinds, strict=True)
            ]
        )

    def features(self, state: Any, q: Any, qd: Any, qdd: Any) -> Array:
        """(n, features), each of order one.

        Friction changes over decades of speed, so speed and acceleration also come on
        logarithmic scales. v / |v̇| is the time to or since a reversal.
        """
        speed, acceleration = qd / self.speed, qdd / self.acceleration
        reversal = qd / (jnp.abs(qdd) + 1e-3 * self.acceleration)
        present = (
            q,
            *(speed, jnp.arcsinh(30 * speed), jnp.arcsinh(1e3 * speed), jnp.tanh(1e4 * speed)),
            *(acceleration, jnp.arcsinh(30 * acceleration)),
            *(jnp.tanh(reversal / 0.07), jnp.tanh(reversal / 0.3)),
        )
        return jnp.hstack([jnp.stack(present, axis=1), state])
