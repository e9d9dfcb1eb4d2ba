"""A payload, or the drive gains, from logs with and without that payload."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.identify.physical.fit import solved
from torquefit.identify.physical.payload import payload_of
from torquefit.identify.problem import Problem
from torquefit.logs.recording import Recording
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.tables import Table

_DETERMINED = 0.05
"""A gain is corrected only if its standard error is below this."""


@dataclass(frozen=True)
class Calibration:
    """`factors`, (n,), correct the logged torques; `setup` has them, and no payload."""

    factors: np.ndarray
    setup: Setup
    tables: tuple[Table, ...]
    facts: dict[str, Any]

    def corrected(self, recordings: Sequence[Recording]) -> list[Recording]:
        """The recordings as `setup` would read them."""
        return [
            replace(each, channels={**each.channels, "tau": each.tau * self.factors})
            for each in recordings
        ]


def calibrate(problem: Problem, bare_logs: int) -> Calibration:
    """Fit all logs together, the first `bare_logs` of them without the payload.

    If the setup states the payload's mass, that fixes the scale of the torques, and each joint's
    gain is fitted. Otherwise the gains are trusted, and the mass is fitted.
    """
    if problem.start is not None:
        raise InputError("--loaded and --start exclude each other. Leave one of them out.")
    setup, weighed = problem.setup, problem.setup.payload.mass > 0
    fixed = (*setup.fit.fixed, *(["payload.mass"] if weighed else []))
    both = replace(
        problem,
        setup=load_setup({"fit": {"fixed": fixed, "only": ()}}, setup),
        runs=tuple(replace(run, loaded=i >= bare_logs) for i, run in enumerate(problem.runs)),
    )
    solution = solved(both, "payload", *(["gains"] if weighed else []))
    posterior, names = solution.posterior, [f"{joint}.gain" for joint in problem.joints]
    gains = solution.values[solution.linearisation.parameters.having("gains")]
    gain_errors = np.sqrt(posterior.covariance_of(names).diagonal())
    factors = np.where(gain_errors < _DETERMINED, gains, 1.0)

    note = "The model is the robot without it."
    table, payload = payload_of(both, solution, "Payload of the loaded logs", note)
    tables, facts = [table], {"payload": payload}
    drives = [setup.joint(name) for name in problem.joints]
    if weighed:
        facts["gains"] = dict(zip(problem.joints, factors, strict=True))
        rows = [
            (
                name,
                gain,
                error,
                drive.drive_gain and drive.drive_gain * factor,
                "yes" if error < _DETERMINED else "no",
            )
            for name, gain, error, factor, drive in zip(
                problem.joints, gains, gain_errors, factors, drives, strict=True
            )
        ]
        header = ("Joint", "True over logged torque", "Standard error", "Drive gain, Nm/A", "Used")
        note = "The model file keeps the factors in use as torque_scale, and applies them to logs."
        tables.append(Table("Drive gains", header, rows, note))
    changes = {
        "payload": {"mass": 0.0, "inertia": (0.0,) * 6},
        "joints": {
            name: {"torque_scale": float(drive.torque_scale * factor)}
            for name, drive, factor in zip(problem.joints, drives, factors, strict=True)
        },
    }
    return Calibration(factors, load_setup(changes, setup), tuple(tables), facts)
