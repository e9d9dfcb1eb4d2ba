"""Time and peak memory of `fit` on 6,000 simulated rows, for 6 and for 30 joints.

Each robot is fitted with an empty cache, and then again. Arguments name the robots.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pinocchio as pin

from benchmarks.common import AS_INSTALLED, print_table
from torquefit.logs.write import write_table

ROWS, RATE = 6000, 100
ROBOTS = {"arm": (1, 6), "tree": (5, 6), "chain": (1, 30)}
"""The number of limbs, and of joints in each."""


def urdf(limbs, length, rng):
    parts = ['<robot name="large"><link name="base"/>']
    for i in range(limbs * length):
        mass, centre = rng.uniform(0.5, 3), " ".join(map(str, rng.uniform(-0.05, 0.05, 3)))
        parent = f"l{i - 1}" if i % length else "base"
        parts.append(
            f'<link name="l{i}"><inertial><origin xyz="{centre}"/><mass value="{mass}"/><inertia '
            f'ixx="{mass / 200}" iyy="{mass / 250}" izz="{mass / 300}" ixy="0" ixz="0" iyz="0"/>'
            f'</inertial></link><joint name="j{i}" type="revolute"><parent link="{parent}"/>'
            f'<child link="l{i}"/><origin xyz="{rng.uniform(0, 0.1)} 0 {rng.uniform(0.05, 0.2)}"/>'
            f'<axis xyz="{("0 0 1", "0 1 0", "1 0 0")[i % 3]}"/>'
            '<limit lower="-3" upper="3" velocity="5" effort="2000"/></joint>'
        )
    return "\n".join([*parts, "</robot>"])


def write_case(folder, limbs, length):
    """A description, and Pinocchio's torques for masses up to 20% off, with friction and noise."""
    rng = np.random.default_rng(0)
    text = urdf(limbs, length, rng)
    model = pin.buildModelFromXML(text)
    for body in model.inertias:
        body.mass *= rng.uniform(0.8, 1.2)
    t, data = np.arange(ROWS) / RATE, model.createData()
    rates, phases = rng.uniform(0.3, 3, (2, 4, 1, model.nv))
    angles = rates * t[:, None] + 7 * phases
    q, qd, qdd = ((0.3 * rates**k * np.sin(angles + k * np.pi / 2)).sum(0) for k in range(3))
    tau = np.array([pin.rnea(model, data, *row).copy() for row in zip(q, qd, qdd, strict=True)])
    tau += tau.std(0) * (0.1 * qd + 0.2 * np.tanh(50 * qd) + rng.normal(0, 0.02, tau.shape))
    columns = {"time": t}
    for prefix, values in (("q", q + rng.normal(0, 1e-5, q.shape)), ("tau", tau)):
        columns |= {f"{prefix}_{j}": x for j, x in zip(model.names[1:], values.T, strict=True)}
    Path(folder, "robot.urdf").write_text(text)
    write_table(Path(folder, "log.csv"), columns)


def fit(folder):
    """The seconds, processor seconds and peak gigabytes of one fit."""
    command = [sys.executable, "-m", "torquefit", "fit", "robot.urdf", "log.csv", "--out", "out"]
    environment = os.environ | AS_INSTALLED | {"TORQUEFIT_CACHE": "cache"}
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("fit failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main():
    results = {}
    for name in dict.fromkeys(["arm", *(sys.argv[1:] or ROBOTS)]):
        with tempfile.TemporaryDirectory() as folder:
            write_case(folder, *ROBOTS[name])
            results |= {(name, cache): fit(folder) for cache in ("cold", "warm")}
    print_table(
        ["Robot", "Cache", "Time, s", "Processor, s", "Peak memory, GB", "Time over the arm's"],
        [[*key, *cells, cells[0] / results["arm", key[1]][0]] for key, cells in results.items()],
    )


if __name__ == "__main__":
    main()
