"""The hydraulic weight counterbalance of heavy arms, thesis (4.15) to (4.19)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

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
    anchor_distance: Any
    crank_radius: Any
    piston_area: Any
    pressure: Any
    gas_volume: Any
    dead_centre: Any

    def energy(self, angle: Any) -> Array:
        """The work done on the gas at constant temperature, −p₀ V ln(1 − A · stroke / V), in J."""
        far, crank = self.anchor_distance, self.crank_radius
        length = jnp.sqrt(far**2 + crank**2 - 2 * far * crank * jnp.cos(angle - self.dead_centre))
        displaced = self.piston_area * (length - (far - crank)) / self.gas_volume
        return -self.pressure * self.gas_volume * jnp.log1p(-displaced)

    def torque(self, angle: Any) -> Array:
        """τ = d energy / dq, in Nm."""
        return jax.jvp(self.energy, (angle,), (jnp.ones_like(angle),))[1]
