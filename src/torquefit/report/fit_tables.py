"""A fit's verdict and tables, for the terminal and the report alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from torquefit.identify.comparison import Comparison, Entry
from torquefit.identify.physical.calibration import Calibration
from torquefit.identify.scoring import joint_mean
from torquefit.logs.recording import Finding
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.report.files import file_sentences, file_tables
from torquefit.tables import Table

_GOOD, _FAIR = 0.25, 0.6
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
        kinematics: From the calibrated model that the fit started from.
    """

    comparison: Comparison
    tested_on: str
    validated: bool
    findings: tuple[Finding, ...]
    calibration: Calibration | None
    note: str
    kinematics: CalibratedKinematics | None = None


def verdict(outcome: Outcome, entry: Entry) -> tuple[str, str, Literal["good", "fair", "poor"]]:
    """A headline, its explanation, and how the result rates."""
    if entry.score is None or np.isnan(joint_mean(entry.score.nrmse)):
        reason = "No held-out log has both positions and torques that vary."
        return f"The {entry.name} model is fitted, but its torque error is unknown.", reason, "fair"
    comparison, errors = outcome.comparison, entry.score.nrmse
    mean, worst = joint_mean(errors), int(np.nanargmax(errors))
    tone: Literal["good", "fair", "poor"] = (
        "good" if mean < _GOOD else "fair" if mean < _FAIR else "poor"
    )
    headline = f"{tone.capitalize()} fit: the {entry.name} model has a mean NRMSE of {mean:.3f}"
    headline += " on unseen data."
    sentences = [outcome.note]
    if "unfitted" in comparison.baselines:
        unfitted = joint_mean(comparison.baselines["unfitted"].nrmse)
        sentences.append(f"The unfitted description has {unfitted:.3f}.")
    sentences.append(
        f"The worst joint is {comparison.problem.joints[worst]}, at {errors[worst]:.3f}."
    )
    if outcome.validated:
        sentences.append(f"Scored on {outcome.tested_on}, which chose nothing.")
    else:
        sentences.append(
            f"No validation log was given, so {outcome.tested_on} was held out and scored; the "
            "saved model was then fitted to everything. Another motion is a harder test."
        )
    if mean > 2 * entry.fold_error + 0.02:
        sentences.append(
            f"Within the training logs the error is only {entry.fold_error:.3f}, so the scored "
            "data holds motion or conditions that they lack."
        )
    sentences += chain(*file_sentences(comparison, entry))
    warnings = sum(finding.level == "warning" for finding in outcome.findings)
    if warnings:
        sentences.append(f"The input has {warnings} warning{'s' * (warnings > 1)} to read first.")
    return headline, " ".join(filter(None, sentences)), tone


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


def _by_joint(comparison: Comparison, entry: Entry) -> Table:
    score, unfitted = entry.score, comparison.baselines.get("unfitted")
    assert score is not None
    units = " or ".join(dict.fromkeys(torque_units(comparison)))
    columns = {
        f"RMSE, {units}": score.rmse,
        "NRMSE": score.nrmse,
        "In motion": score.in_motion,
        "At rest": score.at_rest,
        f"Unfitted, {units}": unfitted.rmse if unfitted else None,
        "Unfitted NRMSE": unfitted.nrmse if unfitted else None,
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
    """Every model by joint, and the ladder of what each term buys."""
    header = (*comparison.problem.joints, "Mean")
    scores = {entry.name: entry.score for entry in comparison.entries if entry.score}
    if len(scores) > 1:
        rows = [
            [name, part, *getattr(score, key), joint_mean(getattr(score, key))]
            for part, key in (("all", "nrmse"), ("in motion", "in_motion"), ("at rest", "at_rest"))
            for name, score in scores.items()
        ]
        yield Table("Held-out NRMSE by joint", ("Model", "Rows", *header), rows)
    rungs = list(comparison.baselines.items())
    if len(rungs) > 1:
        rungs[2:] = [(f"+ {name}", score) for name, score in rungs[2:]]
        rungs += [
            (f"+ learned ({entry.name})", entry.score)
            for entry in comparison.entries
            if entry.score
            and entry.fitted.model.physical is not None
            and entry.fitted.model.physical is not entry.fitted.model
        ]
        yield Table(
            "What each term buys, in held-out NRMSE",
            ("Model", *header),
            [[name, *score.nrmse, joint_mean(score.nrmse)] for name, score in rungs],
            "Each row is refitted. Rigid is links, rotors and any offset; memory is friction "
            "with a state; counterbalance includes springs and ripple. A term that no joint uses "
            "has no row.",
        )
