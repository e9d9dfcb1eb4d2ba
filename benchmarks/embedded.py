"""The float export of two UR10e models on an emulated Cortex-M4F."""

import tempfile

import torquefit
from benchmarks.common import print_table
from benchmarks.datasets import splits
from tests.cortex_m4 import emulated

CYCLES_PER_MS = 168_000

if __name__ == "__main__":
    split, rows = splits()["ur10e"], []
    result = torquefit.fit(
        split.robot,
        split.train,
        validate=split.test,
        setup=split.setup,
        model=("physical", "hybrid"),
        options={"fallback": False},  # The network's cost is wanted, whatever it gains.
    )
    for name, model in result.models.items():
        with tempfile.TemporaryDirectory() as folder:
            torquefit.export(model, to="c", out=folder, real="float")
            for function, (flash, instructions, stack) in emulated(folder)[1].items():
                share = 100 * 2 * instructions / CYCLES_PER_MS
                rows.append([name, function, flash / 1000, stack, instructions, share])
    header = ("Model", "Function", "Flash, kB", "Stack, bytes", "Instructions")
    print_table((*header, "% of 1 ms at 168 MHz and 2 cycles each"), rows)
