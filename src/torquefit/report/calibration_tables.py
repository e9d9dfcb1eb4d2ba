"""The notes and the tables of `calibrate`."""

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.calibration.fit import BEFORE, GEOMETRY
from torquefit.calibration.outcome import AFTER, CalibrationOutcome
from torquefit.calibration.poses import Poses
from torquefit.calibration.solve import Distances
from torquefit.mechanics.geometry import GEOMETRY as MOTIONS
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.models.physical import PhysicalModel
from torquefit.tables import Table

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


def notes(
    model: CalibratedKinematics,
    poses: Poses,
    physical: PhysicalModel,
    known: Distances,
) -> tuple[str, ...]:
    """What was assumed, and what the user must know to use the result."""
    sentences = {
        "A camera on the robot cannot tell where the robot stands. The marker's branch keeps its "
        "place, and the camera's takes up what lies between them.": bool(model.camera),
        "The description has no masses, so rods stand in for the links. The sag is fitted, but "
        "the compliances in rad/Nm, and so the effect of another payload, mean little.": (
            "compliance" in model.terms and not physical.inertia[:, 0].any()
        ),
        "Nothing measured a length, so the links together keep the size in the description. "
        "Positions are in the root link's frame.": not (known or poses.located.any()),
        "Backlash needs each joint's direction of approach. `predict` and `ik` take it from the "
        "order of the rows or from direction_<joint>, and `path` from the motion.": (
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
        for stage, name in ((BEFORE, "before"), (GEOMETRY, "geometry alone"), (AFTER, AFTER)):
            found, angles = (
                1e3 * each.distances(stage),
                np.linalg.norm(each.errors[stage][:, 3:], axis=1),
            )
            angle = 1e3 * np.nanmean(angles) if each.poses.oriented.any() else None
            rows.append(
                [
                    each.name * (stage == BEFORE),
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
            trial.evidence,
            "yes" if trial.used else "no",
            1e3 * overall.distances(name).mean() if name in overall.errors else None,
        ]
        for name, trial in outcome.calibration.trials.items()
    ]
    header = ["effect", "without [mm]", "with [mm]", "log odds", "used", "unseen poses [mm]"]
    width = len(header) - (not outcome.validated)
    note = (
        "An effect is used if its log odds are above 0. The distances are on regions of the "
        "training poses, each left out in turn, beside the other effects in use. Effects that "
        "these poses cannot show are not listed."
    )
    return Table("What each effect buys", header[:width], [row[:width] for row in rows], note)


def changes(outcome: CalibrationOutcome) -> list[Table]:
    """The geometry's changes, and the values of the effects in use."""
    residual, _, pools = outcome.calibration.estimate.unknowns
    geometry, others = list[list](), list[list]()
    for entry, pool in zip(residual.entries, pools, strict=True):
        if change := outcome.changes.get(entry.name):
            unit, factor = _DISPLAY.get(change.unit, (change.unit, 1.0))
            figures = factor * change.value, factor * (change.standard_error or 0.0)
            row = [entry.name + " (zero)" * (pool == "zero"), *figures, unit, change.source]
            (geometry if entry.group == "geometry" else others).append(row)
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
    model, posterior = outcome.model, outcome.calibration.posterior
    found = [
        (owner := f"marker {name}".strip(), f"{owner} in {link}", pose)
        for name, link, pose in zip(model.markers, model.links, model.marker_poses, strict=True)
    ]
    if outcome.training.located.any():
        found.insert(0, ("base", f"{model.camera or 'root link'} in the instrument", model.base))
    rows = []
    for owner, name, pose in found:
        error = np.sqrt(posterior.covariance_of([f"{owner}.{key}" for key in MOTIONS]).diagonal())
        angles = [f"{x:z.4f}" for x in Rotation.from_matrix(pose[:3, :3]).as_rotvec(degrees=True)]
        position = ", ".join(f"{1e3 * x:z.3f}" for x in pose[:3, 3])
        turned = [", ".join(angles), np.degrees(error[3:].max())] if error[3:].any() else [None] * 2
        rows.append([name, position, 1e3 * error[:3].max(), *turned])
    header = ("pose of", "x, y, z [mm]", "± [mm]", "rotation vector [deg]", "± [deg]")
    return Table("Base and markers", header, rows, "± is the largest of three standard errors.")
