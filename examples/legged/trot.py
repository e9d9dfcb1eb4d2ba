"""Simulate quadruped.xml trotting with a load of 2 kg and worn joints, and write trot.csv."""

import mujoco
import numpy as np

spec = mujoco.MjSpec.from_file("quadruped.xml")
spec.body("trunk").add_geom(size=[0.04, 0.01, 0], pos=[0.06, 0.03, 0.08], mass=2.0)
model = spec.compile()
model.dof_frictionloss[6:], model.dof_damping[6:], model.dof_armature[6:] = 0.3, 0.08, 0.015
data, rows = mujoco.MjData(model), []
data.qpos[7:] = stance = np.tile([0, 0.85, -1.5], 4)
while data.time < 12:
    gait = 15 * data.time + np.array([0, np.pi, np.pi, 0])
    bend = 0.25 * np.maximum(np.sin(gait), 0) + 0.08 * np.sin(3.1 * data.time)
    roll = 0.05 * np.sin(2 * gait) + 0.04 * np.sin(4.3 * data.time)
    step = np.column_stack([roll, bend + 0.1 * np.cos(gait), -2 * bend]).ravel()
    time, q, qd = data.time, data.qpos[7:].copy(), data.qvel[6:].copy()
    data.qfrc_applied[6:] = tau = 60 * (stance + min(time, 1) * step - q) - 1.5 * qd
    mujoco.mj_step(model, data)
    rows.append([time, *q, *qd, *tau, *data.sensordata])

joints = [model.joint(index).name for index in range(1, model.njnt)]
names = [f"{kind}_{joint}" for kind in ("q", "qd", "tau") for joint in joints]
names += [f"{sensor}_{axis}" for sensor in ("gyro", "accel") for axis in "xyz"]
rows = np.array(rows[1000:])
rows[:, 1:] += np.repeat([1e-4, 0.02, 0.05, 0.005, 0.05], [12, 12, 12, 3, 3]) * (
    np.random.default_rng(0).normal(size=rows[:, 1:].shape)
)
np.savetxt("trot.csv", rows, "%.6f", ",", header=",".join(["time", *names]), comments="")
