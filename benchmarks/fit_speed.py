"""The wait for `fit` on the KR300 benchmark and for `inspect`, each beside its peer."""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import AS_INSTALLED, DATA, TEXTBOOK, best_seconds, print_table
from benchmarks.datasets import splits
from torquefit.estimation.runs import make_runs
from torquefit.identify.physical.start import first_estimate
from torquefit.identify.problem import Problem
from torquefit.logs.conditioning import PLAIN, Conditioning
from torquefit.logs.write import write_table
from torquefit.numerics.precision import float64

CUTOFF = 5.0


def run_seconds(*command, **environment):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *map(str, command)],
        env=os.environ | AS_INSTALLED | environment,
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start


@float64
def main():
    robot, setup, train, test = splits()["kr300"].read()
    urdf, joints = DATA / "kr300" / "kr300.urdf", train[0].joints
    textbook = runpy.run_path(str(TEXTBOOK))
    model, logs = textbook["load_model"](urdf, joints), [(r.time, r.q, r.tau) for r in train]

    def least_squares():
        """Both sides filter, differentiate, build the regressor and solve."""
        runs = make_runs(train, Conditioning(CUTOFF), PLAIN)
        first_estimate(Problem(robot, setup, tuple(train), runs, Conditioning(CUTOFF)))

    stage = [best_seconds(w) for w in (lambda: textbook["fit"](model, logs, CUTOFF), least_squares)]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.csv") for index in range(len(train) + 1)]
        names = ["time", *(f"{kind}_{joint}" for kind in ("q", "tau") for joint in joints)]
        for path, log in zip(files, [*test, *train], strict=True):
            columns = np.column_stack([log.time, log.q, log.tau]).T
            write_table(path, dict(zip(names, columns, strict=True)))
        script = min(run_seconds(TEXTBOOK, urdf, *files) for _ in range(3))
        fit = ("-m", "torquefit", "fit", "kr300", *files[1:], "--validate", files[0])
        cold, warm = (
            run_seconds(*fit, "--out", Path(folder, "out"), TORQUEFIT_CACHE=f"{folder}/cache")
            for _ in range(2)
        )
    imports, look = (
        min(run_seconds(*command) for _ in range(3))
        for command in (("-c", "import numpy, polars"), ("-m", "torquefit", "inspect", urdf))
    )
    print_table(
        ["Work", "Peer, s", "torquefit, s", "Ratio", "Target"],
        [
            ["Least-squares stage", *stage, f"{stage[0] / stage[1]:.1f}× as fast", "5× or more"],
            [
                "Whole fit, cold cache",
                script,
                cold,
                f"{cold / script:.1f}× as long",
                "3.5× or less",
            ],
            [
                "Whole fit, warm cache",
                script,
                warm,
                f"{warm / script:.1f}× as long",
                "2.5× or less",
            ],
            [
                "Inspect, beside importing NumPy and polars",
                imports,
                look,
                f"{look / imports:.1f}× as long",
                "3× or less",
            ],
        ],
    )


if __name__ == "__main__":
    main()
