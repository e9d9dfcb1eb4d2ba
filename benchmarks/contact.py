"""Contact detection: real logs, pushes in MuJoCo, the C observer's cost, and an hour's memory.

python -m benchmarks.contact [real] [pushes] [hour]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import torquefit
from benchmarks.common import DATA, print_table
from benchmarks.datasets import splits
from tests.pushed_arm import RATE, PushedArm
from torquefit.exports.c_check import self_test
from torquefit.logs.read import read_recording
from torquefit.monitoring.events import find_events
from torquefit.monitoring.observer import Observer
from torquefit.monitoring.thresholds import thresholds_of
from torquefit.numerics.precision import float64
from torquefit.workflows.detect import observe
from torquefit.workflows.sources import load_source

URDF = DATA / "ur10e" / "ur10e.urdf"
SIZES = (0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 2.0, 4.0)
"""Of a joint's torque spread."""
PUSHES, PERIOD, LENGTH, IN_TIME = 36, 0.9, 0.15, 0.05
CLEAN_SECONDS, CLEAN_LOGS = 60, 5


def real():
    rows = []
    others = {"ur10e": ("pushed.csv", "unloaded.csv"), "lwr4": ("measurements_1.npz",), "kr300": ()}
    for name, more in others.items():
        split = splits()[name]
        model = torquefit.fit(
            split.robot, split.train, validate=split.test, setup=split.setup
        ).model
        for log in (*split.test, *(DATA / name / each for each in more)):
            found = torquefit.detect(model, log, setup=split.setup).metrics
            level = max(found["highest_level"].values())
            rows.append([name, log.name, found["seconds"], found["events"], level, None])
        with tempfile.TemporaryDirectory() as folder:
            torquefit.export(model, to="c", out=folder)
            times = self_test(folder, ("-O2", "-DTIMED_CALLS=100000"))
        rows[-1][-1] = times["detect"] / times["torque"]
    print_table(("Robot", "Log", "Seconds", "Events", "Highest level", "C: detect / torque"), rows)


def simulated():
    """A UR10e with rotors and friction of the real one's size, and the model of 30 s of it."""
    rotor, dry = [3, 3, 1.5, 0.3, 0.3, 0.3], [10, 10, 5, 2, 2, 2]
    arm = PushedArm(URDF.read_text(), rotor, dry, np.array([0, -1.5, 1.2, -1.5, 1.2, 0]))
    return arm, torquefit.fit(URDF, arm.log(0, 30), validate=arm.log(1, 2)).model


@float64
def pushes():
    arm, model = simulated()
    joints = len(arm.joints)

    def read(log):
        return read_recording(log, model.robot, model.setup)

    clean = [read(arm.log(10 + seed, CLEAN_SECONDS)) for seed in range(CLEAN_LOGS)]
    spread = np.concatenate([log.tau for log in clean]).std(axis=0)
    starts = 1 + PERIOD * np.arange(PUSHES)
    applied = np.zeros((round((starts[-1] + PERIOD) * RATE), joints))
    for index, start in enumerate(np.round(starts * RATE).astype(int)):
        sign = (-1) ** (index // joints)
        applied[start : start + round(LENGTH * RATE), index % joints] = (
            sign * spread[index % joints]
        )

    def pushed(size):
        def push(now, data):
            data.qfrc_applied += size * applied[round(now * RATE)]

        return read(arm.log(2, len(applied) / RATE, push))

    logs = {size: pushed(size) for size in SIZES}
    chosen = thresholds_of(model.model, model.about, np.inf, True)
    fitted, unfitted = (Observer(m.model, chosen.values) for m in (model, load_source(URDF, None)))
    # The peer is the same observer on the description, with a fixed threshold on |r| for each
    # joint: the margin times the largest |r| of the training log.
    settled = slice(RATE // 4, None)
    largest = np.abs(observe(unfitted, read(arm.log(0, 30)), True).contact[settled]).max(axis=0)

    def fixed(trace, margin):
        level = np.abs(trace.contact) / (margin * largest)
        level[: settled.start] = 0
        return trace._replace(level=level)

    peer = {id(log): observe(unfitted, log, True) for log in (*clean, *logs.values())}
    detectors = {
        **{
            ("fitted", m): lambda log, m=m: observe(fitted, log, chosen.speeds, m)
            for m in (0.6, 1.0)
        },
        **{("fixed", m): lambda log, m=m: fixed(peer[id(log)], m) for m in (1.0, 1.3)},
    }
    rows = []
    for key, detector in detectors.items():
        false = sum(len(find_events(detector(log))) for log in clean)
        shares, delays = [], {}
        for size, log in logs.items():
            trace = detector(log)
            raised = np.append(trace.time[[e.first for e in find_events(trace)]], np.inf)
            delays[size] = raised[raised.searchsorted(starts)] - starts
            shares.append(100 * np.mean(delays[size] <= IN_TIME + 1e-9))
        least = next((size for size, share in zip(SIZES, shares, strict=True) if share >= 90), None)
        per_hour = false * 3600 / (CLEAN_SECONDS * CLEAN_LOGS)
        median = np.median(delays[0.25])
        rows.append([*key, per_hour, least, 1e3 * median if median < LENGTH else None, *shares])
    header = (
        "Thresholds",
        "Margin",
        "False alarms an hour",
        "Least push (90%)",
        "Median ms at 0.25",
    )
    print_table((*header, *(f"% at {size}" for size in SIZES)), rows)


def hour():
    arm, model = simulated()
    minute = pl.DataFrame(arm.log(3, 60.304))
    with tempfile.TemporaryDirectory() as scratch:
        log, stored = Path(scratch, "hour.csv"), Path(scratch, "model.tqf")
        torquefit.save(model, stored)
        with open(log, "wb") as file:
            for index in range(60):  # A second's gap parts the repeats.
                repeat = minute.with_columns(pl.col("time") + 61 * index)
                repeat.write_csv(file, include_header=index == 0, float_precision=5)
        began = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "torquefit",
            "detect",
            stored,
            log,
            "--out",
            f"{scratch}/out",
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print_table(("Rows", "Seconds", "Peak memory, GB"), [[60 * len(minute), seconds, peak]])


if __name__ == "__main__":
    for part in sys.argv[1:] or ("real", "pushes", "hour"):
        {"real": real, "pushes": pushes, "hour": hour}[part]()
