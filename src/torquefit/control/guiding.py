"""Hand guiding: the torque that carries the robot's weight and most of its friction.

    τ = g(q) + offset + sign(q̇) · min(share · F, sure F − error)

F is the model's friction at this speed and load. The help stays below the true friction even
where the fit is off, so a released robot stops. It reads no acceleration, which would make an
elastic gear chatter.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import JointVector, Scalar

SHARE = 0.8
"""Of the friction, to cancel by default."""
_SURE = 0.85
"""Of the fitted dry friction. It varies by about the rest with the temperature and the angle."""
_SURE_VISCOUS = 0.5
"""Of the fitted viscous friction, which halves as a cold gearbox warms up."""
_UNFITTED = 0.5
"""Of what would be sure, for friction that is only stated."""
_SLIDING = 0.15
"""In rad/s, or a quarter in m/s. Filtered logs blur friction below it, so its dry level holds."""
_DEAD_BAND = (0.002, 0.01)
"""In the same unit: no help below the first, and all of it from the second."""


class Guide(eqx.Module):
    """`error`, (n,) in Nm, is how wrong the model's torque may be; NaN if it was never scored."""

    model: PhysicalModel
    error: JointVector

    @classmethod
    def of(cls, model: PhysicalModel, about: Mapping[str, Any], whole: bool) -> Self:
        """From a model file's facts: the held-out error, without the torque sensor's noise.

        Unless `model` is the `whole` that was scored, it is as wrong as its own misfit, if that is
        more.
        """
        rmse = np.array([about.get("rmse", {}).get(name) for name in model.joints], float)
        misfits = [about.get("misfit", {}).get(name, {}) for name in model.joints]
        noise, size = (np.array([x.get(key) for x in misfits], float) for key in ("noise", "size"))
        error = rmse if whole else np.maximum(rmse, size)
        return cls(model, np.sqrt(np.maximum(error**2 - np.nan_to_num(noise) ** 2, 0.0)))

    def torque(self, q: JointVector, qd: JointVector, share: Scalar) -> JointVector:
        """The torque to command at the measured `q` and `qd`."""
        model, weight = self.model, self.model.gravity_torque(q)
        speed = model.coupling @ qd
        # The rise of friction towards rest is its least certain part, and is not cancelled.
        friction = replace(model.friction.sliding(), stribeck=np.zeros(len(self.error)))
        unit, size = np.where(model.tree.prismatic, 0.25, 1.0), jnp.abs(speed)
        measured = jnp.maximum(size, _SLIDING * unit)
        dry = friction.torque(measured, model.drive_load(weight), model.initial_state())
        dry, viscous = dry - friction.offset - friction.viscous * measured, friction.viscous * size
        sure = _SURE * dry + jnp.minimum(_SURE_VISCOUS * viscous, viscous)
        error = np.nan_to_num(self.error) @ np.abs(np.linalg.inv(model.coupling))
        most = np.where(np.isnan(self.error), _UNFITTED, 1.0) * sure - error
        begun = jnp.clip((size / unit - _DEAD_BAND[0]) / np.ptp(_DEAD_BAND), 0.0, 1.0)
        cancelled = begun * jnp.maximum(jnp.minimum(share * (dry + viscous), most), 0.0)
        return weight + (friction.offset + jnp.sign(speed) * cancelled) @ model.coupling
