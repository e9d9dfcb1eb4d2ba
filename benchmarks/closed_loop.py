"""The real KR300, identified on recording A and simulated in closed loop on B."""

import time

from benchmarks.common import DATA, print_table
from torquefit import fit

NOISE = {"a1": 0.56, "a2": 0.65, "a3": 0.71}
TABLE_4_2 = {"a1": (0.63, 0.55, 0.60), "a2": (0.75, 0.71, 0.68), "a3": (0.60, 0.79, 0.60)}
"""The thesis's measured-less-simulated RMSE: identification, first and second validation."""

if __name__ == "__main__":
    folder, began = DATA / "kr300" / "fast", time.process_time()
    metrics = fit("kr300", folder / "A.csv", validate=folder / "B.csv", model="closed-loop").metrics
    seconds = time.process_time() - began
    on_a, on_b = metrics["closed_loop"]["training"], metrics["closed_loop_validation"]
    print_table(
        ("Joint", "RMSE on A", "RMSE on B", "Target", "B's noise", "Error % on B", "Table 4.2"),
        [
            (
                joint,
                on_a["motor_torque_rmse"][joint],
                on_b["motor_torque_rmse"][joint],
                1.15 * noise,
                on_b["motor_torque_noise"][joint],
                on_b["relative_error"][joint],
                " / ".join(f"{value:.2f}" for value in TABLE_4_2[joint]),
            )
            for joint, noise in NOISE.items()
        ],
    )
    print(f"\n{seconds:.0f} CPU seconds.")
