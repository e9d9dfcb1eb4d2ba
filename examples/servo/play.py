"""Stands in for the real arm: plays a motion in MuJoCo, and logs it as a driver would.

    python play.py MOTION.csv LOG.csv

It sends the `ref_` columns if the file has them, and else the `q_` columns.
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
import polars as pl

JOINTS = ("pan", "lift", "elbow")
DELAY = 0.016  # s
COUNT = 2 * np.pi / 4096  # rad


def real_arm() -> mujoco.MjModel:
    """desk.xml with the values that the fit is to find."""
    arm = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("desk.xml")))
    arm.dof_armature[:] = 0.026, 0.030, 0.022
    arm.dof_damping[:] = 0.55, 0.70, 0.50
    arm.dof_frictionloss[:] = 0.05, 0.08, 0.04
    arm.actuator_gainprm[:, 0] = 9.0, 12.0, 8.0
    arm.actuator_biasprm[:, 1] = -arm.actuator_gainprm[:, 0]
    mujoco.mj_setConst(arm, mujoco.MjData(arm))
    return arm


def play(time: np.ndarray, commands: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The encoders' readings, (rows, joints) in rad. Each command is held until the next."""
    arm, readings = real_arm(), []
    state, half = mujoco.MjData(arm), arm.opt.timestep / 2
    state.qpos[:], state.time = start, time[0]
    for moment in time:
        while state.time + half < moment:
            arrived = np.searchsorted(time, state.time + half - DELAY) - 1
            state.ctrl[:] = commands[max(arrived, 0)]
            mujoco.mj_step(arm, state)
        readings.append(COUNT * np.round(state.qpos / COUNT))
    return np.array(readings)


def main(source: str, log: str) -> None:
    """Write the log, and print how well the arm followed the `q_` columns."""
    motion = pl.read_csv(source, infer_schema_length=None)
    refs, positions = ([f"{kind}_{joint}" for joint in JOINTS] for kind in ("ref", "q"))
    time, wanted = motion["time"].to_numpy(), motion[positions].to_numpy()
    commands = motion[refs].to_numpy() if refs[0] in motion.columns else wanted
    reached = play(time, commands, wanted[0])
    pl.DataFrame(np.c_[time, commands, reached], ["time", *refs, *positions]).write_csv(log)
    print(f"Wrote {log}. The mean tracking error is {1e3 * abs(reached - wanted).mean():.1f} mrad.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
