"""The batched drives of `export --to jax` in MJX, for 4,096 robots with values of their own."""

import drives
import jax
import mujoco
from mujoco import mjx

robot = mujoco.MjModel.from_xml_path("fitted/robot.xml")
for name in ("ACTUATION", "DAMPER", "FRICTIONLOSS"):
    robot.opt.disableflags |= getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")
dt, robots = robot.opt.timestep, 4096
dofs = jax.numpy.array([robot.joint(name).dofadr[0] for name in drives.JOINTS])
angles = jax.numpy.array([robot.joint(name).qposadr[0] for name in drives.JOINTS])
model = mjx.put_model(robot)


@jax.vmap
def physics(data, torque, armature):
    own = model.replace(dof_armature=model.dof_armature.at[dofs].set(armature))
    return mjx.step(own, data.replace(qfrc_applied=data.qfrc_applied.at[dofs].set(torque)))


@jax.jit
def step(values, state, data, command):
    q, qd = data.qpos[:, angles], data.qvel[:, dofs]
    state, torque = drives.apply(values, state, command, q, qd, dt)
    return state, physics(data, torque, values["armature"])


values, state = drives.draw(jax.random.key(0), robots), drives.initial_state(robots, dt)
data = jax.vmap(lambda _: mjx.make_data(robot), axis_size=robots)(None)
