"""Poses that cannot calibrate a robot, each refused with its cause."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, permutations

import numpy as np

from torquefit.calibration.described import reach_of
from torquefit.calibration.poses import Poses, rotations
from torquefit.calibration.priors import geometric_unknowns
from torquefit.calibration.registration import register
from torquefit.calibration.scores import centres, distances, errors, marker_frames
from torquefit.errors import InputError, notice, unknown
from torquefit.estimation.folds import evenly
from torquefit.mechanics.tree import BASE
from torquefit.models.calibrated import CalibratedKinematics, Frame
from torquefit.robot.limits import Limits

MAX_POSES, MAX_MARKERS, MAX_POINTS = 500_000, 32, 200
_SPARE = 1.3
"""Measured values for each unknown. With fewer, too little is left to tell noise from geometry."""
_THIN = 0.01
"""Positions lie on a line if they are less than this share of its length away from it."""
_SUSPECT, _HOPELESS = 0.005, 0.03
"""Median errors in shares of the reach: before the fit, at which a mistake is looked for; and
after it, at which the poses are not of this robot."""
_EXPLAINS = 0.3
"""A mistake is named if undoing it leaves less than this share of the error."""
_TURNED = np.radians(10)
"""No calibration explains orientations that are further off than this."""
_MOST_TURNS = 3
"""Angles beyond so many turns, and beyond the joint's limits, are in degrees."""
FEWEST, ROWS = 10, 150
"""Mistakes are looked for in so many rows at least, as fewer fit anything, and at most."""
_UNITS = {"mm": 1e-3, "cm": 1e-2, "in": 0.0254, "um": 1e-6}
_CONVENTIONS = {
    3: (
        *(f"{kind}trinsic {a}{b}{c}" for kind in ("in", "ex") for a, b, c in permutations("xyz")),
        *("intrinsic zyz", "intrinsic zxz", "rotation vector"),
    ),
    4: ("xyzw", "wxyz"),
}


def check_files(
    model: CalibratedKinematics, training: Poses, validation: Sequence[Poses], limits: Limits
) -> None:
    """Refuse, before any fit, what is too large, too little, or a usual mistake."""
    for each in (training, *validation):
        _check_size(each)
        _check_angles(model, each, np.maximum(-limits.lower, limits.upper))
        if strange := set(each.marker.tolist()) - {*model.markers, ""}:
            raise unknown("marker", min(strange), filter(None, model.markers), each.files)
    _check_training(model, training)
    logged = {*model.moving, *compress(model.joints, np.ptp(training.q, axis=0))}
    for each in (training, *(each for each in validation if each.located.any())):
        _check_mistakes(model, each, logged)


def _check_size(poses: Poses) -> None:
    """Refuse more rows, markers or points than the limits."""
    for count, most, what in (
        (len(poses), MAX_POSES, "rows"),
        (len(set(poses.marker.tolist())), MAX_MARKERS, "markers"),
        (len(set(poses.point.tolist()) - {""}), MAX_POINTS, "point labels"),
    ):
        if count > most:
            raise InputError(
                f"{poses.files}: {count:,} {what} exceed the limit of {most:,}. Use fewer."
            )


def _check_angles(model: CalibratedKinematics, poses: Poses, farthest: np.ndarray) -> None:
    """Refuse joint positions far beyond `farthest`, (n,), the size of each joint's limits."""
    sliding, size = model.tree.prismatic, np.quantile(np.abs(poses.q), 0.9, axis=0)
    most = np.where(sliding, 2 * farthest + 1, np.where(farthest < np.inf, 2 * farthest, 0))
    for index in np.flatnonzero(size > np.maximum(most, ~sliding * _MOST_TURNS * 2 * np.pi)):
        joint, unit = model.joints[index], "mm" if sliding[index] else "deg"
        raise InputError(
            f"{poses.files}: {joint} reaches {size[index]:.4g}, so the joints seem to be in "
            f"{'millimetres' if sliding[index] else 'degrees'}. Say so in the header, as in "
            f'q_{joint} [{unit}], or with q = "{unit}" under [log.units] in a setup file.'
        )


def _check_training(model: CalibratedKinematics, poses: Poses) -> None:
    """Refuse too few poses, and poses on a line."""
    if reason := lacking_poses(model, poses):
        raise InputError(f"{poses.files}: too few poses. {reason}")
    if model.camera and not poses.located.all():
        raise InputError(f"{poses.files}: has point labels, which no camera measured. Remove them.")
    _check_spread(model, poses)
    for joint in model.moving:
        if not np.ptp(poses.q[:, model.joints.index(joint)]):
            notice(f"{joint} is the same in all poses, so the result holds only at that value.")


