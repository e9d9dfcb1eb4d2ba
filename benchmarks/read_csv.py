"""Reading a 1 GB log, beside polars alone on the same file. Each reader runs in a fresh process.

The log is simulated: six joints at 1 kHz, with noise. The wide file has as many columns again that
are not in use. An argument gives another size in MB.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import print_table

JOINTS = [f"a{number}" for number in range(1, 7)]
USED = ["time", *(f"{kind}_{joint}" for kind in ("q", "tau") for joint in JOINTS)]
READERS = {
    "polars.read_csv": "pl.read_csv(path)",
    "polars.read_csv, columns in use": f"pl.read_csv(path, columns={USED})",
    "read_recording": "read_recording(path, robot, setup)",
}
_CHILD = """
import json, resource, sys, time
import polars as pl
from torquefit.logs.read import read_recording
from torquefit.robot.load import load_robot
path, (robot, setup) = sys.argv[1], load_robot("kr300")
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
idle, wall, cpu = peak(), time.perf_counter(), time.process_time()
rows = len({reader})
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, peak() - idle, rows]))
"""


def write_log(path, size, unused):
    rng, start = np.random.default_rng(0), 0
    with open(path, "wb") as file:
        while file.tell() < size:
            time = np.arange(start, start + 50_000) / 1000
            wave = np.sin(time[:, None] * np.linspace(0.4, 1.3, 6))
            noise = rng.normal(size=(len(time), 12 + unused))
            values = np.c_[
                time, wave + 1e-5 * noise[:, :6], 300 * wave + noise[:, 6:12], noise[:, 12:]
            ]
            frame = pl.DataFrame(values, [*USED, *(f"other{k}" for k in range(unused))])
            frame.write_csv(file, include_header=not start, float_precision=7)
            start += len(time)


def measure(reader, path):
    command = [sys.executable, "-c", _CHILD.format(reader=reader), str(path)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main(megabytes=1000, repeats=3):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, unused in (("13 columns", 0), ("13 of 26 columns", 13)):
            path = Path(folder, "log.csv")
            write_log(path, int(megabytes) * 1e6, unused)
            runs = [
                {label: measure(code, path) for label, code in READERS.items()}
                for _ in range(int(repeats))
            ]
            best = {label: np.min([run[label] for run in runs], axis=0) for label in READERS}
            base = best["polars.read_csv"]
            for label, (wall, cpu, peak, count) in best.items():
                data = count * len(USED) * 8 / 2**20
                rows.append((name, label, wall, wall / base[0], cpu, cpu / base[1], peak, data))
    header = ["File", "Reader", "Wall s", "× polars", "CPU s", "× polars", "Peak MB", "MB in use"]
    print_table(header, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
