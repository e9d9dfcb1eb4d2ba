"""A calibration with its errors on poses that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torquefit.calibration.effects import MANY
from torquefit.calibration.fit import BEFORE, GEOMETRY, KinematicFit
from torquefit.calibration.poses import Poses
from torquefit.calibration.residual import PLACEMENTS
from torquefit.calibration.scores import centres, errors, marker_frames, summary
from torquefit.estimation.folds import FOLDS, dealt
from torquefit.estimation.posterior import Posterior, Value, value_facts
from torquefit.logs.recording import Finding
from torquefit.models.calibrated import CalibratedKinematics

AFTER = "calibrated"
_ENOUGH_TO_SCORE = 100
"""Folds are held out in turn until so many rows have a score."""


@dataclass(frozen=True)
class Scored:
    """`errors`, (rows, 6), of each stage of the calibration and of the whole, `AFTER`.

    Attributes:
        with_outliers: The errors of the whole with the held-out rows that were outliers, if any.
    """

    name: str
    poses: Poses
    errors: dict[str, np.ndarray]
    with_outliers: np.ndarray | None = None

    def distances(self, stage: str = AFTER) -> np.ndarray:
        """(rows,) in m."""
        return np.linalg.norm(self.errors[stage][:, :3], axis=1)

    def facts(self) -> dict[str, Any]:
        """For metrics.json."""
        stages = {name: summary(found) for name, found in self.errors.items()}
        facts: dict[str, Any] = {"poses": len(self.poses), **stages.pop(AFTER), "rungs": stages}
        if self.with_outliers is None:
            return facts
        every = {"poses": len(self.with_outliers), **summary(self.with_outliers)}
        return {**facts, "with_outliers": every}


def scored_on(calibration: KinematicFit, poses: Poses) -> Scored:
    """The errors on a validation file."""
    stages = {name: errors(model, poses) for name, model in calibration.stages.items()}
    return Scored(poses.files, poses, stages | {AFTER: list(stages.values())[-1]})


def cross_validated(
    calibrate: Callable[[Poses], KinematicFit], poses: Poses, outliers: np.ndarray
) -> Scored:
    """The errors of calibrations that were made, choices and all, without a fifth of the poses.

    Each chooses its own outliers. Those of the whole fit, (rows,), are scored apart: one lost
    marker would swamp the mean, but leaving rows out for their errors flatters it.
    """
    fold = dealt(poses.q)
    held: list[np.ndarray] = []
    found: dict[str, list[np.ndarray]] = {BEFORE: [], GEOMETRY: [], AFTER: []}
    while len(held) < FOLDS and sum(map(len, held)) < _ENOUGH_TO_SCORE:
        seen = fold != len(held)
        held.append(np.flatnonzero(~seen))
        trial = calibrate(poses.rows(seen))
        counted = seen.copy()
        counted[seen] = ~trial.outliers
        for name, parts in found.items():
            parts.append(errors(trial.stages.get(name, trial.model), poses, counted)[~seen])
    rows = np.concatenate(held)
    kept = ~outliers[rows]
    stages = {name: np.concatenate(parts)[kept] for name, parts in found.items()}
    every = None if kept.all() else np.concatenate(found[AFTER])
    return Scored("held-out folds", poses.rows(rows[kept]), stages, every)


@dataclass(frozen=True)
class CalibrationOutcome:
    """All that `calibrate` reports.

    Attributes:
        model: The calibrated kinematics; `rigid` is the geometry alone, as a description holds it.
        held_out: One for each validation file, or else the cross-validation.
        findings: What was found wrong with the poses on the way to `training`.
    """

    name: str
    training: Poses
    calibration: KinematicFit
    model: CalibratedKinematics
    rigid: CalibratedKinematics
    held_out: Sequence[Scored]
    validated: bool
    notes: tuple[str, ...]
    findings: tuple[Finding, ...] = ()

    @cached_property
    def overall(self) -> Scored:
        """All held-out rows together."""
        parts = self.held_out
        if len(parts) == 1:
            return parts[0]
        stages = {key: np.concatenate([p.errors[key] for p in parts]) for key in parts[0].errors}
        return Scored(
            ", ".join(p.name for p in parts), Poses.joined([p.poses for p in parts]), stages
        )

    @cached_property
    def posterior(self) -> Posterior:
        """Of the robot's own parameters: the geometry, and the effects that have few."""
        entries = self.calibration.estimate.residual.entries
        others = {entry.name for entry in entries if entry.group in (*PLACEMENTS, *MANY)}
        whole = self.calibration.posterior
        return whole.only(set(whole.names) - others)

    @cached_property
    def changes(self) -> dict[str, Value]:
        """Each fitted change to the robot. All have an error: their priors were learned too."""
        posterior = self.posterior
        return {
            name: posterior[name]._replace(standard_error=float(error))
            for name, error in zip(posterior.names, posterior.errors, strict=True)
            if posterior[name].source != "fixed"
        }

    def outliers(self) -> dict[str, float]:
        """The distance in m of each training row that was kept out, by its place."""
        rows = self.calibration.outliers
        found = np.linalg.norm(errors(self.model, self.training, ~rows)[:, :3], axis=1)
        return {self.training.place(row): found[row] for row in np.flatnonzero(rows).tolist()}

    def points(self) -> dict[str, np.ndarray]:
        """The place of each labelled point, in training and validation files."""
        found: dict[str, np.ndarray] = {}
        for poses in (self.overall.poses, self.calibration.kept):
            if not poses.located.all():
                found |= centres(marker_frames(self.model, poses).position, poses.point)
        return found

    def facts(self, description: str) -> dict[str, Any]:
        """For the model file and metrics.json, where `description` is the patched file's name."""
        overall, trials = self.overall, self.calibration.trials
        return {
            "command": "calibrate",
            "frame": self.model.frame,
            "joints": self.model.moving,
            **overall.facts(),
            "scored_on": overall.name,
            "scored_on_validation_files": self.validated,
            "validation": {each.name: each.facts() for each in self.held_out if self.validated},
            "training_files": self.training.files,
            "training_poses": len(self.training),
            **_placements(self.model),
            "description": {
                "file": description,
                **summary(overall.errors[GEOMETRY]),
                **_placements(self.rigid),
            },
            "effects": {name: trial._asdict() for name, trial in trials.items()},
            **self.posterior.facts(),
            "parameters": value_facts(self.changes),
            "points": self.points(),
            "outliers": self.outliers(),
            "notes": self.notes,
        }


def _placements(model: CalibratedKinematics) -> dict[str, Any]:
    """The 4×4 pose of the root or camera link in the instrument, and of each marker in its link."""
    markers = zip(model.markers, model.links, model.marker_poses, strict=True)
    return {
        "base": model.base,
        **({"camera": model.camera} if model.camera else {}),
        "markers": [{"name": name, "link": link, "pose": pose} for name, link, pose in markers],
    }
