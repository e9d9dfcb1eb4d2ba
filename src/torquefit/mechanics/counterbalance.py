"""The hydraulic weight counterbalance of heavy arms, thesis (4.15) to (4.19)."""

from dataclasses import field

import equinox as eqx
import jax
import jax.numpy as jnp

from torquefit.mechanics.terms import declared
from torquefit.numerics.arrays import Array, Scalar
from torquefit.numerics.stored import stored


@stored("counterbalance")
class Counterbalance(eqx.Module):
    """A cylinder between a fixed anchor and a crank on joint number `joint`, pressing on gas.

    With D = anchor_distance and k = crank_radius in m, A = piston_area in m², and the gas at
    p₀ = pressure in Pa and V = gas_volume in m³ when the cylinder is shortest:

        stroke = sqrt(D² + k² − 2 D k cos(q − dead_centre)) − (D − k)
        p = p₀ V / (V − A · stroke)
        τ = p A · d stroke / dq

    The last factor is the thesis's lever h(q). τ stands beside g(q) in the equation of motion.
    """

    joint: int = eqx.field(static=True)
    anchor_distance: Scalar
    crank_radius: Scalar
    piston_area: Scalar
    pressure: Scalar = field(metadata=declared("Pa", 0.3))
    # Much less gas than stated would be squeezed to nothing within the stroke.
    gas_volume: Scalar = field(metadata=declared("m³", 0.3, linear=False, limits=(0.8, 5)))
    dead_centre: Scalar = field(
        metadata=declared(
            "rad", 0.03, signed=True, linear=False, limits=(-0.2, 0.2), absolute=True, centred=True
        )
    )

    def energy(self, angle: Array) -> Array:
        """The work done on the gas at constant temperature, −p₀ V ln(1 − A · stroke / V), in J."""
        far, crank = self.anchor_distance, self.crank_radius
        length = jnp.sqrt(far**2 + crank**2 - 2 * far * crank * jnp.cos(angle - self.dead_centre))
        displaced = self.piston_area * (length - (far - crank)) / self.gas_volume
        return -self.pressure * self.gas_volume * jnp.log1p(-displaced)

    def torque(self, angle: Array) -> Array:
        """τ = d energy / dq, in Nm."""
        return jax.jvp(self.energy, (angle,), (jnp.ones_like(angle),))[1]