def _check_mistakes(model: CalibratedKinematics, poses: Poses, logged: set[str]) -> None:
    """Refuse poses that a usual mistake explains. `logged` holds the joints that have a column."""
    if len(poses) < FEWEST:
        return
    sample = poses.rows(_sample(poses))
    placed, error = register(model, sample)
    if error > _SUSPECT * min(reach_of(model, poses), reach_of(placed, poses)):
        mistakes = _mistakes(model, sample, logged)
        tried = [(register(robot, rows)[1], cause) for cause, robot, rows in mistakes]
        least, cause = min(tried, default=(np.inf, ""))
        if least < _EXPLAINS * error:
            raise InputError(
                f"{poses.files}: the poses are {1e3 * error:.4g} mm from any placing of this "
                f"robot, and {1e3 * least:.3g} mm if {cause}."
            )
    elif sample.oriented.any():
        _check_orientation(model, placed, sample)


def check_fit(model: CalibratedKinematics, poses: Poses) -> None:
    """Refuse poses that the calibrated `model` does not explain either."""
    reach, sample = reach_of(model, poses), poses.rows(_sample(poses))
    places = np.array(list(centres(marker_frames(model, sample).position, sample.point).values()))
    if len(places) > 1 and np.ptp(places, axis=0).max() < _SUSPECT * reach / 10:
        raise InputError(
            f"{poses.files}: all points come out at one place, which the joints up to "
            f"{model.frame} do not move. Give --frame the link that rests in the points."
        )
    by_file = {name: sample.source == name for name in np.unique(sample.source)}
    medians = {name: np.median(distances(model, sample)[rows]) for name, rows in by_file.items()}
    name, worst = max(medians.items(), key=lambda pair: pair[1])
    if worst > _HOPELESS * reach:
        moved = " and that the instrument stood still between the files" * (len(by_file) > 1)
        idle = [j for j in compress(model.joints, np.ptp(poses.q, axis=0)) if j not in model.moving]
        camera = bool(idle and not model.camera) * (
            f" {', '.join(idle)} vary, but do not move the marker: if they move the instrument, "
            "name its link with camera under [poses] in a setup file."
        )
        raise InputError(
            f"{name.rpartition(', ')[0]}: the poses are still {1e3 * worst:.4g} mm off after the "
            f"calibration. Check that they are of this robot, that the frame {model.frame} carries "
            f"the marker, that each row's joints belong to its measurement{moved}.{camera}"
        )


