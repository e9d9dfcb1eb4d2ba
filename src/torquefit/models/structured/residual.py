"""Output residuals: a regression for each joint on what a base model leaves, survey 3.3."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.logs.motion import Motion
from torquefit.mechanics import rigid_body
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.gp import GaussianProcess
from torquefit.models.structured.scales import Scales
from torquefit.numerics.stored import stored

OWN = 5
"""The leading inputs of a joint's regression, which describe that joint alone."""


def joint_inputs(scales: Scales, motion: Motion, state: Any, base: Any) -> Array:
    """(n, OWN + 4 n), a row for each joint's regression.

    A row holds the joint's direction, speed, acceleration, friction state and base torque, and
    then the whole robot's pose, speed and acceleration.
    """
    count = len(scales.torque)
    speed, push = motion.qd / scales.speed, motion.qdd / scales.acceleration
    memory = state[:count] if len(state) else jnp.zeros(count)
    own = jnp.stack([scales.direction(motion.qd), speed, push, memory, base / scales.torque], 1)
    shared = jnp.concatenate([scales.pose(motion.q), speed, push])
    return jnp.concatenate([own, jnp.broadcast_to(shared, (count, len(shared)))], axis=1)


def recursive_inputs(inputs: Any, joint: int, carried: Any, xp: Any = jnp) -> Any:
    """A joint's own inputs, its own pose, and the scaled torque of the joints that it carries."""
    count = inputs.shape[-2]
    own = inputs[..., joint, np.array([*range(OWN), OWN + joint, OWN + count + joint])]
    return xp.concatenate([own, carried[..., None]], axis=-1)


class Corrected(TorqueModel):
    """A model that adds a learned torque to `base`, and shares its state and its mechanics."""

    base: eqx.AbstractVar[TorqueModel]

    @property
    def joints(self) -> tuple[str, ...]:
        return self.base.joints

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.base.inputs

    @property
    def physical(self) -> PhysicalModel | None:
        return self.base.physical

    @property
    def has_forward_dynamics(self) -> bool:
        return self.base.has_forward_dynamics

    @property
    def typical_pose(self) -> Any:
        return self.base.typical_pose

    def initial_state(self) -> Any:
        return self.base.initial_state()

    def mass_matrix(self, q: Any) -> Array:
        return self.base.mass_matrix(q)


@stored("rigid_kernel")
class RigidKernel(eqx.Module):
    """What the kernel Φ(x) W Φ(x′)ᵀ of survey (62) adds to the posterior of (63).

    Attributes:
        change: (B, 10) the posterior mean of the inertial parameters, less the base model's.
        covariance: (10 B, 10 B) their posterior covariance.
        overlap: For each joint, (M, 10 B): the weights with which its GP imitates Φ.
    """

    change: Any
    covariance: Any
    overlap: tuple[Any, ...]


@stored("gp_residual")
class GPResidual(Corrected):
    """τ = base + a Gaussian process for each joint, survey (61). GPs work in typical torques.

    Attributes:
        carried: For the recursive model, the joints that each joint carries directly. Their
            predicted torque is then an input, in place of the other joints' motion.
    """

    base: TorqueModel
    scales: Scales
    processes: tuple[GaussianProcess, ...]
    carried: tuple[tuple[int, ...], ...] | None = eqx.field(static=True, default=None)
    rigid_kernel: RigidKernel | None = None

    @property
    def typical_pose(self) -> Any:
        return self.scales.centre

    def step(self, state: Any, motion: Motion, dt: Any) -> tuple[Array, Array]:
        state, base = self.base.step(state, motion, dt)
        return state, base + self._learned(state, motion, base)[0]

    def details(self, state: Any, motion: Motion, dt: Any) -> dict[str, Array]:
        """ "learned", and "std": the deviation of a measured torque about the prediction."""
        state, base = self.base.step(state, motion, dt)
        learned, inputs = self._learned(state, motion, base)
        pairs = list(zip(self.processes, inputs, strict=True))
        variance = jnp.stack([gp.variance(x) + gp.noise for gp, x in pairs])
        if self.rigid_kernel and self.physical:
            regressor = rigid_body.regressor(self.physical.tree, self.physical.gravity, *motion[:3])
            imitated = [
                gp.kernel(x, gp.points) @ overlap
                for (gp, x), overlap in zip(pairs, self.rigid_kernel.overlap, strict=True)
            ]
            left = regressor / self.scales.torque[:, None] - jnp.stack(imitated)
            variance += ((left @ self.rigid_kernel.covariance) * left).sum(axis=1)
        return {"learned": learned, "std": self.scales.torque * jnp.sqrt(variance)}

    def _learned(self, state: Any, motion: Motion, base: Array) -> tuple[Array, list[Any]]:
        """The learned torque, and the inputs of each process."""
        table = joint_inputs(self.scales, motion, state, base)
        inputs, learned = list(table), dict[int, Array]()
        for joint in tips_first(self.carried) if self.carried else range(len(inputs)):
            if self.carried:
                total = [table[j, OWN - 1] + learned[j] for j in self.carried[joint]]
                inputs[joint] = recursive_inputs(table, joint, sum(total, jnp.zeros(())))
            learned[joint] = self.processes[joint](inputs[joint])
        torque = self.scales.torque * jnp.stack([learned[j] for j in range(len(inputs))])
        if self.rigid_kernel and self.physical:
            torque += rigid_body.inverse_dynamics(
                self.physical.tree, self.rigid_kernel.change, self.physical.gravity, *motion[:3]
            )
        return torque, inputs


def tips_first(carried: tuple[tuple[int, ...], ...]) -> list[int]:
    """The joints, each after all that it carries."""

    def height(joint: int) -> int:
        return 1 + max(map(height, carried[joint]), default=0)

    return sorted(range(len(carried)), key=height)
