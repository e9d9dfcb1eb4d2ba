"""Each export's stated score against what Pinocchio and MuJoCo compute from the written file.

python -m benchmarks.exports [SET...]

The outside library gets the file and the held-out motion, with the logged speed if there is one,
and nothing else but gravity. The last column is the time of `mj_step` with the plugin over that of
the plain MJCF.
"""

import logging
import sys
import tempfile
import timeit
from pathlib import Path
from time import thread_time

import mujoco
import numpy as np
import pinocchio
from scipy.interpolate import CubicSpline, make_interp_spline

import torquefit
from benchmarks.common import print_table
from benchmarks.datasets import splits
from torquefit.exports.file_score import runs_for_files
from torquefit.exports.plugin import LIBRARY
from torquefit.identify.scoring import HeldOut, joint_mean
from torquefit.numerics.precision import float64


def pinocchio_torque(path, joints, gravity, run):
    """RNEA, with the file's damping and dry friction."""
    model = pinocchio.buildModelFromUrdf(str(path))
    model.gravity.linear = np.array(gravity)
    data, places = model.createData(), [model.joints[model.getJointId(j)].idx_v for j in joints]
    rows, state = [], np.zeros((3, model.nv))
    for row in np.stack(run.motion[:3], axis=1)[run.use]:
        state[:, places] = row
        q = pinocchio.integrate(model, pinocchio.neutral(model), state[0])
        tau = pinocchio.rnea(model, data, q, *state[1:])
        rows.append((tau + model.damping * state[1] + model.friction * np.sign(state[1]))[places])
    return np.array(rows)


def mujoco_torque(path, joints, _, run, rate=150.0):
    """A computed-torque controller in `mj_step`, which knows the file's masses and nothing else."""
    model = mujoco.MjModel.from_xml_path(str(path))
    for name in ("LIMIT", "CONTACT", "ACTUATION"):
        model.opt.disableflags |= getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")
    data, dt = mujoco.MjData(model), model.opt.timestep
    order = np.argsort([model.joint(j).dofadr[0] for j in joints])
    time, path = np.arange(run.time[0] - 0.1, run.time[-1] + dt, dt), run.motion.q[:, order]
    q = CubicSpline(run.time, path)(time)
    qd = np.gradient(q, dt, axis=0)
    qdd, qd = np.gradient(qd, dt, axis=0), qd - np.gradient(qd, axis=0) / 2
    data.qpos, data.qvel, rows = q[0], qd[0], np.empty_like(q)
    for k, row in enumerate(rows):
        mujoco.mj_step1(model, data)
        wanted = qdd[k] + rate**2 * (q[k] - data.qpos) + 2 * rate * (qd[k] - data.qvel)
        mujoco.mj_mulM(model, data, row, wanted)
        row += data.qfrc_bias
        data.qfrc_applied = row
        mujoco.mj_step2(model, data)
    return make_interp_spline(time, rows, 1)(run.time[run.use])[:, np.argsort(order)]


LIBRARIES = {"urdf": pinocchio_torque, "mjcf": mujoco_torque}


@float64
def outside_score(path, format, stored, test):
    """The mean NRMSE that the format's library gets from the file at `path`."""
    held, given = (
        HeldOut(test, stored.conditioning),
        (path, stored.model.joints, stored.setup.gravity),
    )
    torque = np.concatenate([LIBRARIES[format](*given, run) for run in runs_for_files(held)])
    return joint_mean(held.of(torque).nrmse)


def step_time(path):
    """The least of several, in s, for a robot that falls from a bent posture."""
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_LIMIT

    def steps():
        data = mujoco.MjData(model)
        data.qpos[:], data.qvel[:] = 0.3, 0.5
        return timeit.timeit(lambda: mujoco.mj_step(model, data, 300), timer=thread_time, number=1)

    return min(steps() for _ in range(30)) / 300


def row_of(name, split):
    robot, setup, train, test = split.read()
    result = torquefit.fit(robot, train, validate=test, setup=setup)
    stored, scores = result.model, [result.metrics["mean_nrmse"]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for format in LIBRARIES:
            torquefit.export(stored, to=format, out=(path := folder / f"{format}.xml"))
            stated = result.metrics["exports"][format]["mean_nrmse"]
            scores += [stated, outside_score(path, format, stored, test)]
        torquefit.export(stored, to="mujoco", out=folder)
        mujoco.mj_loadPluginLibrary(str(folder / LIBRARY))
        scores.append(outside_score(folder / "robot.xml", "mjcf", stored, test))
        ratio = step_time(folder / "robot.xml") / step_time(path)
    return name, *(f"{score:.3f}" for score in scores), f"{ratio:.2f}"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    chosen = {name: x for name, x in splits().items() if name in sys.argv[1:] or not sys.argv[1:]}
    header = ("Set", "Model", "URDF, stated", "in Pinocchio", "MJCF, stated", "in MuJoCo", "Plugin")
    print_table((*header, "Its step's time"), [row_of(*each) for each in chosen.items()])
