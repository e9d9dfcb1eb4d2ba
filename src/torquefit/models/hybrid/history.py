"""What a network is told about each joint's present and past motion."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float, JointRows, JointVector, Scalar
from torquefit.numerics.stored import stored

SMALLEST_SPEED, SMALLEST_ACCELERATION = 0.01, 0.05
"""Floors in SI units, so that the noise of a joint that stood still is not magnified."""
SLOW, CREEPING, STICKING = 30.0, 1e3, 1e4
"""Magnifications of the relative speed, one for each regime of friction."""
AT_REST = 300.0
"""A joint rests below about 1 / AT_REST of its typical speed."""
REVERSAL_TIMES = (0.07, 0.3)
"""s: how long before and after a reversal friction is still changing over."""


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
        speed: A typical speed; `acceleration` likewise. Features are relative to them.
        travels: The lengths l, in rad or m.
        direction_times: The T of the second kind in s; `rest_times` of the third.
    """

    speed: JointVector
    acceleration: JointVector
    travels: Float[Array, " travels"]
    direction_times: Float[Array, " directions"]
    rest_times: Float[Array, " rests"]

    @classmethod
    def of(cls, qd: JointRows, qdd: JointRows) -> "History":
        """The bank for motion like these rows."""
        return cls(
            speed=np.maximum(qd.std(axis=0), SMALLEST_SPEED),
            acceleration=np.maximum(qdd.std(axis=0), SMALLEST_ACCELERATION),
            travels=np.geomspace(3e-6, 0.1, 6),
            direction_times=np.geomspace(0.04, 2.5, 4),
            rest_times=np.array([1.0, 5.0]),
        )

    def without_filters(self) -> "History":
        """The same typical sizes, for features of the present alone."""
        return History(self.speed, self.acceleration, *np.zeros((3, 0)))

    def initial_state(self) -> Float[Array, "n filters"]:
        """Zeros: nothing is known of the past."""
        filters = len(self.travels) + len(self.direction_times) + len(self.rest_times)
        return np.zeros((len(self.speed), filters))

    def advance(
        self, state: Float[Array, "n filters"], qd: JointVector, qdd: JointVector, dt: Scalar
    ) -> Float[Array, "n filters"]:
        """The state at the end of `dt` seconds, when the motion is `qd` and `qdd`."""
        qd = qd - qdd * dt / 2  # The mean over the step, which matters in slow logs.
        speed = (qd / self.speed)[:, None]
        kinds = (
            (jnp.sign(speed), jnp.abs(qd)[:, None] * dt / self.travels),
            (jnp.tanh(CREEPING * speed), dt / self.direction_times),
            (jnp.exp(-AT_REST * jnp.abs(speed)), dt / self.rest_times),
        )
        ends = np.cumsum([len(self.travels), len(self.direction_times)])
        return jnp.hstack(
            [
                target + (old - target) * jnp.exp(-elapsed)
                for old, (target, elapsed) in zip(jnp.split(state, ends, 1), kinds, strict=True)
            ]
        )

    def features(
        self, state: Float[Array, "n filters"], q: JointVector, qd: JointVector, qdd: JointVector
    ) -> Float[Array, "n features"]:
        """Each joint's features, all of order one.

        Friction changes over decades of speed, so speed and acceleration also come on
        logarithmic scales. v / |v̇| is the time to or since a reversal.
        """
        speed, acceleration = qd / self.speed, qdd / self.acceleration
        reversal = qd / (jnp.abs(qdd) + self.acceleration / CREEPING)
        present = (
            *(q, speed, jnp.arcsinh(SLOW * speed), jnp.arcsinh(CREEPING * speed)),
            *(jnp.tanh(STICKING * speed), acceleration, jnp.arcsinh(SLOW * acceleration)),
            *(jnp.tanh(reversal / time) for time in REVERSAL_TIMES),
        )
        return jnp.hstack([jnp.stack(present, axis=1), state])
