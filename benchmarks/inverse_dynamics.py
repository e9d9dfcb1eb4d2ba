"""Rigid inverse dynamics per sample, against Pinocchio's compiled batch on one thread."""

import time

import numpy as np
import pinocchio

from benchmarks.common import DATA, best_seconds, print_table
from torquefit.codegen import native
from torquefit.mechanics.rigid_body import inverse_dynamics
from torquefit.models.nominal import nominal_model
from torquefit.robot.load import load_robot

ROWS = 20_000
ROBOTS = {"UR10e": "ur10e/ur10e.urdf", "KR300": "kr300/kr300.urdf", "LWR 4+": "lwr4/kuka_lwr4.urdf"}


def compare(path):
    robot, setup = load_robot(path)
    model = nominal_model(robot, setup)
    declared = "".join(f'<link name="{name}"/>' for name in robot.undeclared)
    peer = pinocchio.buildModelFromXML(robot.urdf.replace("</robot>", declared + "</robot>"))
    peer.gravity.linear = model.gravity
    pool = pinocchio.ModelPool(peer, 1)
    motion = tuple(np.random.default_rng(0).uniform(-3, 3, (3, ROWS, peer.nv)))
    run = native.map_rows(
        lambda _, row: inverse_dynamics(model.tree, model.inertia, model.gravity, *row)
    )

    def ours():
        return run(None, motion)

    def theirs():
        return pinocchio.rneaInParallel(1, pool, *(values.T for values in motion)).T

    peer_ns, own_ns = (
        best_seconds(work, 15, time.process_time) / ROWS * 1e9 for work in (theirs, ours)
    )
    return peer_ns, own_ns, peer_ns / own_ns, f"{np.abs(ours() - theirs()).max():.0e}"


if __name__ == "__main__":
    print_table(
        ["Robot", "Pinocchio [ns]", "torquefit [ns]", "Ratio", "Largest difference [Nm]"],
        [[name, *compare(DATA / path)] for name, path in ROBOTS.items()],
    )
