"""The verdict, the notes and the tables of `calibrate`."""

from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.calibration.checks import has_moved
from torquefit.calibration.outcome import AFTER, CalibrationOutcome
from torquefit.calibration.placing import Coincidence
from torquefit.calibration.poses import Poses
from torquefit.calibration.priors import reach_of
from torquefit.calibration.scores import distances
from torquefit.calibration.selection import BEFORE, GEOMETRY
from torquefit.calibration.solve import Distances
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.models.physical import PhysicalModel
from torquefit.tables import Table, format_cell

_GAIN = 0.8
"""A calibration has gained if it leaves less than this share of the error."""
_ELSEWHERE = 3.0
"""A file with so many times the training error shows that the model does not carry over."""
_MANY_OUTLIERS = 0.1
"""More than this share of the rows are no accidents."""
_LARGE = 0.05
"""A change of more than this, in rad or in shares of the reach, is no tolerance of manufacture."""
_LISTED = 20
"""The most outliers in a table."""
_DISPLAY = {
    "m": ("mm", 1e3),
    "rad": ("mrad", 1e3),
    "rad/Nm": ("µrad/Nm", 1e6),
    "m/N": ("µm/N", 1e6),
}
_DISPLAY |= {
    "": ("ppm", 1e6),
    "1/K": ("ppm/K", 1e6),
    "rad/K": ("µrad/K", 1e6),
    "m/K": ("µm/K", 1e6),
}


def _mm(metres: float) -> str:
    return f"{format_cell(1e3 * metres)} mm"


def verdict(
    outcome: CalibrationOutcome, description: str
) -> tuple[str, str, Literal["good", "fair", "poor"]]:
    """The headline, the sentences under it, and how good that is."""
    overall = outcome.overall
    before, rigid, after = (overall.distances(rung).mean() for rung in (BEFORE, GEOMETRY, AFTER))
    error = "Mean distance" if overall.poses.located.any() else "Mean distance from the points"
    headline = f"{error}: {_mm(after)} after calibration, {_mm(before)} before."
    where = f"of {overall.name}" if outcome.validated else "that were held out in turn"
    sentences = [f"That is on {len(overall.poses)} unseen poses {where}."]
    if overall.with_outliers is not None:
        every = np.linalg.norm(overall.with_outliers[:, :3], axis=1)
        sentences.append(
            f"It leaves out the outliers, {len(every) - len(overall.poses)} of {len(every)}; "
            f"with them it is {_mm(float(every.mean()))}."
        )
    if not (outcome.validated or overall.poses.located.any()):
        sentences.append("They are at the training points; expect more at other places.")
    if outcome.model.terms:
        sentences.append(f"{description} holds the geometry alone, and gives {_mm(rigid)}.")
    else:
        sentences.append(f"{description} holds the whole calibration.")
    warnings = _warnings(outcome)
    if not after < _GAIN * before:
        gain = "Calibration gains little: the description was about as good as these poses show."
        warnings.insert(0, gain if after < before / _GAIN else "Do not use this calibration.")
    tone = "poor" if not after < before / _GAIN else "fair" if warnings else "good"
    return headline, " ".join(sentences + warnings), tone  # type: ignore[return-value]


def _warnings(outcome: CalibrationOutcome) -> list[str]:
    outliers, found = outcome.calibration.outliers, []
    trained, reach = (
        distances(outcome.model, outcome.training.rows(~outliers)).mean(),
        reach_of(outcome.model, outcome.training),
    )
    for each in outcome.held_out:
        if (error := each.distances().mean()) > _ELSEWHERE * trained + 1e-6 * reach:
            cause = "Measure more poses, and where the robot will work."
            if np.median(each.distances()) > _LARGE * reach:
                cause = "Check that it has the same units, instrument frame and marker."
            elif np.median(each.distances()) < _ELSEWHERE * trained and outcome.validated:
                worst = each.poses.place(int(each.distances().argmax()))
                cause = f"A few rows cause that, the worst being {worst}."
            found.append(
                f"The error on {each.name} is {_mm(error)}, against {_mm(trained)} in "
                f"training. {cause}"
            )
    if part := has_moved(outcome.model, outcome.training):
        found.append(
            f"The instrument, the robot's base or the marker seems to have moved for {part}: "
            "calibrate from poses between which nothing did."
        )
    if outliers.mean() > _MANY_OUTLIERS:
        found.append(
            f"{outliers.mean():.0%} of the poses were outliers: check whether the marker or the "
            "instrument moved."
        )
    limits = {"m": _LARGE * reach, "rad": _LARGE}
    changes = outcome.changes()
    if large := [n for n, c in changes.items() if abs(c["value"]) > limits.get(c["unit"], np.inf)]:
        found.append(
            f"{', '.join(large)} changed by more than a tolerance would: check that the "
            "description is of this robot."
        )
    return found


def notes(
    model: CalibratedKinematics,
    poses: Poses,
    physical: PhysicalModel,
    known: Distances,
    same: Coincidence,
) -> tuple[str, ...]:
    """What was assumed, and what the user must know to use the result."""
    sentences = {
        f"The marker is at the origin of {model.frame}, which was moved onto it.": same.frame,
        "The poses are in the root link's frame, so the first joint was moved.": same.root,
        "The description has no masses, so rods stand in for the links. The sag is fitted, but "
        "the compliances in rad/Nm, and so the effect of another payload, mean little.": (
            "compliance" in model.terms and not physical.inertia[:, 0].any()
        ),
        "Nothing measured a length, so the links together keep the size in the description. "
        "Positions are in the root link's frame.": not (known or poses.located.any()),
        "Backlash needs each joint's direction of approach. `predict` takes it from the order of "
        "the rows or from direction_<joint>; `ik` and `path` use the middle of the play.": (
            "backlash" in model.terms
        ),
        f"The geometry holds at {model.temperature:.1f} °C, which `ik` and `path` assume.": (
            bool(model.terms.keys() & {"expansion", "drift"})
        ),
    }
    return tuple(sentence for sentence, applies in sentences.items() if applies)


