"""Output residuals: a regression for each joint on what a base model leaves, survey 3.3."""

from types import ModuleType

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.logs.motion import Motion
from torquefit.mechanics import rigid_body
from torquefit.models.base import TorqueModel
from torquefit.models.corrected import Corrected
from torquefit.models.structured.gp import GaussianProcess
from torquefit.models.structured.scales import Scales
from torquefit.numerics.arrays import Array, Float, JointVector, Scalar, State
from torquefit.numerics.stored import stored

OWN = 5
"""The leading inputs of a joint's regression, which describe that joint alone."""


def joint_inputs(
    scales: Scales, motion: Motion, state: State, base: JointVector
) -> Float[Array, "n inputs"]:
    """A row of OWN + 4 n inputs for each joint's regression.

    A row holds the joint's direction, speed, acceleration, friction state and base torque, and
    then the whole robot's pose, speed and acceleration.
    """
    count = len(scales.torque)
    speed, acceleration = motion.qd / scales.speed, motion.qdd / scales.acceleration
    memory = state[:count] if len(state) else jnp.zeros(count)
    direction = scales.direction(motion.qd)
    own = jnp.stack([direction, speed, acceleration, memory, base / scales.torque], 1)
    shared = jnp.concatenate([scales.pose(motion.q), speed, acceleration])
    return jnp.concatenate([own, jnp.broadcast_to(shared, (count, len(shared)))], axis=1)


def recursive_inputs(
    inputs: Float[Array, "*batch n inputs"],
    joint: int,
    carried: Float[Array, " *batch"],
    xp: ModuleType = jnp,
) -> Float[Array, "*batch _"]:
    """A joint's own inputs, its own pose, and the scaled torque of the joints that it carries."""
    count = inputs.shape[-2]
    own = inputs[..., joint, np.array([*range(OWN), OWN + joint, OWN + count + joint])]
    return xp.concatenate([own, carried[..., None]], axis=-1)


@stored("rigid_kernel")
class RigidKernel(eqx.Module):
    """What the kernel Φ(x) W Φ(x′)ᵀ of survey (62) adds to the posterior.

    Φ is the rigid-body regressor, and W the prior covariance of the inertial parameters.

    Attributes:
        change: The posterior mean of the inertial parameters, less the base model's.
        covariance: Their posterior covariance.
        overlap: For each joint, the weights with which its GP imitates Φ.
    """

    change: Float[Array, "bodies 10"]
    covariance: Float[Array, "parameters parameters"]
    overlap: tuple[Float[Array, "_points parameters"], ...]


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
    def typical_pose(self) -> JointVector:
        return self.scales.centre

    def step(self, state: State, motion: Motion, dt: Scalar) -> tuple[State, JointVector]:
        state, base = self.base.step(state, motion, dt)
        return state, base + self._learned(state, motion, base)[0]

    def details(self, state: State, motion: Motion, dt: Scalar) -> dict[str, JointVector]:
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

    def _learned(
        self, state: State, motion: Motion, base: JointVector
    ) -> tuple[JointVector, list[Float[Array, " _inputs"]]]:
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
