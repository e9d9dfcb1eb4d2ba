"""Poses between which the instrument, the robot's base or the marker has moved."""

from collections.abc import Callable, Iterator

import numpy as np

from torquefit.calibration.checks import FEWEST, ROWS, lacking_poses
from torquefit.calibration.fit import BEFORE, KinematicFit
from torquefit.calibration.poses import Poses
from torquefit.calibration.registration import register
from torquefit.calibration.scores import distances
from torquefit.errors import InputError
from torquefit.estimation.folds import evenly
from torquefit.logs.recording import Finding

_MOVED, _NOTHING = 0.5, 1e-6
"""Something has moved if a new placing leaves less than this share of the error, less so many m."""
_AGREES = 3.0
"""A row agrees with a calibration if it is off by less than so many of that one's usual errors."""


def steady_rows(
    calibrate: Callable[[Poses], KinematicFit], whole: KinematicFit, poses: Poses
) -> tuple[np.ndarray, list[Finding]]:
    """(rows,) the most poses between which nothing has moved, given the fit of the `whole`.

    A few others are outliers, and harm nothing. Many bend the geometry, so each part is then
    calibrated alone, and the one with which most rows agree is kept.
    """
    everything = np.ones(len(poses), bool)
    moved = next(((w, rows) for w, rows in _parts(poses) if _has_moved(whole, poses, rows)), None)
    if moved is None:
        return everything, []
    cause = "The instrument, the robot's base or the marker seems to have moved"
    remedy = "Calibrate from poses between which nothing did."
    warning = Finding("moved", "warning", poses.files, f"{cause} for {moved[0]}.", remedy)
    if whole.outliers[moved[1]].mean() > _MOVED:
        return everything, [warning]
    parts = [rows for _, rows in _parts(poses) if not lacking_poses(whole.model, poses.rows(rows))]
    if not parts:
        raise InputError(f"{poses.files}: {warning.evidence} No part has enough poses. {remedy}")
    fits = [calibrate(poses.rows(rows)) for rows in parts]
    usual = min(map(_usual_error, fits))
    if usual > _MOVED * _usual_error(whole):
        return everything, [warning]
    agreeing = (distances(fit.model, poses) < _AGREES * usual for fit in fits)
    kept = max(agreeing, key=np.count_nonzero) | ~poses.located
    first, last = (poses.place(int(row)) for row in np.flatnonzero(~kept)[[0, -1]])
    evidence = f"{cause}, so {(~kept).sum()} rows are left out, between {first} and {last}."
    fix = "The result is in the frame of the others. Keep all still for the next measurement."
    return kept, [Finding("moved", "warning", poses.files, evidence, fix)]


def _parts(poses: Poses) -> Iterator[tuple[str, np.ndarray]]:
    """Each file and each half of one, in words and as rows."""
    for name in dict.fromkeys(poses.source[poses.located].tolist()):
        rows, file = (
            np.flatnonzero(poses.located & (poses.source == name)),
            name.rpartition(", ")[0],
        )
        early = poses.line[rows] <= np.median(poses.line[rows])
        halves = {
            f"the first half of {file}": rows[early],
            f"the second half of {file}": rows[~early],
        }
        for words, own in ({file: rows} | halves).items():
            if FEWEST <= len(own) < len(poses):
                yield words, own


def _has_moved(fit: KinematicFit, poses: Poses, rows: np.ndarray) -> bool:
    """Whether the rows fit far better with their own base and marker, calibrated or not."""
    part = poses.rows(evenly(rows, ROWS))
    if set(part.marker.tolist()) != set(fit.model.markers):
        return False
    least = min(register(model, part)[1] for model in (fit.model, fit.stages[BEFORE]))
    return bool(least < _MOVED * np.median(distances(fit.model, part)) - _NOTHING)


def _usual_error(fit: KinematicFit) -> float:
    """The median distance, made up for the share of the values that the fit has taken."""
    values = 3 * (len(fit.kept) + fit.kept.oriented.sum())
    left = max(1 - fit.estimate.freedom / values, 0.1)
    return float(np.median(distances(fit.model, fit.kept))) / left
