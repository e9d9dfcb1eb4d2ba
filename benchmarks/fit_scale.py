"""Time and peak memory of `fit` on long simulated KR300 logs at 1 kHz."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import print_table
from torquefit.logs.write import table_appender
from torquefit.numerics.precision import float64
from torquefit.workflows.demo import simulated_logs

RATE, SECONDS_PER_MOTION = 1000, 40


@float64
def write_log(path, minutes):
    with table_appender(path) as append:
        count = minutes * 60 // SECONDS_PER_MOTION
        for index, log in enumerate(simulated_logs(0, count, RATE)):
            append(log | {"time": log["time"] + index * SECONDS_PER_MOTION})


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        for minutes in map(int, sys.argv[1:] or (6, 20, 60)):
            write_log(log, minutes)
            start = time.perf_counter()
            command = [sys.executable, "-m", "torquefit", "fit", "kr300", log, "--out", folder]
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                raise SystemExit(f"fit failed on {minutes} minutes")
            seconds = time.perf_counter() - start
            rows.append([minutes, minutes * 60 * RATE, seconds, usage.ru_maxrss / 1e6])
    print_table(["Minutes", "Rows", "Time, s", "Peak memory, GB"], rows)


if __name__ == "__main__":
    main()