def _sample(poses: Poses) -> np.ndarray:
    """Some rows of each file, marker and point."""
    kinds = np.unique(
        np.char.add(np.char.add(poses.source, poses.marker), poses.point), return_inverse=True
    )[1]
    count = max(ROWS // (kinds.max() + 1), ROWS // 10)
    return np.concatenate(
        [evenly(np.flatnonzero(kinds == k), count) for k in range(kinds.max() + 1)]
    )


def lacking_poses(model: CalibratedKinematics, poses: Poses) -> str:
    """Why the poses are too few, if they are."""
    unknowns = int(geometric_unknowns(model, poses).space.free.sum())
    marker = np.unique(poses.marker, return_inverse=True)[1]
    distinct = np.unique(np.column_stack([poses.q.round(4), marker]), axis=0, return_index=True)[1]
    values = 3 * (len(distinct) + poses.oriented[distinct].sum())
    count = len(np.unique(poses.q.round(4), axis=0))
    return bool(values < _SPARE * unknowns) * (
        f"{count} different ones give {values} values for {unknowns} unknowns. Measure at least "
        f"{np.ceil(count * _SPARE * unknowns / values):.0f}, and better three times as many; "
        "`torquefit excite --poses` proposes them."
    )


def _check_spread(model: CalibratedKinematics, poses: Poses) -> None:
    seen = poses.position[poses.located & (poses.marker == model.markers[0])]
    straight = poses.located.all() and _on_a_line(seen)
    if len(model.moving) > 1 and (
        straight or _on_a_line(poses.q[:, np.isin(model.joints, model.moving)])
    ):
        raise InputError(
            f"{poses.files}: the poses lie on one line{'' if straight else ' in joint space'}, "
            "which leaves most of the robot open. Measure all over the workspace; "
            "`torquefit excite --poses` proposes where."
        )


def _on_a_line(points: np.ndarray) -> bool:
    """Judged by the nearer nine tenths, as one outlier would make any cloud a line."""
    lengths = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    near = points[lengths <= np.quantile(lengths, 0.9)]
    sizes = np.linalg.svd(near - near.mean(axis=0), compute_uv=False)
    return len(sizes) > 1 and sizes[1] <= _THIN * sizes[0]


def _mistakes(
    model: CalibratedKinematics, poses: Poses, logged: set[str]
) -> Iterator[tuple[str, CalibratedKinematics, Poses]]:
    """Each usual mistake with its remedy, and the model and the poses without it."""
    tree, measured = model.tree, poses.located.any()
    for unit, factor in _UNITS.items() if measured else ():
        words = f"x, y and z are in {unit.replace('mm', 'millimetres')}. Say so in the header, as "
        words += f'in x [{unit}], or with unit = "{unit}" under [poses] in a setup file'
        yield words, model, replace(poses, position=factor * poses.position)
    if measured:
        words = "one axis of the instrument is reversed. Give the positions in a right-handed frame"
        yield words, model, replace(poses, position=-poses.position)
    if poses.oriented.all():
        rotation, position = Frame(poses.rotation, poses.position).inverse()
        words = "they are inverted, as for a camera on the robot. Change inverse under [poses]"
        yield words, model, replace(poses, position=position, rotation=rotation)
    # The angles of an inverted pose go into its position too.
    for remedy, other in _other_conventions(poses, True) if model.inverse else ():
        yield f"the orientations are read otherwise. Set {remedy} under [poses]", model, other
    own = tree.frame(model.frame)[0]
    for body, link in enumerate(tree.bodies) if poses.located.all() else ():
        others = [tree.joints[tree.coordinates[each]] for each in tree.support(body)]
        if body not in tree.support(own) and link != model.camera and set(others) <= logged:
            words = f"the instrument rides on {link}, which {' and '.join(others)} move. Set "
            words += f'camera = "{link}" under [poses] in a setup file'
            yield words, replace(model, camera=link), poses
    for body, link in enumerate(tree.bodies):
        chain = tree.support(body)
        known = {tree.joints[tree.coordinates[each]] for each in chain} <= logged
        # Near the base, any postures share a point.
        if body not in (own, BASE) and known and (measured or own in chain):
            words = f"the frame is {link}, not {model.frame}. Give --frame the link with the marker"
            links = tuple(link if each == model.frame else each for each in model.links)
            yield words, replace(model, frame=link, links=links), poses
    for joint in model.moving:
        only = np.array(model.joints) == joint
        words = f"{joint} turns the other way. Set {joint} = -1 under [log.sign] in a setup file"
        yield words, model, replace(poses, q=np.where(only, -poses.q, poses.q))
        for offset in np.pi / 2 * np.array([-1, 1, 2]) if not tree.prismatic[only].any() else ():
            words = f"{joint} has another zero. Set {joint} = {offset:.6f} under [log.offset]"
            yield words, model, replace(poses, q=poses.q + offset * only)


def _other_conventions(poses: Poses, inverse: bool) -> Iterator[tuple[str, Poses]]:
    """The keys for each way to read the file's angles, and the poses that it gives."""
    count = 3 + bool(np.isfinite(poses.angles[:, 3]).any())
    written = Frame(poses.rotation, poses.position)
    written = written.inverse() if inverse else written
    for convention in _CONVENTIONS[count]:
        for unit, factor in {"": 1.0, "deg": np.pi / 180}.items() if count == 3 else [("", 1.0)]:
            read = Frame(rotations(factor * poses.angles, convention), written.position)
            rotation, position = read.inverse() if inverse else read
            keys = f'convention = "{convention}"' + f' and angle_unit = "{unit}"' * bool(unit)
            yield keys, replace(poses, rotation=rotation, position=position)


def _check_orientation(
    model: CalibratedKinematics, placed: CalibratedKinematics, poses: Poses
) -> None:
    """Name the convention in which the orientations agree with the positions, if not this one."""

    def error(model: CalibratedKinematics, poses: Poses) -> float:
        return float(np.nanmedian(np.linalg.norm(errors(model, poses)[:, 3:], axis=1)))

    present = error(placed, poses)
    if present < _TURNED / 10:
        return
    least, remedy = min(
        (error(register(model, other)[0], other), remedy)
        for remedy, other in _other_conventions(poses, model.inverse)
    )
    if least < _EXPLAINS * present or present > _TURNED:
        if least >= _EXPLAINS * present:
            # Inverted poses cannot do without their orientations.
            remedy = (
                "their convention" if model.inverse else "orientation = [], to leave them unread,"
            )
        raise InputError(
            f"{poses.files}: the positions fit, but the orientations are "
            f"{np.degrees(present):.3g}° off. Name their columns with orientation, and set "
            f"{remedy} under [poses] in a setup file."
        )
