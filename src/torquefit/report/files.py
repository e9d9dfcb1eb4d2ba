"""What a fit says about the descriptions that it writes."""

from collections.abc import Iterator

import numpy as np

from torquefit.estimation.parameters import ParameterSet
from torquefit.exports.fitted import concerns
from torquefit.exports.identified import identified_robot
from torquefit.exports.omissions import omissions
from torquefit.identify.comparison import Comparison, Entry
from torquefit.identify.scoring import Score, joint_mean
from torquefit.models.physical import PhysicalModel
from torquefit.report.page import Page
from torquefit.robot.description import FILE_NAMES, Format
from torquefit.tables import Table

_WORTH_IT = 0.9
"""The other format is suggested where its training error is below this share of the file's."""


def _means(entry: Entry) -> dict[Format, tuple[float, float]]:
    """The mean NRMSE of each format's file, and of the description in that format."""
    return {
        format: (joint_mean(export.score.nrmse), joint_mean(export.stated.nrmse))
        for format, export in entry.exports.items()
        if export.score and export.stated
    }


def file_sentences(comparison: Comparison, entry: Entry) -> tuple[list[str], list[str]]:
    """For the verdict: the written file's score, and the warnings about it."""
    robot, means = comparison.problem.robot, _means(entry)
    if robot is None or entry.score is None or not means:
        return [], []
    own = robot.document.format
    name, (file, stated) = FILE_NAMES[own], means[own]
    model, better = joint_mean(entry.score.nrmse), _better_format(entry, own)
    warnings = concerns(name, file, model, stated)
    sentences = [] if warnings else [f"{name} on its own has {file:.3f}."]
    if warnings and better == "mjcf" and _has_only_rotors_more(entry.exports["mjcf"].model):
        mjcf, described = means["mjcf"]
        if not concerns("The MJCF", mjcf, model, described):
            return [
                f"{name} on its own has {file:.3f}, as a URDF has no place for rotors. Prefer "
                f"`export --to mjcf`, which holds them and has {mjcf:.3f}."
            ], []
    if not warnings:
        return sentences, []
    advice = "For the whole model, use the C code."
    if better:
        advice = f"`export --to {better}` holds more, and has {means[better][0]:.3f}."
    return sentences, [f"{warnings[0]} {advice}"]


def _better_format(entry: Entry, own: Format) -> Format | None:
    """The format that is clearly better than `own` on the training logs, if any."""
    errors = {format: export.training_error for format, export in entry.exports.items()}
    best = min(errors, key=lambda format: errors[format])
    return best if errors[best] < _WORTH_IT * errors[own] else None


def _has_only_rotors_more(mjcf: PhysicalModel) -> bool:
    """Whether the model of an MJCF has rotors, and nothing else that a URDF has no place for."""
    parameters = ParameterSet.of(mjcf)
    more = parameters.held_by("mjcf") & ~parameters.held_by("urdf") & (parameters.values != 0)
    return bool(more.any() and parameters.having("rotor")[more].all())


def file_tables(comparison: Comparison, entry: Entry) -> Iterator[Table]:
    """The held-out error of each thing that a user can take away."""
    robot = comparison.problem.robot
    if robot is None or entry.score is None or not _means(entry):
        return
    own = robot.document.format
    rows = [["model.tqf and c/", joint_mean(entry.score.nrmse), *_worst(comparison, entry.score)]]
    for format in sorted(entry.exports, key=lambda format: format != own):
        name = FILE_NAMES[own] if format == own else f"export --to {format}"
        if score := entry.exports[format].score:
            rows.append([name, joint_mean(score.nrmse), *_worst(comparison, score)])
    yield Table(
        "Held-out error of each file",
        ("File", "Mean NRMSE", "Worst joint", "Its NRMSE"),
        rows,
        "A URDF or an MJCF is fitted as the best model that its format can hold, and is scored on "
        "the torque that Pinocchio or MuJoCo computes from that file alone.",
    )


def _worst(comparison: Comparison, score: Score) -> tuple[str, float]:
    index = int(np.argmax(np.nan_to_num(score.nrmse)))
    return comparison.problem.joints[index], score.nrmse[index]


def file_section(page: Page, comparison: Comparison, entry: Entry) -> None:
    """The drives as the written file has them, and what it cannot hold."""
    robot, physical = comparison.problem.robot, entry.fitted.model.physical
    if robot is None or physical is None:
        return
    own = robot.document.format
    written = entry.exports[own].model if own in entry.exports else physical
    page.section(f"What {FILE_NAMES[own]} holds")
    before, after = robot.stated, identified_robot(written, robot)
    keys = ("damping", "friction", "armature")[: 2 + (own == "mjcf")]
    rows = [
        [joint, *(getattr(x.total_drive(joint), key) for key in keys for x in (after, before))]
        for joint in physical.joints
    ]
    header = [name for key in keys for name in (key.capitalize(), "Was")]
    page.table(Table("Drives", ("Joint", *header), rows, "SI units, on the link side."))
    if lost := omissions(physical, robot, own, written):
        page.text("The format has no place for these. The model file and the C code do.")
        page.bullets(lost)
