"""`excite`: design the motion to record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.errors import InputError, JobError, notice, unknown
from torquefit.excitation import servo, sweep
from torquefit.excitation.design import CRITERIA, MotionDesign, design, with_quick_limits
from torquefit.excitation.envelope import Envelope, with_reserve
from torquefit.exports.joint_trajectory import write_joint_trajectory
from torquefit.files import PathLike, atomic_folder
from torquefit.guard import claim_file, claim_folder, guarded
from torquefit.mechanics.loops import check_closed
from torquefit.models.nominal import nominal_model
from torquefit.motion.chain import Posture
from torquefit.motion.fourier import MIN_HARMONICS
from torquefit.motion.limits import planning_limits, within_loops
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.trajectory import Trajectory, write_trajectory
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, overall, silent
from torquefit.robot.left_out import admitted
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelSource
from torquefit.tables import Table, thinned
from torquefit.workflows.arguments import check_ranges
from torquefit.workflows.excite_poses import MAX_POSES, PosesResult, excite_poses
from torquefit.workflows.sources import load_geometry, planning_model

MAX_ROWS = 4_000_000
MAX_HARMONICS = 60
MAX_JOINTS = 30
_QUICK: dict[str, tuple[Callable[..., MotionDesign], float]] = {
    "servo": (servo.servo_design, servo.RISE),
    "sweep": (sweep.sweep_design, sweep.RISE),
}
"""The criteria with a quick part: how each is designed, and how fast its acceleration may rise."""
_NEAR = 0.1
"""Shapes that keep more room than this, in m, are left out of the table of closest approaches."""
_POSES = 20_001
"""That table looks at every row of the default motion, and at as many of a longer one."""


@dataclass(frozen=True)
class ExciteResult:
    """A designed motion.

    Attributes:
        trajectory: The motion, at rest at both ends.
        slowed: The same path for a first trial.
        gain: The median random feasible motion's prediction variance (or condition number, under
            that criterion) over this motion's.
        summary: A sentence on that comparison.
        tables: How much of each limit is used, and the closest approaches.
        unchecked: Sentences on what could not be checked.
        files: What was written.
    """

    trajectory: Trajectory
    slowed: Trajectory
    gain: float
    summary: str
    tables: tuple[Table, ...]
    unchecked: tuple[str, ...]
    files: tuple[Path, ...] = ()


@guarded
@float64
def excite(
    robot: ModelSource | RobotSource,
    *,
    duration: float = 20.0,
    criterion: str = "logdet",
    model: ModelSource | None = None,
    setup: SetupSource = None,
    start: Posture | None = None,
    rate: float = 1000.0,
    harmonics: int | None = None,
    slowdown: float = 4.0,
    reserve: float = 0.05,
    poses: int | None = None,
    frame: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> ExciteResult | PosesResult:
    """Design a Fourier motion of `duration` seconds within the robot's limits.

    Args:
        criterion: "logdet" for all base parameters, "condition" for the nonlinear friction,
            "random" for training networks and for validation, "servo" for `fit --model servo`,
            or "sweep" for the gears' resonances.
        model: An earlier fit. Its torque is held to the limits, and "logdet" aims at what its
            data left undetermined. By default `robot`, if that is a fitted model; otherwise the
            description's masses give the torque.
        start: The pose at both ends, in rad or m, for all joints in order or some by name; by
            default zero or the nearest free pose.
        rate: Of the controller, in Hz: the rows of the file.
        harmonics: Of one period; by default those up to 1 Hz.
        slowdown: How many times longer the copy for a first trial takes.
        reserve: The share of the description's limits that stays free for tracking errors.
            Limits that the setup file states are used in full.
        poses: Propose so many poses to measure for `calibrate`, in place of a motion.
        frame: The link that carries the marker in those poses; by default the tip.
        out: FILE.csv. FILE.yaml, FILE.slow.csv, FILE.slow.yaml and FILE.html go beside it.
    """
    if criterion not in CRITERIA:
        raise unknown("criterion", criterion, CRITERIA, "--criterion")
    check_ranges(
        duration=(duration, 1, 3600),
        rate=(rate, 10, 10_000),
        slowdown=(slowdown, 1, 100),
        reserve=(reserve, 0, 0.9),
        harmonics=(harmonics, MIN_HARMONICS, MAX_HARMONICS),
        poses=(poses, 1, MAX_POSES),
    )
    progress = overall(progress, {"Compiling": 0.1, "Drawing": 0.1, "Designing": 0.8})
    if poses is not None:
        if start is not None or criterion != "logdet":
            raise InputError("--start and --criterion are for a motion, so --poses takes neither.")
        return excite_poses(robot, model, setup, int(poses), frame, reserve, seed, out, progress)
    if frame is not None:
        raise InputError("--frame is for the poses of a calibration. Add --poses, or leave it out.")
    if criterion in _QUICK and harmonics is not None:
        raise InputError(
            f"--criterion {criterion} chooses its own harmonics. Leave out --harmonics."
        )
    if duration * rate * slowdown > MAX_ROWS:
        raise InputError(
            f"The slowed copy would exceed the limit of {MAX_ROWS:,} rows. Lower --duration, "
            "--rate or --slowdown."
        )
    files = [] if out is None else _claimed(Path(out))
    stored = planning_model(robot, model, setup)
    description, settings = load_geometry(robot, stored.setup if stored else setup, stored)
    settings = admitted(description, settings, "poses" if stored else "fit")
    nominal = nominal_model(description, settings, stored.model.joints if stored else None)
    if len(nominal.joints) > MAX_JOINTS:
        raise InputError(
            f"{description.source}: {len(nominal.joints)} joints exceed the limit of {MAX_JOINTS} "
            "for one design. Hold some with lock under [joints.NAME], and excite limb by limb."
        )
    source = stored.model if stored else nominal
    earlier = stored.about.get("information") if stored else None
    if stored and criterion == "logdet" and not (earlier and source.physical):
        notice("The model does not record what its data determined; aiming at all parameters.")
        earlier = None

    if criterion in _QUICK:
        settings = with_quick_limits(description, settings, nominal.joints, _QUICK[criterion][1])
    limits = planning_limits(description, settings, nominal.joints, bounded=True)
    usable = with_reserve(limits, description, settings, nominal.joints, reserve)
    usable = within_loops(usable, nominal.tree.closure, nominal.joints)
    envelope = Envelope(description, settings, usable, source, source.physical or nominal, slowdown)
    pose = envelope.start(_pose(start, nominal.joints, envelope.home, envelope.free))
    common: dict[str, Any] = {
        "duration": duration,
        "rate": rate,
        "seed": seed,
        "progress": progress,
    }
    if criterion in _QUICK:
        found = _QUICK[criterion][0](envelope, pose, **common)
    else:
        common |= {"earlier": earlier if criterion == "logdet" else None, "harmonics": harmonics}
        found = design(envelope, pose, criterion=criterion, bounds=settings.fit.bounds, **common)
    trajectory, slowed = found.trajectory(rate), found.trajectory(rate, slowdown)
    envelope.restrictions.check(slowed)
    check_closed(nominal.tree.closure, slowed.motion.q, "The designed motion")
    for breach in envelope.breaches(trajectory):
        raise JobError(
            f"The last check failed ({breach}); nothing was written. Try another --seed."
        )

    unchecked = [*envelope.unchecked, "The way from the robot's present pose to the start."]
    if envelope.restrictions.torque and not stored:
        unchecked.append("The real torque: it was computed from the description; give a --model.")
    full = Restrictions.of(settings, nominal.joints, limits, envelope.restrictions.torque)
    shares = full.shares(trajectory.time, trajectory.motion)
    tables = (_usage(full, trajectory, shares, reserve), *_approaches(envelope, trajectory))
    summary = _summary(found, criterion, bool(earlier))
    if files:
        from torquefit.report.excitation import write_excitation_page

        progress("Writing the files", 0.0)
        with atomic_folder(files[0].parent) as folder:
            table, ros, slow_table, slow_ros, page = (folder / file.name for file in files)
            write_trajectory(trajectory, table)
            write_joint_trajectory(trajectory, ros)
            write_trajectory(slowed, slow_table)
            write_joint_trajectory(slowed, slow_ros)
            title = f"Motion for {description.name}"
            write_excitation_page(
                page, title, trajectory, limits, shares, summary, tables, unchecked
            )
    gain = found.typical / found.value
    return ExciteResult(trajectory, slowed, gain, summary, tables, tuple(unchecked), tuple(files))


def _claimed(table: Path) -> list[Path]:
    """The CSV file, and the others that go beside it."""
    if table.is_dir() or table.suffix.lower() in (".yaml", ".html"):
        raise InputError(f"{table}: give --out the name of a CSV file; the others go beside it.")
    endings = (".yaml", ".slow.csv", ".slow.yaml", ".html")
    others = [table.with_name(table.stem + ending) for ending in endings]
    claim_file(table)
    claim_folder(table.parent, [path.name for path in others])
    return [table, *others]


def _pose(
    start: Posture | None, joints: tuple[str, ...], home: np.ndarray, free: np.ndarray
) -> np.ndarray | None:
    if start is None:
        return None
    if not isinstance(start, Mapping) and np.shape(start) == (free.sum(),):
        start = dict(zip(compress(joints, free), start, strict=True))
    if isinstance(start, Mapping):
        for name in start.keys() - joints:
            raise unknown("joint", name, joints, "--start")
        start = [start.get(joint, usual) for joint, usual in zip(joints, home, strict=True)]
    pose = np.asarray(start, float)
    if pose.shape != (len(joints),) or not np.isfinite(pose).all():
        raise InputError(
            f"--start: give {len(joints)} numbers in rad or m, for {', '.join(joints)}."
        )
    return pose


def _summary(found: MotionDesign, criterion: str, aimed: bool) -> str:
    if criterion == "condition":
        return (
            f"The friction regressor's condition number is {found.value:.3g}; the median random "
            f"feasible motion has {found.typical:.3g}."
        )
    if isinstance(found, sweep.SweepDesign):
        widest = np.sqrt(np.sum(np.abs(found.amplitudes) ** 2, axis=0) / 2).max()
        return (
            f"The motion is slow and wide, and shakes the joints from {found.hertz[0]:g} to "
            f"{found.hertz[-1]:g} Hz by up to {1e3 * widest:.2g} mrad or mm RMS. Log the motors' "
            f"angles and torques at {5 * found.hertz[-1]:.0f} Hz or more."
        )
    if criterion == "servo":
        return (
            "The motion has a wide, a crawling and a quick part. Send its q_ columns as position "
            f"commands. The servos' fitted values should be {_certainty(found)} from wide motion "
            "alone."
        )
    together = ", each together with the earlier model's data" if aimed else ""
    return (
        f"The motion shows {found.base_parameters} base parameters. Torques predicted from it "
        f"should be {_certainty(found)} from a typical random motion within the same "
        f"limits{together}."
    )


def _certainty(found: MotionDesign) -> str:
    """The ratio of the variances in words, as one of standard deviations."""
    ratio = (found.typical / found.value) ** 0.5
    return f"{ratio:.{1 if ratio >= 1 else 2}f} times as precise as those"


def _usage(
    own: Restrictions, trajectory: Trajectory, shares: Mapping[str, np.ndarray], reserve: float
) -> Table:
    at, span = own.positions(trajectory.motion.q), own.limits.upper - own.limits.lower
    peaks = [np.ptp(at, axis=0) / np.where((span > 0) & np.isfinite(span), span, np.nan)]
    peaks += [np.abs(series).max(axis=0) for series in shares.values()]
    rows = zip(own.axes, at[0], *100 * np.array(peaks), strict=True)
    header = ("joint", "start", "range %", *(f"{name} %" for name in shares))
    note = (
        f"Start is in rad or m. {100 * reserve:g}% of the description's limits is kept in reserve "
        "for tracking errors; limits from the setup file are used in full."
    )
    return Table("Use of the limits", header, list(rows), note)


def _approaches(envelope: Envelope, trajectory: Trajectory) -> list[Table]:
    clearance = envelope.clearance
    room = clearance.least_room(trajectory.motion.q[thinned(len(trajectory), _POSES)], _NEAR)
    closest: dict[str, tuple[float, float]] = {}  # Two links may have many pairs of shapes.
    for gap in np.argsort(room)[: np.sum(room < _NEAR)]:
        margin = clearance.margins[gap]
        closest.setdefault(str(clearance.gaps[gap]), (room[gap] + margin, margin))
    rows = [(name, *sizes) for name, sizes in closest.items()][:6]
    header = ("between", "distance [m]", "margin [m]")
    return [Table("Closest approaches", header, rows)] if rows else []
