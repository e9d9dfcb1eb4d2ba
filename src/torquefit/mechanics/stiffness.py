"""The stiffness of gearboxes, thesis (4.3) to (4.14)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from torquefit.numerics.arrays import Array, JointVector
from torquefit.numerics.stored import stored
from torquefit.robot.setup.drive import ElasticSetup
from torquefit.robot.setup.root import Setup

# From its starting bound, Newton's method reaches rounding in this many steps for c φ s < 1e4.
_NEWTON_STEPS = 10


@stored("elasticity")
class Elasticity(eqx.Module):
    """A gearbox's torque τ = spring(Δ) + damping · dΔ/dt at the deflection Δ = θ/gear − K q.

    With c = stiffness and the play φ = backlash + lost_motion, each counted from the centre to one
    side, `curves` names every drive's spring:

    - "piecewise", (4.5) made continuous: zero within the backlash, the slope
      `lost_motion_stiffness` through the lost motion, and c beyond.
    - "smooth", (4.10) to (4.12): the ramp response of `orders` equal lags, made odd by
      tanh(smooth_sharpness · Δ).
    - "inverse": the curve whose inverse is (4.14), Δ = τ/c + φ tanh(inverse_sharpness · τ / 2).
    - "rigid": no deflection; the drive's other values mean nothing.

    `link_friction` is the share of a drive's friction that acts after the spring; (4.1b) has 1.
    `encoder_offset` is what the motor's encoder reads above the link's without deflection.
    Every field has one entry per drive, in Nm, rad and s, on the link side.
    """

    curves: tuple[str, ...] = eqx.field(static=True)
    orders: tuple[int, ...] = eqx.field(static=True)
    stiffness: JointVector
    backlash: JointVector
    lost_motion: JointVector
    lost_motion_stiffness: JointVector
    smooth_sharpness: JointVector
    inverse_sharpness: JointVector
    damping: JointVector
    link_friction: JointVector
    encoder_offset: JointVector

    @classmethod
    def of(cls, drives: Sequence[ElasticSetup | None]) -> "Elasticity":
        """From one section per drive, None for a rigid one. So is one without a stiffness."""
        rigid = ElasticSetup(stiffness=1.0, curve="rigid")
        rows = [_completed(drive if drive and drive.stiffness else rigid) for drive in drives]
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        curves, orders = tuple(columns.pop("curve")), tuple(columns.pop("order"))
        return cls(curves, orders, **{key: np.array(x, float) for key, x in columns.items()})

    def drive(self, index: int) -> ElasticSetup:
        """One drive's values as a section of the setup file."""
        keys = ElasticSetup.model_fields.keys() - {"curve", "order"}
        values: dict[str, Any] = {key: float(getattr(self, key)[index]) for key in keys}
        return ElasticSetup.model_validate(
            {"curve": self.curves[index], "order": self.orders[index], **values}
        )

    @property
    def elastic(self) -> np.ndarray:
        """(n,) whether each drive deflects."""
        return np.array(self.curves) != "rigid"

    @property
    def play(self) -> JointVector:
        """φ, the thesis's effective backlash."""
        return self.backlash + self.lost_motion

    def deflection(self, torque: Array) -> Array:
        """Δ by (4.14), whichever curve the drive has; zero for a rigid one."""
        crossing = self.play * jnp.tanh(self.inverse_sharpness / 2 * torque)
        return jnp.where(self.elastic, torque * (1 / self.stiffness) + crossing, 0.0)

    def compliance(self, torque: Array) -> Array:
        """dΔ/dτ of (4.14)."""
        return with_slope(self.deflection, torque)[1]

    def torque(self, deflection: Array) -> Array:
        """The spring's torque at `deflection`."""
        # (4.14) is concave, so Newton's method rises to the root from this lower bound.
        size, softest = (
            jnp.abs(deflection),
            1 / self.stiffness + self.play * self.inverse_sharpness / 2,
        )
        bound = jnp.maximum(size / softest, (size - self.play) * self.stiffness)
        guess = jax.lax.stop_gradient(jnp.sign(deflection) * bound)
        return jax.lax.fori_loop(
            0, _NEWTON_STEPS, lambda _, x: self.tangent(deflection, x)[0], guess
        )

    def tangent(self, deflection: Array, guess: Array) -> tuple[Array, Array]:
        """The spring's torque and its slope. "inverse" is linearised at the torque `guess`."""
        curves = np.array(self.curves)
        reached, compliance = with_slope(self.deflection, guess)
        slope = jnp.where(curves == "inverse", 1 / jnp.where(self.elastic, compliance, 1.0), 0.0)
        torque = jnp.where(curves == "inverse", guess + slope * (deflection - reached), 0.0)
        for name, curve in (("piecewise", self._piecewise), ("smooth", self._smooth)):
            if name in self.curves:
                value, rise = with_slope(curve, deflection)
                torque = jnp.where(curves == name, value, torque)
                slope = jnp.where(curves == name, rise, slope)
        return torque, slope

    def _piecewise(self, deflection: Array) -> Array:
        def beyond(edge: Array) -> Array:
            return jnp.where(
                jnp.abs(deflection) >= edge, deflection - jnp.sign(deflection) * edge, 0.0
            )

        soft = self.lost_motion_stiffness
        return soft * beyond(self.backlash) + (self.stiffness - soft) * beyond(self.play)

    def _smooth(self, deflection: Array) -> Array:
        """For x ≥ 0 and u = p x / φ, the response is c (x − φ + φ e⁻ᵘ Σₖ (1 − k/p) uᵏ / k!)."""
        orders, loose = np.array(self.orders), self.play > 0
        sign = jnp.tanh(self.smooth_sharpness * deflection)
        size = deflection * sign
        u = jnp.minimum(orders * size / jnp.where(loose, self.play, 1.0), 700.0)
        series = jnp.zeros(len(orders))
        for k in reversed(range(orders.max())):
            series = series * u + np.maximum(1 - k / orders, 0.0) / float(math.factorial(k))
        response = sign * (size - self.play * (1 - jnp.exp(-u) * series))
        return self.stiffness * jnp.where(loose, response, deflection)


def with_slope(curve: Callable[[Any], Any], at: Any) -> tuple[Any, Any]:
    """The value and the derivative of a function that treats each entry of `at` by itself."""
    at = jnp.asarray(at, float)
    return jax.jvp(curve, (at,), (jnp.ones_like(at),))


def elasticity_of(setup: Setup, joints: Sequence[str]) -> Elasticity | None:
    """The stiffness that the setup file states for `joints`; None if all are rigid."""
    elasticity = Elasticity.of([setup.joint(name).elastic for name in joints])
    return elasticity if elasticity.elastic.any() else None


def _completed(drive: ElasticSetup) -> dict[str, Any]:
    """The section with what it leaves open assumed; docs/resonances.md lists that."""
    play, stiffness = drive.backlash + drive.lost_motion or 1.0, drive.stiffness or 1.0
    assumed = {
        "lost_motion_stiffness": stiffness / 5,
        "smooth_sharpness": 300 / play,
        "inverse_sharpness": 40 / (stiffness * play),
    }
    return assumed | drive.model_dump(exclude_none=True)
