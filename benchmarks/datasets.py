"""The real recordings, split as their README prescribes."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.common import DATA
from torquefit.logs.read import read_recording
from torquefit.robot.load import load_robot

UR_JOINTS = tuple(
    f"{name}_joint"
    for name in ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3")
)
UR_AUTHORS_GAINS = (10.0, 10.6956, 8.4566, 9.0029, 9.48, 10.1232)
UR_LOGGED_GAINS = (11.98, 11.98, 9.84, 10.76, 10.76, 10.76)
_UR_ROWS = {
    "train.csv": (635, 3510),
    "validate.csv": (700, 4200),
    "unloaded.csv": (195, 4966),
    "loaded.csv": (308, 5071),
}


@dataclass(frozen=True)
class Split:
    """A robot, its training logs and the test record, which is scored from `skip` seconds on."""

    robot: str | Path
    train: list[Path]
    test: list[Path]
    setup: dict = field(default_factory=dict)
    skip: float = 0.0

    def read(self):
        """The robot, its setup, the training recordings and the test recordings."""
        robot, setup = load_robot(self.robot, self.setup)
        train, test = (
            [read_recording(path, robot, setup) for path in paths]
            for paths in (self.train, self.test)
        )
        for recording in test:
            recording.usable[recording.time - recording.time[0] < self.skip] = False
        return robot, setup, train, test


def ur10e_setup(gains=UR_AUTHORS_GAINS):
    """The column mapping of the UR10e's headerless logs, with torque constants in Nm/A."""
    return {
        "log": {
            "time": 1,
            "columns": {"q": "2-7", "qd": "8-13", "current": "14-19"},
            "keep": [{"log": log, "rows": rows} for log, rows in _UR_ROWS.items()],
        },
        "joints": {j: {"drive_gain": gain} for j, gain in zip(UR_JOINTS, gains, strict=True)},
    }


def splits(data=DATA):
    """Every split by name."""
    kr300, ur10e, lwr4, pendulum = (data / name for name in ("kr300", "ur10e", "lwr4", "pendulum"))
    return {
        "kr300": Split(
            "kr300", sorted(kr300.glob("benchmark/train_*.csv")), [kr300 / "benchmark/test.csv"]
        ),
        "kr300-fast": Split("kr300", [kr300 / "fast/A.csv"], [kr300 / "fast/B.csv"], skip=2.0),
        "ur10e": Split(
            ur10e / "ur10e.urdf", [ur10e / "train.csv"], [ur10e / "validate.csv"], ur10e_setup()
        ),
        "lwr4": Split(
            lwr4 / "kuka_lwr4.urdf", [lwr4 / "measurements_2.npz"], [lwr4 / "measurements_3.npz"]
        ),
        "pendulum": Split(
            pendulum / "double_pendulum.urdf",
            [pendulum / f"trajectory_0{run}.csv" for run in (0, 1, 3)],
            [pendulum / "trajectory_05.csv"],
            {"log": {"columns": {"q": "pos_meas", "tau": "tau_meas"}}},
        ),
    }
