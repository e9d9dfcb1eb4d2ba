"""Dry friction that truly sticks, as part of an implicit step."""

from typing import NamedTuple

import jax.numpy as jnp

from torquefit.mechanics.rigid_body import solve_inertia
from torquefit.numerics.arrays import JointMatrix, JointVector, Scalar

# MuJoCo's defaults (solref 0.02 s, solimp 0.9 to 0.95) brake a held joint at this rate in 1/s,
# and let a tenth of the torque through.
_CREEP_RATE, _CREEP_SOFTNESS = 2 / (0.95 * 0.02), 1 / 9
_SWEEPS = 2


class DryFriction(NamedTuple):
    """The most torque that friction can oppose, and how much it creeps as MuJoCo's does, 0 to 1."""

    limit: JointVector
    creep: JointVector

    def solve(
        self,
        mass: JointMatrix,
        torque: JointVector,
        qd: JointVector,
        guess: JointVector,
        dt: Scalar,
    ) -> JointVector:
        """Δ in M Δ = τ − f, where f stops each joint within `dt` at q̈ = guess + Δ if it can.

        The first solve is exact if every joint slides. Projected Gauss-Seidel sweeps then bring
        the joints that stick to rest.
        """
        stop = -qd * (1 / dt + self.creep * jnp.minimum(_CREEP_RATE - 1 / dt, 0.0)) - guess
        own, firmness = jnp.diagonal(mass), 1 / (1 + _CREEP_SOFTNESS * self.creep)
        first = jnp.clip(firmness * (torque - own * stop), -self.limit, self.limit)
        change, mobility = list(solve_inertia(mass, torque - first)), 1 / own
        for i in list(range(len(own))) * _SWEEPS:
            others = sum(mass[i, j] * each for j, each in enumerate(change) if j != i)
            free, limit = torque[i] - others, self.limit[i]
            friction = jnp.clip(firmness[i] * (free - own[i] * stop[i]), -limit, limit)
            change[i] = (free - friction) * mobility[i]
        return jnp.stack(change)
