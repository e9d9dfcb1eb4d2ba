"""Each export's stated score against what Pinocchio and MuJoCo compute from the written file.

python -m benchmarks.exports [SET...]

The outside library gets the file and the held-out motion, with the logged speed if there is one,
and nothing else but gravity.
 "Without logs" is `export` of the same model with the fit's own exports
removed from the file, as in one of format version 1. "Terms dropped" writes the model's values as
they are.
"""

import logging
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pinocchio

import torquefit
from benchmarks.common import print_table
from benchmarks.datasets import splits
from benchmarks.plain_files import write_mjcf, write_urdf
from torquefit.exports.file_score import runs_for_files
from torquefit.identify.scoring import HeldOut, joint_mean
from torquefit.numerics.precision import float64


def pinocchio_torque(path, joints, gravity, motion):
    """RNEA, with the file's damping and dry friction."""
    model = pinocchio.buildModelFromUrdf(str(path))
    model.gravity.linear = np.array(gravity)
    data, places = model.createData(), [model.joints[model.getJointId(j)].idx_v for j in joints]
    rows, state = [], np.zeros((3, model.nv))
    for row in np.stack(motion, axis=1):
        state[:, places] = row
        q = pinocchio.integrate(model, pinocchio.neutral(model), state[0])
        tau = pinocchio.rnea(model, data, q, *state[1:])
        rows.append((tau + model.damping * state[1] + model.friction * np.sign(state[1]))[places])
    return np.array(rows)


def mujoco_torque(path, joints, _, motion):
    """`mj_inverse`, with friction loss but without the joints' stops."""
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.disableflags |= (
        mujoco.mjtDisableBit.mjDSBL_LIMIT | mujoco.mjtDisableBit.mjDSBL_CONTACT
    )
    data, places, rows = mujoco.MjData(model), [model.joint(j).dofadr[0] for j in joints], []
    for row in np.stack(motion, axis=1):
        data.qpos[places], data.qvel[places], data.qacc[places] = row
        mujoco.mj_inverse(model, data)
        rows.append(data.qfrc_inverse[places])
    return np.array(rows)


LIBRARIES = {"urdf": (pinocchio_torque, write_urdf), "mjcf": (mujoco_torque, write_mjcf)}


@float64
def outside_score(path, format, stored, test):
    """The mean NRMSE that the format's library gets from the file at `path`."""
    held = HeldOut(test, stored.conditioning)
    motion = [np.vstack([run.motion[k][run.use] for run in runs_for_files(held)]) for k in range(3)]
    torque = LIBRARIES[format][0](path, stored.model.joints, stored.setup.gravity, motion)
    return joint_mean(held.of(torque).nrmse)


def rows_of(name, split):
    robot, setup, train, test = split.read()
    result = torquefit.fit(robot, train, validate=test, setup=setup)
    stored, about = result.model, result.model.about
    older = replace(stored, about={key: x for key, x in about.items() if "export" not in key})
    for format, (_, write) in LIBRARIES.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{index}.{format}.xml") for index in range(3)]
            torquefit.export(stored, to=format, out=paths[0])
            torquefit.export(older, to=format, out=paths[1])
            write(stored.model, robot, paths[2])
            found = [outside_score(path, format, stored, test) for path in paths]
        facts = result.metrics["exports"][format]
        scores = about["mean_nrmse"], facts["mean_nrmse"], *found, facts["unfitted_mean_nrmse"]
        yield name, format.upper(), *(f"{score:.4f}" for score in scores)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    chosen = {name: x for name, x in splits().items() if name in sys.argv[1:] or not sys.argv[1:]}
    header = ("Set", "Format", "Model", "Stated", "Outside library", "Without logs")
    rows = [row for name, split in chosen.items() for row in rows_of(name, split)]
    print_table((*header, "Terms dropped", "Description"), rows)
