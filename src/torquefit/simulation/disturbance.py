"""A random torque that stands in for what a model leaves unexplained."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, Float, JointVector, Scalar

_WAVES = 4
_BAND = (0.1, 3.0)
"""In Hz. Model errors follow the motion, and this is where the motions of robot arms lie."""


class Disturbance(NamedTuple):
    """τ(t) = Σₖ amplitudeₖ sin(frequencyₖ t + phaseₖ) on each joint, in Nm and rad/s."""

    amplitude: Float[Array, "waves n"]
    frequency: Float[Array, "waves n"]
    phase: Float[Array, "waves n"]

    @classmethod
    def drawn(cls, rms: JointVector, rng: np.random.Generator) -> "Disturbance":
        """Waves with the root mean square `rms`, one in each logarithmic part of the band."""
        shape, (low, high) = (_WAVES, len(rms)), np.log(2 * np.pi * np.array(_BAND))
        place = (np.arange(_WAVES)[:, None] + rng.random(shape)) / _WAVES
        amplitude = np.broadcast_to(rms * np.sqrt(2 / _WAVES), shape)
        return cls(amplitude, np.exp(low + (high - low) * place), rng.uniform(0, 2 * np.pi, shape))

    def torque(self, time: Scalar) -> JointVector:
        """At `time`, in s."""
        return jnp.sum(self.amplitude * jnp.sin(self.frequency * time + self.phase), axis=0)
