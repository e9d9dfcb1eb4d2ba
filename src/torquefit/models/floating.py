"""`Equations` with a floating base, whose position and velocity come before the joints'."""

from dataclasses import dataclass
from typing import NoReturn

import jax.numpy as jnp
import numpy as np

from torquefit.errors import InputError
from torquefit.mechanics import rigid_body
from torquefit.mechanics.joints import FREE_POSITIONS, FREE_VELOCITIES, free_motion, skew
from torquefit.models.equations import Equations
from torquefit.models.legged import JointResidual, drive_torque
from torquefit.numerics.arrays import Array, Positions, Velocities


@dataclass(frozen=True)
class FloatingEquations(Equations):
    """`model` is a physical one over a floating tree. A force on the base is in its own axes."""

    learned: JointResidual | None = None

    @property
    def body_order(self) -> np.ndarray:
        """The trunk, and then the others as with a fixed base."""
        order = super().body_order
        return np.r_[0, order[order != 0]]

    @property
    def _places(self) -> np.ndarray:
        return np.r_[np.arange(FREE_VELOCITIES), FREE_VELOCITIES + super()._places]

    def _spread(self, *vectors: Array) -> list[Array]:
        if self.joints == self.model.joints:
            return list(vectors)
        places, rest = super()._places, jnp.zeros(len(self.model.joints))
        parts = (jnp.split(x, [len(x) - len(places)]) for x in vectors)
        return [jnp.concatenate([base, rest.at[places].set(own)]) for base, own in parts]

    def _rotors(self) -> Array:
        return jnp.pad(self.rigid.rotor_matrix(), (FREE_VELOCITIES, 0))

    def _by_velocity(self, q: Positions, by_q: Array) -> Array:
        """The base moves along its own axes, as in its velocity: ṗ = R v, and 2 ṡ = s ⊗ ω."""
        turning = jnp.vstack([q[6] * np.eye(3) + skew(q[3:6]), -q[3:6]]) / 2
        moving = free_motion(q[:FREE_POSITIONS])[0]
        return jnp.hstack([by_q[:, :3] @ moving, by_q[:, 3:7] @ turning, by_q[:, FREE_POSITIONS:]])

    def torque(self, q: Positions, qd: Velocities, qdd: Velocities, **_: Array) -> Velocities:
        """With the drives' friction and springs, and whatever was learned."""
        rigid, motion = self.rigid, self._spread(q, qd, qdd)
        links = rigid_body.inverse_dynamics(
            rigid.tree, rigid.loaded_inertia, rigid.gravity, *motion
        )
        q, qd, qdd = (x[-len(rigid.joints) :] for x in motion)
        state = rigid.friction.steady_state(rigid.coupling @ qd)
        drives = drive_torque(rigid, q, qd, qdd, state, links[FREE_VELOCITIES:])
        drives += self.learned(q, qd, qdd, jnp) if self.learned else 0.0
        return links.at[FREE_VELOCITIES:].add(drives)[self._places]

    def step(self, *_: Array, **__: Array) -> NoReturn:
        raise InputError("A model with a floating base has no memory. Use `torque` without `time`.")