def summary(outcome: CalibrationOutcome, known: Distances) -> list[Table]:
    """The tables for the terminal, which also open the report."""
    rows = []
    for each in outcome.held_out:
        for rung, name in ((BEFORE, "before"), (GEOMETRY, "geometry alone"), (AFTER, AFTER)):
            found, angles = (
                1e3 * each.distances(rung),
                np.linalg.norm(each.errors[rung][:, 3:], axis=1),
            )
            angle = 1e3 * np.nanmean(angles) if each.poses.oriented.any() else None
            rows.append(
                [
                    each.name * (rung == BEFORE),
                    name,
                    found.mean(),
                    np.quantile(found, 0.95),
                    found.max(),
                    angle,
                ]
            )
    header = ["unseen poses", "model", "mean [mm]", "95% [mm]", "worst [mm]", "mean [mrad]"]
    width = len(header) - (not outcome.overall.poses.oriented.any())
    note = "Before is the description with only the base and the marker fitted."
    tables = [
        Table("Errors", header[:width], [row[:width] for row in rows], note),
        _effects(outcome),
    ]
    places = outcome.points()
    gaps = [
        (a, b, 1e3 * gap, 1e3 * (np.linalg.norm(places[a] - places[b]) - gap))
        for a, b, gap in known
        if {a, b} <= places.keys()
    ]
    tables.append(Table("Known distances", ("from", "to", "stated [mm]", "error [mm]"), gaps))
    outliers = sorted(outcome.outliers().items(), key=lambda pair: -pair[1])
    more = f"{len(outliers) - _LISTED} more are in metrics.json." * (len(outliers) > _LISTED)
    listed = [(place, 1e3 * distance) for place, distance in outliers[:_LISTED]]
    tables.append(Table("Outliers, kept out of the fit", ("row", "distance [mm]"), listed, more))
    return [table for table in tables if table.rows]


def _effects(outcome: CalibrationOutcome) -> Table:
    overall = outcome.overall
    rows = [
        [
            name,
            1e3 * trial.without,
            1e3 * trial.including,
            "yes" if trial.used else "no",
            1e3 * overall.distances(name).mean() if name in overall.errors else None,
        ]
        for name, trial in outcome.calibration.trials.items()
    ]
    header = ["effect", "without [mm]", "with [mm]", "used", "unseen poses [mm]"]
    width = len(header) - (not outcome.validated)
    note = (
        "Mean distances on regions of the training poses, each left out in turn. An effect is used "
        "if its gain there is clear, and is then refined, so the next row may start lower. "
        "Compliance needs no gain: every arm sags, so it stays unless it clearly harms. Effects "
        "that these poses cannot show are not listed."
    )
    return Table("What each effect buys", header[:width], [row[:width] for row in rows], note)


def changes(outcome: CalibrationOutcome) -> list[Table]:
    """The geometry's changes, and the values of the effects in use."""
    space, geometry, others = outcome.calibration.estimate.space, list[list](), list[list]()
    zeros = space.blocks["geometry"].names[space.blocks["geometry"].pool == "zero"]
    for name, change in outcome.changes().items():
        unit, factor = _DISPLAY.get(change["unit"], (change["unit"], 1.0))
        row = [
            name + " (zero)" * (name in zeros),
            factor * change["value"],
            factor * change["standard_error"],
            unit,
            change["from"],
        ]
        (geometry if name in space.blocks["geometry"].names else others).append(row)
    header = ("parameter", "value", "standard error", "unit", "from")
    note = (
        "Each joint's shift along, and turn about, the axes of its own frame. One that is not "
        "listed would do the same as others, and stays. From: data, where the poses determine it; "
        "prior, where they do not and it stays near zero; both, in between. These go "
        "with the effects below; the patched description has the best geometry without them."
    )
    tables = [
        Table("Changes to the geometry", header, geometry, note),
        Table("Effects beyond geometry", header, others),
    ]
    return [table for table in tables if table.rows]


def placements(outcome: CalibrationOutcome) -> Table:
    """Where the base and the markers are."""
    model, deviations = outcome.model, outcome.calibration.deviations
    space = outcome.calibration.estimate.space
    names = [
        f"marker {name} in {link}".replace("  ", " ")
        for name, link in zip(model.markers, model.links, strict=True)
    ]
    found = list(zip(names, model.marker_poses, space.part("markers", deviations), strict=True))
    if outcome.training.located.any():
        found.insert(0, ("root link in the instrument", model.base, space.part("base", deviations)))
    rows = []
    for name, pose, error in found:
        angles = [f"{x:z.4f}" for x in Rotation.from_matrix(pose[:3, :3]).as_rotvec(degrees=True)]
        position = ", ".join(f"{1e3 * x:z.3f}" for x in pose[:3, 3])
        turned = [", ".join(angles), np.degrees(error[3:].max())] if error[3:].any() else [None] * 2
        rows.append([name, position, 1e3 * error[:3].max(), *turned])
    header = ("pose of", "x, y, z [mm]", "± [mm]", "rotation vector [deg]", "± [deg]")
    return Table("Base and markers", header, rows, "± is the largest of three standard errors.")
