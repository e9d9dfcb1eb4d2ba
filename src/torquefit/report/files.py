"""What a fit says about the descriptions that it writes."""

from collections.abc import Iterator

import numpy as np

from torquefit.exports.fitted import concerns, falls_short
from torquefit.exports.identified import identified_robot
from torquefit.exports.omissions import omissions
from torquefit.identify.comparison import Comparison, Entry
from torquefit.identify.scoring import Score, joint_mean
from torquefit.report.page import Page
from torquefit.robot.description import FILE_NAMES, Format
from torquefit.tables import Table

_USES: dict[Format, str] = {"mjcf": "for MuJoCo and MJX", "urdf": "for Pinocchio and ROS"}


def _means(entry: Entry) -> dict[Format, tuple[float, float]]:
    """The mean NRMSE of each format's file, and of the description in that format."""
    return {
        format: (joint_mean(export.score.nrmse), joint_mean(export.stated.nrmse))
        for format, export in entry.exports.items()
        if export.score and export.stated
    }


def file_sentences(comparison: Comparison, entry: Entry) -> tuple[list[str], list[str]]:
    """For the verdict: the file to take for each use with its score, and what speaks against it."""
    robot, means = comparison.problem.robot, _means(entry)
    if robot is None or entry.score is None or not means:
        return [], []
    own, model = robot.document.format, joint_mean(entry.score.nrmse)
    advice = [f"for a controller, the C code ({model:.3f})"]
    for format in (each for each in _USES if each in means):
        name = FILE_NAMES[own] if format == own else f"`export --to {format}`"
        advice.append(f"{_USES[format]}, {name} ({means[format][0]:.3f})")
    sentences = [f"Take, {'; '.join(advice)}."]
    if "mjcf" in means and falls_short(means["mjcf"][0], model):
        sentences.append("`export --to mujoco` gives MuJoCo the whole model.")
    return sentences, concerns(
        FILE_NAMES[own], means[own][0], model, means[own][1]
    ) if own in means else []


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
