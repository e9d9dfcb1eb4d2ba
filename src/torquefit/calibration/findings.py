"""What speaks against a calibration, and its verdict."""

from collections.abc import Iterator

import numpy as np

from torquefit.calibration.described import joint_names, reach_of
from torquefit.calibration.fit import BEFORE, GEOMETRY
from torquefit.calibration.noise import joint_effects
from torquefit.calibration.outcome import AFTER, CalibrationOutcome
from torquefit.calibration.placing import LARGE
from torquefit.calibration.priors import GEAR_ERROR, TOLERANCE
from torquefit.calibration.scores import distances
from torquefit.estimation.verdict import Grade, Verdict, value_findings
from torquefit.logs.recording import Finding
from torquefit.tables import format_cell

_GAIN = 0.8
"""A calibration has gained if it leaves less than this share of the error."""
_ELSEWHERE = 3.0
"""A file with so many times the training error shows that the model does not carry over."""
_MANY_OUTLIERS = 0.1
"""More than this share of the rows are no accidents."""
_DIRECTIONS = "Backlash needs the columns direction_<joint>, or the rows in the order of measuring."
_REMEDY = "Measure where the robot will work, and with its temperature and payload."


def verdict(outcome: CalibrationOutcome, description: str) -> Verdict:
    """`description` is the name of the patched file."""
    overall, files = outcome.overall, outcome.training.files
    before, rigid, after = (overall.distances(x).mean() for x in (BEFORE, GEOMETRY, AFTER))
    gained, worse = after < _GAIN * before, not after < before / _GAIN
    findings = [*outcome.findings, *_elsewhere(outcome), *_causes(outcome)]
    findings += value_findings(outcome.calibration.posterior, files, _REMEDY, ())
    if any(each.level == "warning" for each in findings):
        findings = [each for each in findings if each.kind != "no-misfit"]
    elif not (gained or worse):
        evidence = (
            "Calibration gains little: the description was about as good as these poses show."
        )
        findings.insert(0, Finding("no-gain", "note", files, evidence, ""))
    where = f"of {overall.name}" if outcome.validated else "that were held out in turn"
    remarks = ["Do not use this calibration."] * worse
    remarks.append(f"The score is on {len(overall.poses)} unseen poses {where}.")
    if overall.with_outliers is not None:
        every = np.linalg.norm(overall.with_outliers[:, :3], axis=1)
        remarks.append(
            f"It leaves out the outliers, {len(every) - len(overall.poses)} of {len(every)}; "
            f"with them it is {_mm(every.mean())}."
        )
    if not (outcome.validated or overall.poses.located.any()):
        remarks.append("They are at the training points; expect more at other places.")
    held = f"the geometry alone, and gives {_mm(rigid)}"
    remarks.append(
        f"{description} holds {held if outcome.model.terms else 'the whole calibration'}."
    )
    error = "mean distance" if overall.poses.located.any() else "mean distance from the points"
    small = after < TOLERANCE * reach_of(outcome.model, outcome.training)
    grade: Grade = "poor" if worse else "good" if small else "fair"
    score = f"the {error} is {_mm(after)} after calibration, and {_mm(before)} before"
    return Verdict(grade, score, tuple(findings), tuple(remarks))


def _mm(metres: float) -> str:
    return f"{format_cell(1e3 * float(metres))} mm"


def _elsewhere(outcome: CalibrationOutcome) -> Iterator[Finding]:
    """Unseen poses that are much further off than the training ones."""
    trained = distances(outcome.model, outcome.calibration.kept).mean()
    reach = reach_of(outcome.model, outcome.training)
    for each in outcome.held_out:
        if (error := each.distances().mean()) > _ELSEWHERE * trained + 1e-6 * reach:
            fix = "Measure more poses, and where the robot will work."
            if outcome.findings or np.median(each.distances()) > LARGE * reach:
                fix = "Check that it has the same units, instrument frame and marker."
            elif np.median(each.distances()) < _ELSEWHERE * trained and outcome.validated:
                worst = each.poses.place(int(each.distances().argmax()))
                fix = f"A few rows cause that, the worst being {worst}."
            evidence = (
                f"The error on {each.name} is {_mm(error)}, against {_mm(trained)} in training."
            )
            yield Finding("elsewhere", "warning", each.name, evidence, fix)


def _causes(outcome: CalibrationOutcome) -> Iterator[Finding]:
    """What is wrong with the training poses, or with the description."""
    poses, fit, model = outcome.training, outcome.calibration, outcome.model
    noise, names = fit.estimate.noise, joint_names(model.tree)
    levers = np.square(joint_effects(model, fit.kept)[:, :3]).sum(axis=1).mean(axis=0)
    scatter = levers * noise.variances[noise.size :]
    loose = noise.variances[noise.size + scatter.argmax()] > GEAR_ERROR**2
    joints_rule = loose and scatter.sum() > _ELSEWHERE * noise.variances[:3].sum()
    if poses.sorted.any():
        files = poses.rows(poses.sorted).files
        evidence = f"The rows of {files} are sorted, so the way that each joint came is not known."
        yield Finding("sorted", "warning" if joints_rule else "note", files, evidence, _DIRECTIONS)
    elif joints_rule and "backlash" in fit.selection.members.keys() - fit.selection.used:
        evidence = (
            f"What is left is scatter of the joints, most of all of {names[scatter.argmax()]}."
        )
        yield Finding("joint-scatter", "warning", poses.files, evidence, _DIRECTIONS)
    if fit.outliers.mean() > _MANY_OUTLIERS:
        evidence = f"{fit.outliers.mean():.0%} of the poses were outliers."
        fix = "Check whether the marker or the instrument moved."
        yield Finding("outliers", "warning", poses.files, evidence, fix)
    limits = {"m": LARGE * reach_of(model, poses), "rad": LARGE}
    changes = outcome.changes.items()
    if large := [n for n, change in changes if abs(change.value) > limits.get(change.unit, np.inf)]:
        evidence = f"{', '.join(large)} changed by more than a tolerance would."
        fix = "Check that the description is of this robot."
        yield Finding("large-change", "warning", poses.files, evidence, fix)
