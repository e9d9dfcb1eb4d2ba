"""`learn` on the public benchmarks: python -m benchmarks.learn [NAME...] [--seeds 0 1 2 3 4]."""

import argparse
import time

import numpy as np

from benchmarks import learn_data
from benchmarks.common import print_table

AXIS = {"structure": "second-order", "input_affine": True, "states": 2}
"""What is known of a driven axis: a position, a velocity, and a force that enters linearly."""

CASES = {
    "tanks": (learn_data.tanks, {}),
    "emps": (learn_data.emps, {}),
    "emps-axis": (learn_data.emps, AXIS),
    "kr300": (learn_data.kr300, {}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments, rows = parser.parse_args(), []
    for name in arguments.names:
        load, options = CASES[name]
        benchmark, errors, seconds, waits = load(), [], [], []
        for seed in arguments.seeds:
            began, clock = learn_data.cpu_seconds(), time.perf_counter()
            result = benchmark.learn(seed=seed, **options)
            seconds.append(learn_data.cpu_seconds() - began)
            waits.append(time.perf_counter() - clock)
            errors.append(benchmark.error(result.model))
            print(f"{name}, seed {seed}: {errors[-1]:.4f} after {seconds[-1]:.0f} s")
            learn_data.print_search(result.metrics)
        each = " ".join(f"{error:.3g}" for error in errors)
        rows.append([name, benchmark.unit or "NRMSE", np.median(errors), each])
        rows[-1] += [np.median(seconds), np.median(waits)]
    print_table(["Benchmark", "Unit", "Median", "Each seed", "CPU seconds", "Seconds"], rows)


if __name__ == "__main__":
    main()
