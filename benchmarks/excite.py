"""Designed motions against random ones, judged with Pinocchio's regressor alone."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pinocchio as pin
import polars as pl
from scipy.linalg import null_space

from benchmarks.common import DATA, print_table

SECONDS, DRAWS = 20.0, 41
TIMES = np.arange(0, SECONDS, 0.02)


def regressor(model, q, qd, qdd):
    """Rows for all samples and joints: links, rotors, offset, viscous and Coulomb friction."""
    data, rows = model.createData(), []
    for state in zip(q, qd, qdd, strict=True):
        drives = (state[2], np.ones(model.nv), state[1], np.sign(state[1]))
        rows.append(
            np.hstack([pin.computeJointTorqueRegressor(model, data, *state), *map(np.diag, drives)])
        )
    return np.vstack(rows)


def shares(model, jets):
    """(n,) the largest share of a default limit that each joint uses; positions count from zero."""
    q, speed = jets[0], model.velocityLimit
    used = [q / model.upperPositionLimit, q / model.lowerPositionLimit]
    used += [np.abs(jets[order]) / (speed * factor) for order, factor in ((1, 1), (2, 2), (3, 20))]
    return np.max(used, axis=(0, 1))


def torque_share(model, jets):
    data, limit = model.createData(), np.where(model.effortLimit > 0, model.effortLimit, np.inf)
    return max(
        np.max(np.abs(pin.rnea(model, data, *row)) / limit) for row in zip(*jets[:3], strict=True)
    )


def random_motion(model, harmonics, rng):
    """The thesis's (6.1) with normal A and B, at rest at both ends, scaled up to the limits."""
    omega = 2 * np.pi / SECONDS * np.arange(1, harmonics + 1)
    waves = np.array(
        [np.exp(1j * TIMES[:, None] * omega) * (1j * omega) ** (k - 1) for k in range(5)]
    )
    waves = np.concatenate([waves.real, waves.imag], axis=2)
    free = null_space(waves[1:, 0])
    jets = waves @ free @ rng.normal(size=(free.shape[1], model.nv))
    jets[0] -= jets[0, 0]
    jets /= shares(model, jets)
    while torque_share(model, jets) > 1:
        jets *= 0.97
    return jets


def designed(robot, folder):
    """The command's motion at 1 kHz, and its wall and CPU seconds with an empty cache."""
    command = [sys.executable, "-m", "torquefit", "excite", robot, "--out", folder / "motion.csv"]
    cpu = lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])  # noqa: E731
    before = np.array([time.perf_counter(), cpu()])
    subprocess.run(
        command, env=os.environ | {"TORQUEFIT_CACHE": str(folder)}, check=True, capture_output=True
    )
    seconds = np.array([time.perf_counter(), cpu()]) - before
    table = pl.read_csv(folder / "motion.csv").drop("time").to_numpy()
    return table.reshape(len(table), 5, -1).swapaxes(0, 1), seconds


def compare(name, robot, urdf):
    model, rng = pin.buildModelFromUrdf(str(urdf)), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        jets, seconds = designed(robot, Path(folder))
    top, size = model.velocityLimit, (2000, model.nv)
    bands = (model.lowerPositionLimit, model.upperPositionLimit), (-top, top), (-2 * top, 2 * top)
    anywhere = regressor(model, *(rng.uniform(*band, size) for band in bands))
    _, singular, directions = np.linalg.svd(anywhere, full_matrices=False)
    base = directions[singular > 1e-7 * singular[0]].T
    others = np.concatenate([random_motion(model, 10, rng)[:3, ::10] for _ in range(20)], axis=1)
    tests = [y @ base for y in (anywhere, regressor(model, *others))]

    def variances(motion):
        y = regressor(model, *motion[:3]) @ base
        return [np.trace(np.linalg.solve(y.T @ y, test.T @ test)) for test in tests]

    medians = [
        np.median([variances(random_motion(model, harmonics, rng)) for _ in range(DRAWS)], axis=0)
        for harmonics in (10, 20)
    ]
    ratios = variances(jets[:, :-1:20]) / np.min(medians, axis=0)
    worst = max(shares(model, jets).max(), torque_share(model, jets))
    return name, base.shape[1], *ratios, f"{100 * worst:.1f}%", *seconds


if __name__ == "__main__":
    ur10e = DATA / "ur10e" / "ur10e.urdf"
    print_table(
        (
            "Robot",
            "Base parameters",
            "Variance ratio, anywhere",
            "on random motions",
            "Largest share of a limit at 1 kHz",
            "Wall s",
            "CPU s",
        ),
        [compare("UR10e", ur10e, ur10e), compare("KR300", "kr300", DATA / "kr300" / "kr300.urdf")],
    )
