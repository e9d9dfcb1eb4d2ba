"""Time and memory of a whole `fit`, from the logs to the report and the tested C.

    python -m benchmarks.families_cost [SPLIT:MODEL...]

Each runs in a new process. They share a compiler cache that starts empty.
"""

import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torquefit
from benchmarks.common import print_table
from benchmarks.datasets import splits
from torquefit.identify.families import STRUCTURED

CASES = ["kr300:hybrid", "kr300:gp", *(f"ur10e:{name}" for name in STRUCTURED)]


def fit(case):
    """Print the test error, the C's µs per call, and this process's peak memory in MB."""
    name, model = case.split(":")
    split = splits()[name]
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        given = {"validate": split.test, "setup": split.setup, "out": Path(folder, "out")}
        metrics = torquefit.fit(split.robot, split.train, model=model, **given).metrics
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        json.dumps(
            [metrics["mean_nrmse"], 1e6 * metrics["models"][model]["seconds_per_call"], peak]
        )
    )


def measure(case, cache):
    code = f"from benchmarks.families_cost import fit; fit({case!r})"
    started = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"TORQUEFIT_CACHE": cache}
    )
    return [case, *json.loads(printed.splitlines()[-1]), time.perf_counter() - started]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        rows = [measure(case, cache) for case in sys.argv[1:] or CASES]
    print_table(["Fit", "Test NRMSE", "C [µs]", "Peak memory [MB]", "Wall time [s]"], rows)
