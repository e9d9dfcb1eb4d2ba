"""Where a calibrated model puts the markers, and how far that is from where they were."""

from collections.abc import Sequence

import numpy as np

from torquefit.calibration.poses import Poses
from torquefit.errors import unknown
from torquefit.models.calibrated import CalibratedKinematics, Frame
from torquefit.numerics.arrays import Array, Float, RowValues

CHUNK = 2048
"""The rows that are worked on at once, so that they stay in the processor's cache."""


def chunks(poses: Poses) -> list[slice]:
    """All rows, `CHUNK` at a time."""
    return [slice(first, first + CHUNK) for first in range(0, len(poses), CHUNK)]


def numbered(names: Sequence[str], labels: np.ndarray, kind: str = "marker") -> np.ndarray:
    """The index of each label in `names`. An empty label stands for the first."""
    if not len(labels) or (labels == labels[0]).all():
        found, inverse = labels[:1], np.zeros(len(labels), int)
    else:
        found, inverse = np.unique(labels, return_inverse=True)
    for label in set(found.tolist()) - {*names, ""}:
        raise unknown(kind, label, names)
    return np.array([names.index(label) if label else 0 for label in found], int)[inverse]


def carried_by(model: CalibratedKinematics) -> np.ndarray:
    """(markers, bodies) 1 where a joint moves the marker, −1 the camera, and 0 both or neither."""
    tree = model.tree

    def chain(link: str) -> np.ndarray:
        return 1 * np.isin(
            range(len(tree.bodies)), tree.support(tree.frame(link)[0]) if link else []
        )

    return np.array([chain(link) - chain(model.camera) for link in model.links])


def markers_among(model: CalibratedKinematics, bodies: list[Frame], index: np.ndarray) -> Frame:
    """The pose of each row's own marker, in the root link's frame."""
    frames = [model.marker(bodies, each) for each in range(len(model.markers))]
    if len(frames) == 1:
        return frames[0]
    return Frame(
        *(np.array(part)[index, np.arange(len(index))] for part in zip(*frames, strict=True))
    )


def marker_frames(model: CalibratedKinematics, poses: Poses) -> Frame:
    """The pose of each row's marker in the instrument's frame."""
    parts = []
    for part in map(poses.rows, chunks(poses)):
        bodies = model.bodies(part.q, part.conditions(model.temperature))
        own = markers_among(model, bodies, numbered(model.markers, part.marker))
        parts.append(model.view(bodies).then(own))
    return Frame(*map(np.concatenate, zip(*parts, strict=True)))


def turns_between(predicted: Float[Array, "rows 3 3"], measured: Float[Array, "rows 3 3"]) -> Array:
    """log(R R_measuredᵀ), (rows, 3) in rad; NaN where nothing was measured."""
    turn = predicted @ measured.swapaxes(1, 2)
    sine = (turn - turn.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]] / 2
    angle = np.arctan2(np.linalg.norm(sine, axis=1), (np.einsum("rii->r", turn) - 1) / 2)
    return sine / np.maximum(np.sinc(angle / np.pi), 1e-300)[:, None]


def centres(
    positions: Float[Array, "rows 3"], labels: np.ndarray, counted: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The mean position of each point, over its `counted` rows where it has any."""
    found = {}
    for label in filter(None, np.unique(labels).tolist()):
        rows = labels == label
        rows = rows & counted if counted is not None and counted[rows].any() else rows
        found[label] = positions[rows].mean(axis=0)
    return found


def errors(
    model: CalibratedKinematics, poses: Poses, counted: np.ndarray | None = None
) -> Float[Array, "rows 6"]:
    """Predicted less measured position and orientation, in m and rad.

    A row with a label is measured against the centre of the `counted` rows with that label.
    """
    frames, wanted = marker_frames(model, poses), poses.position.copy()
    for label, centre in centres(frames.position, poses.point, counted).items():
        wanted[poses.point == label] = centre
    return np.hstack([frames.position - wanted, turns_between(frames.rotation, poses.rotation)])


def distances(model: CalibratedKinematics, poses: Poses) -> RowValues:
    """The length of each row's error in position, in m."""
    return np.linalg.norm(errors(model, poses)[:, :3], axis=1)


def summary(found: Float[Array, "rows 6"]) -> dict[str, float]:
    """Figures for metrics.json from `errors`, in m and rad."""
    distance, angle = (np.linalg.norm(part, axis=1) for part in np.hsplit(found, 2))
    facts = {
        "mean_distance": distance.mean(),
        "rms_distance": np.sqrt(np.mean(distance**2)),
        "distance_95": np.quantile(distance, 0.95),
        "max_distance": distance.max(),
    }
    return facts | ({"mean_angle": np.nanmean(angle)} if np.isfinite(angle).any() else {})
