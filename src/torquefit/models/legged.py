"""A robot on its feet: M(q) q̈ + h(q, q̇) = Sᵀ τ + Σ Jᵀ f, over a floating base and n joints."""

from dataclasses import replace
from types import ModuleType

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.mechanics import rigid_body
from torquefit.mechanics.joints import FREE_VELOCITIES
from torquefit.mechanics.kinematics import Configuration, cross
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import (
    Array,
    Float,
    Int,
    JointBatch,
    JointVector,
    Pose,
    Scalar,
    State,
    Vector3,
)
from torquefit.numerics.stored import stored

SENSORS = {
    "torque.lead": "s",
    "torque.scale": "",
    "feet.radius": "m",
    "speed.blur": "rad/s",
    "imu.delay": "s",
    **{f"imu.{axis}": "m" for axis in "xyz"},
    **{f"imu.gyro_bias_{axis}": "rad/s" for axis in "xyz"},
    **{f"imu.accel_bias_{axis}": "m/s²" for axis in "xyz"},
}
"""What relates a log to the robot, with its unit: the torque that acts is `scale` times the one
logged `lead` earlier, `radius` adds to that of the feet, the IMU is at `x`, `y` and `z` in the
trunk, and within `blur` of rest the logged speed does not tell which way friction acts."""
_AT_THE_ORIGIN = np.eye(7)[6]


@stored("foot")
class Foot(eqx.Module):
    """A ball of `radius` about `centre` in the frame of `link`, or a flat sole.

    A sole takes moments as well as forces. `normal` points up from it, and is zero for a ball.
    """

    link: str = eqx.field(static=True)
    centre: Vector3
    radius: Scalar
    normal: Vector3

    @property
    def sole(self) -> bool:
        """Whether it is flat."""
        return bool(self.normal.any())


@stored("joint_residual")
class JointResidual(eqx.Module):
    """A learned torque at each joint: Σₖ weightₖ cos(frequencyₖ · x + phaseₖ), in Nm.

    x holds the entries `inputs` of [q; q̇; q̈]: the motion of the joint's own limb. It reads no
    contact, so it holds for every set of contacts. The features are those of a Gaussian process.
    """

    inputs: Int[Array, "n inputs"]
    frequency: Float[Array, "n features inputs"]
    phase: Float[Array, "n features"]
    weight: Float[Array, "n features"]

    def features(
        self, q: JointBatch, qd: JointBatch, qdd: JointBatch, xp: ModuleType = np
    ) -> Float[Array, "*batch n features"]:
        """What the weights multiply."""
        state = xp.concatenate([q, qd, qdd], axis=-1)[..., self.inputs]
        return xp.cos(xp.einsum("...ji,jki->...jk", state, self.frequency) + self.phase)

    def __call__(
        self, q: JointBatch, qd: JointBatch, qdd: JointBatch, xp: ModuleType = np
    ) -> JointBatch:
        return (self.features(q, qd, qdd, xp) * self.weight).sum(axis=-1)


@stored("legged")
class LeggedModel(eqx.Module):
    """The bodies and drives of a floating tree, with its feet and its sensors.

    The methods work in the trunk's frame, where neither its place nor its velocity matters.

    Attributes:
        imu: The IMU's described pose in the trunk. Its place is only the start of `sensors`.
        sensors: The values of `SENSORS`.
    """

    physical: PhysicalModel
    feet: tuple[Foot, ...]
    imu: Pose
    sensors: Float[Array, " sensors"]
    learned: JointResidual | None = None

    def __repr__(self) -> str:
        return f"LeggedModel(joints={self.joints}, feet={[foot.link for foot in self.feet]})"

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the n driven joints."""
        return self.physical.joints

    def with_payload(self, payload: Float[Array, "10"]) -> "LeggedModel":
        """The model with another payload: ten inertial parameters in the payload link's frame."""
        return replace(self, physical=self.physical.with_payload(payload))

    def sensor(self, name: str) -> Scalar:
        """The value of one of `SENSORS`."""
        return self.sensors[list(SENSORS).index(name)]

    def force(
        self,
        trunk: Float[Array, "3 3"],
        q: JointVector,
        qd: JointVector,
        qdd: JointVector,
        state: State,
    ) -> Float[Array, " velocities"]:
        """M q̈ + h with the drives' own losses: the wrench on the trunk, then the joints' torques.

        `trunk` has the rows ω, ω̇ and the specific force at its origin, which includes gravity.
        `state` is the friction's.
        """
        model, (omega, alpha, specific) = self.physical, trunk
        sharpness = jnp.minimum(model.friction.sharpness, 1 / self.sensor("speed.blur"))
        model = replace(model, friction=replace(model.friction, sharpness=sharpness))
        rigid = rigid_body.inverse_dynamics(
            *(model.tree, model.loaded_inertia, np.zeros(3)),
            jnp.concatenate([_AT_THE_ORIGIN, q]),
            jnp.concatenate([np.zeros(3), omega, qd]),
            jnp.concatenate([specific, alpha, qdd]),
        )
        return rigid.at[FREE_VELOCITIES:].add(drive_torque(model, q, qd, qdd, state))

    def contacts(
        self, q: JointVector, up: Vector3
    ) -> tuple[Float[Array, "feet 2 3"], Float[Array, "feet 6 velocities"]]:
        """For each foot its point of contact and its sole's normal, and the Jacobian J there.

        A ball touches at its radius below its centre. It takes no moment, so the last three rows
        of its J are zero.
        """
        at = Configuration(self.physical.tree, jnp.concatenate([_AT_THE_ORIGIN, q]))
        places, jacobians = [], []
        for foot in self.feet:
            rotation, origin = at.pose(foot.link)
            linear, angular = jnp.split(at.jacobian(foot.link), 2)
            radius = foot.radius + self.sensor("feet.radius") * (not foot.sole)
            lever = rotation @ foot.centre - radius * up
            places.append(jnp.stack([origin + lever, rotation @ foot.normal]))
            jacobians.append(jnp.vstack([linear - cross(lever, angular.T).T, angular * foot.sole]))
        return jnp.stack(places), jnp.stack(jacobians)


def drive_torque(
    model: PhysicalModel,
    q: JointVector,
    qd: JointVector,
    qdd: JointVector,
    state: State,
    links: JointVector | None = None,
) -> JointVector:
    """What the joints themselves take: rotors, springs and friction.

    Friction grows with the load only if the torque that the `links` take is known.
    """
    own = model.spring_torque(q) + model.pin_torque(q, qd)
    load = jnp.zeros_like(q) if links is None else links + own
    return model.rotor_matrix() @ qdd + own + model.friction_torque(state, qd, load)
