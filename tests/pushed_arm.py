"""An arm in MuJoCo that follows smooth motions under position control, and may be pushed."""

import mujoco
import numpy as np

from tests.simulated import waves
from torquefit.logs.write import joint_columns

RATE = 1000


class PushedArm:
    """The description's arm, a tenth heavier, with rotors and MuJoCo's own sticking friction.

    Its encoders have `resolution` in rad, and its speeds are their differences over 4 ms. The
    torque's noise is `noise` times each joint's spread.
    """

    def __init__(self, urdf, rotor, dry, centre=0.0, resolution=1e-5, noise=0.01):
        spec = mujoco.MjSpec.from_string(urdf)
        spec.compiler.fusestatic = False
        for geometry in spec.geoms:
            spec.delete(geometry)
        self.model = model = spec.compile()
        model.opt.timestep, model.opt.integrator = 1 / RATE, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        model.body_mass *= 1.1
        model.body_inertia *= 1.1
        model.dof_armature, model.dof_frictionloss, model.dof_damping = rotor, dry, dry
        model.jnt_limited = model.jnt_actfrclimited = 0
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self.joints = [model.joint(index).name for index in range(model.njnt)]
        self.centre, self.resolution, self.noise = centre, resolution, noise

    def log(self, seed, seconds, push=None, speeds=True):
        """Native columns. `push(time, data)` sets the applied forces, or adds joint torques."""
        model, data = self.model, mujoco.MjData(self.model)
        time = np.arange(round(seconds * RATE)) / RATE
        wanted = waves(time, seed, model.nv)
        reference = wanted.q + self.centre
        data.qpos, data.qvel = reference[0], wanted.qd[0]
        inertia = 1 / model.dof_invweight0
        q, tau = np.empty((2, len(time), model.nv))
        for row, now in enumerate(time):
            q[row] = data.qpos
            pull = 1600 * (reference[row] - data.qpos) + 80 * (wanted.qd[row] - data.qvel)
            data.qfrc_applied = tau[row] = inertia * pull + data.qfrc_bias
            if push:
                push(now, data)
            mujoco.mj_step(model, data)
        q = np.round(q / self.resolution) * self.resolution
        tau += self.noise * tau.std(axis=0) * np.random.default_rng(seed).normal(size=tau.shape)
        channels = {"q": q[4:], "tau": tau[4:]} | (
            {"qd": (q[4:] - q[:-4]) * RATE / 4} if speeds else {}
        )
        settled = {name: values[300:] for name, values in channels.items()}
        return {"time": time[304:], **joint_columns(settled, self.joints)}
