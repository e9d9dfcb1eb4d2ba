"""A fit's tables, for the terminal and the report alike."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from torquefit.identify.comparison import Comparison, Entry
from torquefit.identify.physical.calibration import Calibration
from torquefit.identify.scoring import joint_mean
from torquefit.logs.recording import Finding
from torquefit.report.files import file_tables
from torquefit.storage.model_file import ModelFile
from torquefit.tables import Table

_NRMSE = (
    "NRMSE is the RMSE over the standard deviation of the measured torque: 0 is perfect, and a "
    "constant scores 1."
)


@dataclass(frozen=True)
class Outcome:
    """Everything that one call of `fit` found.

    Attributes:
        tested_on: Words for the held-out data.
        validated: Whether that came from `--validate`, not from the training logs.
        calibrated: The calibrated model that the fit started from.
    """

    comparison: Comparison
    tested_on: str
    validated: bool
    findings: tuple[Finding, ...]
    calibration: Calibration | None
    note: str
    calibrated: ModelFile | None = None


def torque_units(comparison: Comparison) -> list[str]:
    """For each joint, Nm or N."""
    robot, joints = comparison.problem.robot, comparison.problem.joints
    return ["N" if robot and robot.joints[j].kind == "prismatic" else "Nm" for j in joints]


def summary(outcome: Outcome, entry: Entry) -> Iterator[Table]:
    """The tables that matter most."""
    if entry.score is not None:
        yield _by_joint(outcome.comparison, entry)
        yield from file_tables(outcome.comparison, entry)
    if entry.own_test:
        yield entry.own_test[0]
    elif entry.fitted.score:  # Without a validation log, the same figures on the training logs.
        yield entry.fitted.tables[0]
    if len(outcome.comparison.entries) > 1:
        yield _by_model(outcome.comparison)
    if outcome.calibration:
        yield from outcome.calibration.tables
    if outcome.comparison.problem.setup.fit.only:
        yield from (table for table in entry.fitted.tables if table.title == "Payload")
    if entry.fitted.assumptions:
        rows = [[sentence] for sentence in entry.fitted.assumptions]
        yield Table("What the result rests on", ("Assumption",), rows)


def _by_joint(comparison: Comparison, entry: Entry) -> Table:
    beside = "start" if "start" in comparison.baselines else "unfitted"
    score, other = entry.score, comparison.baselines.get(beside)
    assert score is not None
    units = " or ".join(dict.fromkeys(torque_units(comparison)))
    columns = {
        f"RMSE, {units}": score.rmse,
        "NRMSE": score.nrmse,
        "In motion": score.in_motion,
        "At rest": score.at_rest,
        f"{beside.capitalize()}, {units}": other.rmse if other else None,
        f"{beside.capitalize()} NRMSE": other.nrmse if other else None,
        "90% interval covers": score.coverage,
        "One step ahead": score.one_step,
    }
    shown = {name: v for name, v in columns.items() if v is not None and np.isfinite(v).any()}
    rows = [
        [joint, *cells]
        for joint, *cells in zip(comparison.problem.joints, *shown.values(), strict=True)
    ]
    note = _NRMSE
    if score.one_step is not None:
        note += " One step ahead reads the previous measured torque, so it is no feed-forward."
    means = ["mean", *map(joint_mean, shown.values())]
    return Table(
        f"Held-out error of the {entry.name} model", ("Joint", *shown), [*rows, means], note
    )


def _by_model(comparison: Comparison) -> Table:
    rows = [
        [
            entry.name + " *" * (entry is comparison.recommended),
            entry.fold_error,
            *(
                joint_mean(getattr(entry.score, key)) if entry.score else None
                for key in ("nrmse", "in_motion", "at_rest")
            ),
            entry.fit_seconds,
            entry.size,
            entry.seconds_per_call and entry.seconds_per_call * 1e6,
        ]
        for entry in comparison.entries
    ]
    return Table(
        "Models, by mean NRMSE",
        ("Model", "Training fold", "Held out", "In motion", "At rest", "Fit, s", "Size", "C, µs"),
        rows,
        "* Recommended by the training fold alone: the smallest model within 2% of the best. A "
        "model without physics must be a fifth better, as it extrapolates worse.",
    )


def comparisons(comparison: Comparison) -> Iterator[Table]:
    """Every model by joint, and what each term buys."""
    header = (*comparison.problem.joints, "Mean")
    scores = {entry.name: entry.score for entry in comparison.entries if entry.score}
    if len(scores) > 1:
        rows = [
            [name, part, *getattr(score, key), joint_mean(getattr(score, key))]
            for part, key in (("all", "nrmse"), ("in motion", "in_motion"), ("at rest", "at_rest"))
            for name, score in scores.items()
        ]
        yield Table("Held-out NRMSE by joint", ("Model", "Rows", *header), rows)
    stages = [(name, x) for name, x in comparison.baselines.items() if name != "start"]
    if len(stages) > 1:
        stages[2:] = [(f"+ {name}", score) for name, score in stages[2:]]
        stages += [
            (f"+ learned ({entry.name})", entry.score)
            for entry in comparison.entries
            if entry.score
            and entry.fitted.model.physical is not None
            and entry.fitted.model.physical is not entry.fitted.model
        ]
        yield Table(
            "What each term buys, in held-out NRMSE",
            ("Model", *header),
            [[name, *score.nrmse, joint_mean(score.nrmse)] for name, score in stages],
            "Each row is refitted. Rigid is links, rotors and any offset; memory is friction "
            "with a state; counterbalance includes springs and ripple. A term that no joint uses "
            "has no row.",
        )
