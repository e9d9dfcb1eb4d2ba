"""`torquefit.dynamics` beside Pinocchio and the C that Pinocchio generates through CasADi.

CasADi's binding is on conda-forge only. Make an environment with `pinocchio-python` and `casadi`,
and name its interpreter in `CASADI_PYTHON`; without it that column stays empty. Its C is built with
torquefit's own flags and with -O3, and the quicker counts. Arguments name the robots to time.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pinocchio as pin

import torquefit
from benchmarks.common import DATA, best_seconds, print_table
from torquefit.codegen import toolchain
from torquefit.robot.load import load_robot

ROWS, MANY_ROWS, FEW_ROWS = 20_000, 200_000, 2_000
ROUNDS = 12
ROBOTS = {"ur10e": "ur10e/ur10e.urdf", "kr300": "kr300/kr300.urdf", "lwr4": "lwr4/kuka_lwr4.urdf"}

GENERATE = """
import sys, casadi, pinocchio, pinocchio.casadi as symbolic
model = symbolic.Model(pinocchio.buildModelFromXML(sys.stdin.read()))
motion = [casadi.SX.sym(name, model.nv) for name in "qva"]
tau = symbolic.rnea(model, model.createData(), *motion)
casadi.Function("rnea", motion, [casadi.cse(tau)]).generate("rnea.c")
"""
LOOP = """
#include "rnea.c"
void rows(long count, long n, const double *q, const double *v, const double *a, double *tau) {
    static double work[100000];
    for (long i = 0; i < count * n; i += n) {
        const double *in[] = {q + i, v + i, a + i};
        double *out[] = {tau + i};
        rnea(in, out, 0, work, 0);
    }
}
"""


def casadi_functions(urdf, folder):
    """CasADi's inverse dynamics of rows, once for each set of flags."""
    subprocess.run(
        [os.environ["CASADI_PYTHON"], "-I", "-c", GENERATE],
        input=urdf.encode(),
        cwd=folder,
        check=True,
    )
    Path(folder, "loop.c").write_text(LOOP)
    for index, tuning in enumerate((toolchain.OPTIMISATIONS[0], "-O3 -march=native")):
        flags = [
            *toolchain._FLAGS,
            *toolchain.library_flags(),
            *tuning.split(),
            "-o",
            f"{index}.so",
            "loop.c",
            "-lm",
        ]
        subprocess.run([*toolchain.find_compiler(), *flags], cwd=folder, check=True)

        def rows(*motion, index=index):
            tau = np.empty_like(motion[0])
            pointers = [ctypes.c_void_p(x.ctypes.data) for x in (*motion, tau)]
            ctypes.CDLL(f"{folder}/{index}.so").rows(*map(ctypes.c_long, tau.shape), *pointers)
            return tau

        yield rows


def nanoseconds(works, rows, clock=time.process_time):
    """The least time of each work for one row. They take turns, as a machine's speed drifts."""
    rounds = [[best_seconds(work, 3, clock) for work in works] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0) / rows * 1e9


def compare(name):
    robot = load_robot(DATA / ROBOTS[name])[0]
    declared = "".join(f'<link name="{link}"/>' for link in robot.undeclared)
    urdf = robot.urdf.replace("</robot>", declared + "</robot>")
    peer = pin.buildModelFromXML(urdf)
    data, pool, joints = peer.createData(), pin.ModelPool(peer, 1), list(peer.names)[1:]
    make = lambda **options: torquefit.dynamics(DATA / ROBOTS[name], joints, **options)  # noqa: E731
    arm, single, double = make(threads=1), make(threads=1, dtype="float32"), make(threads=2)
    many = np.random.default_rng(0).uniform(-3, 3, (3, MANY_ROWS, peer.nv))
    motion = tuple(many[:, :ROWS].copy())
    floats, columns = [x.astype(np.float32) for x in motion], [x.T for x in motion]
    samples = [tuple(x[i] for x in motion) for i in range(FEW_ROWS)]

    def line(work, target, ours, theirs, peer_name="Pinocchio", rows=(ROWS, ROWS)):
        own_ns, peer_ns = nanoseconds((ours, theirs), np.array(rows))
        expected = np.array(theirs())
        error = np.abs(np.array(ours())[: len(expected)] - expected).max() / np.abs(expected).max()
        return [name, work, own_ns, peer_name, peer_ns, peer_ns / own_ns, target, f"{error:.0e}"]

    def looped(work, ours, theirs):
        """Pinocchio has no batch of these, so Python loops over the rows."""
        loop = lambda: [theirs(*sample) for sample in samples]  # noqa: E731
        return line(work, 10, ours, loop, "Pinocchio, loop", (ROWS, FEW_ROWS))

    inverse = lambda: arm.inverse_dynamics(*motion)  # noqa: E731
    batch = lambda: pin.rneaInParallel(1, pool, *columns).T  # noqa: E731
    yield line("Inverse dynamics", 30, inverse, batch, "Pinocchio, batch")
    if "CASADI_PYTHON" in os.environ:
        with tempfile.TemporaryDirectory() as folder:
            lines = [
                line("Inverse dynamics", 5, inverse, lambda f=f: f(*motion), "CasADi's C")
                for f in casadi_functions(urdf, folder)
            ]
        yield min(lines, key=lambda cells: cells[4])
    in_floats = lambda: single.inverse_dynamics(*floats)  # noqa: E731
    yield line("The same in float32", None, in_floats, batch, "Pinocchio, batch")
    forward = lambda: pin.abaInParallel(1, pool, *columns).T  # noqa: E731
    yield line(
        "Forward dynamics", 10, lambda: arm.forward_dynamics(*motion), forward, "Pinocchio, batch"
    )
    yield looped(
        "Mass matrix", lambda: arm.mass_matrix(motion[0]), lambda q, *_: pin.crba(peer, data, q)
    )
    regressor = lambda *sample: pin.computeJointTorqueRegressor(peer, data, *sample)  # noqa: E731
    yield looped("Regressor", lambda: arm.regressor(*motion), regressor)
    yield line(
        "One call from Python",
        1 / 3,
        lambda: [arm.inverse_dynamics(q, qd, qdd) for q, qd, qdd in samples],
        lambda: [pin.rnea(peer, data, q, qd, qdd) for q, qd, qdd in samples],
        rows=(FEW_ROWS, FEW_ROWS),
    )
    for rows in (ROWS, MANY_ROWS):
        works = [partial(x.inverse_dynamics, *many[:, :rows]) for x in (arm, double)]
        one, two = nanoseconds(works, rows, time.perf_counter)
        same = np.abs(arm.inverse_dynamics(*many) - double.inverse_dynamics(*many)).max()
        yield [
            name,
            f"Two threads, {rows:,} rows",
            two,
            "One thread",
            one,
            one / two,
            1.8,
            f"{same:.0e}",
        ]


if __name__ == "__main__":
    print_table(
        ["Robot", "Work", "torquefit, ns", "Peer", "Peer, ns", "Ratio", "Target", "Difference"],
        [cells for name in sys.argv[1:] or ROBOTS for cells in compare(name)],
    )
