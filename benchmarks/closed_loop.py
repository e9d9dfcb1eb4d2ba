"""The real KR300, identified on recording A and simulated in closed loop on B.

With the argument `thesis`, the drives are the thesis's own: a P cascade at 0.8 and 0.2 ms with the
feed-forward (4.36) from Table 5 and a payload of 150 kg, in place of a fitted PI cascade at 2 ms.
"""

import sys
import time

import polars as pl

from benchmarks.common import DATA, print_table
from torquefit import fit

NOISE = {"a1": 0.56, "a2": 0.65, "a3": 0.71}
TABLE_4_2 = {"a1": (0.63, 0.55, 0.60), "a2": (0.75, 0.71, 0.68), "a3": (0.60, 0.79, 0.60)}
"""The thesis's measured-less-simulated RMSE: identification, first and second validation."""

AT_REST = 9.0
"""From this second on, B's reference stands still."""

THESIS = {
    "options": {"feedforward": "flat"},
    "fixed": ["integral_gain", "*feedforward*"],
    "setup": {
        "control": {"position_cycle": 0.0008, "velocity_cycle": 0.0002},
        "payload": {"mass": 150.0, "centre": (0.0, 0.0, 0.1)},
    },
}


def fitted(validate):
    first = DATA / "kr300" / "fast" / "A.csv"
    drives = THESIS if "thesis" in sys.argv[1:] else {}
    return fit("kr300", first, validate=validate, model="closed-loop", **drives).metrics


if __name__ == "__main__":
    second, began = DATA / "kr300" / "fast" / "B.csv", time.process_time()
    metrics = fitted(second)
    seconds = time.process_time() - began
    on_a, on_b = metrics["closed_loop"]["training"], metrics["closed_loop_validation"]
    table = pl.read_csv(second, infer_schema_length=None)
    moving = fitted(table.filter(pl.col("time") < AT_REST))["closed_loop_validation"]
    rmse, noise = "motor_torque_rmse", "motor_torque_noise"
    print_table(
        (
            *("Joint", "RMSE on A", "RMSE on B", "Target", "Over B's noise", "The same in motion"),
            *("Position RMSE on B, mrad", "Position gain, 1/s", "Table 4.2"),
        ),
        [
            (
                *(joint, on_a[rmse][joint], on_b[rmse][joint], 1.15 * stated),
                *(each[rmse][joint] / each[noise][joint] for each in (on_b, moving)),
                1e3 * on_b["position_rmse"][joint],
                metrics["closed_loop"]["controller"][f"{joint}.position_gain"],
                " / ".join(f"{value:.2f}" for value in TABLE_4_2[joint]),
            )
            for joint, stated in NOISE.items()
        ],
    )
    print(f"\nMotor torque in Nm. One fit takes {seconds:.0f} CPU seconds.")
