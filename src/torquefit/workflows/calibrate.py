"""`calibrate`: a description and measured poses in; the robot as it really is out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.calibration import checks
from torquefit.calibration.described import described, open_chains, reach_of
from torquefit.calibration.effects import EFFECTS
from torquefit.calibration.findings import verdict
from torquefit.calibration.fit import GEOMETRY, KinematicFit, calibrate_poses
from torquefit.calibration.moved import steady_rows
from torquefit.calibration.outcome import CalibrationOutcome, cross_validated, scored_on
from torquefit.calibration.placing import check_movable, moves, on_geometry, placed
from torquefit.calibration.pose_files import read_poses
from torquefit.calibration.poses import Poses
from torquefit.calibration.solve import Distances
from torquefit.errors import InputError, notice, unknown
from torquefit.estimation.verdict import Step, Verdict
from torquefit.exports.description import file_name, write_description
from torquefit.exports.fitted import write_export
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_folder, guarded
from torquefit.mechanics.geometry import GEOMETRY as PLACEMENT
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.models.physical import PhysicalModel
from torquefit.models.servo import ServoModel
from torquefit.motion.chain import build_chain
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, overall, silent
from torquefit.report import calibration_tables
from torquefit.report.calibration import calibration_page, next_steps
from torquefit.report.loading import loading_lines
from torquefit.robot.description import Robot
from torquefit.robot.limits import joint_limits
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import Setup, SetupSource, layouts, load_setup
from torquefit.storage.model_file import CALIBRATION, ModelFile, ModelSource, load, save
from torquefit.tables import Table
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.sources import is_model, label, load_source, with_model


@dataclass(frozen=True)
class CalibrateResult:
    """What `calibrate` found.

    Attributes:
        model: For `predict`, `ik`, `path`, `simulate`, `export` and `fit`.
        metrics: The contents of metrics.json.
        verdict: The conclusion in words.
    """

    model: ModelFile = field(repr=False)
    metrics: Mapping[str, Any] = field(repr=False)
    verdict: str
    tables: tuple[Table, ...] = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)


@guarded
@float64
def calibrate(
    robot: ModelSource | RobotSource,
    poses: Logs,
    *,
    frame: str | None = None,
    validate: Logs = (),
    setup: SetupSource = None,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> CalibrateResult:
    """Fit the robot's geometry, and what bends it, to measured poses.

    Args:
        robot: A URDF, xacro, MJCF or DH file, or "kr300"; or a model, whose fitted masses then
            load the joints, and which the result holds too.
        poses: Files, data frames or mappings with `q_<joint>` and either x, y, z or a `point`.
        frame: The link that carries the marker, anywhere on it; by default the tip.
        validate: Poses that are only scored. Without any, parts of `poses` are held out in turn.
        out: The folder for model.tqf, metrics.json, report.html and robot.urdf or robot.xml.
    """
    earlier = load(robot) if is_model(robot) else None  # type: ignore[arg-type]
    inherited = earlier.setup if earlier else Setup()
    stored = load_source(earlier or robot, setup, "poses")
    stored = replace(stored, setup=_with_layouts(stored.setup, setup, inherited))
    description, settings = stored.robot, stored.setup
    if description is None:
        raise InputError(f"{label(robot)}: has no description. Give a URDF or MJCF as ROBOT.")
    name = file_name(description)
    claim_folder(out, ("model.tqf", "metrics.json", "report.html", name))
    if not listed(poses):
        raise InputError("calibrate needs at least one file of poses.")
    effects, held = _effects(settings), _held(settings)
    frame = build_chain(description, settings, frame, "--frame" if frame else "").frame
    for link in settings.poses.markers.values():
        build_chain(description, settings, link, "setup, at poses.markers")
    camera, coincide = settings.poses.camera, sorted(set(load_setup(setup).poses.coincide))
    if camera and camera not in description.links:
        raise unknown("link", camera, description.links, "setup, at poses.camera")
    physical, needed = _loads(stored, description, [frame, *settings.poses.markers.values()])

    progress = overall(progress, {"Reading": 0.05})
    progress("Reading the poses", 0.0)
    reading = settings.model_copy(update={"log": settings.poses.log})
    read = partial(
        read_poses, robot=description, setup=reading, joints=physical.joints, needed=needed
    )
    training = _without_lone_points(
        Poses.joined(_told_apart([read(each) for each in listed(poses)]))
    )
    validation = [
        *map(_without_lone_points, _told_apart([read(each) for each in listed(validate)]))
    ]
    start = described(physical, frame, training, settings.poses.markers, camera)
    # An earlier calibration may have had other markers.
    for marker in sorted(
        settings.poses.markers.keys() - {*start.markers, *inherited.poses.markers}
    ):
        raise unknown("marker", marker, filter(None, start.markers), "setup, at poses.markers")
    start = replace(start, inverse=settings.poses.inverse)
    check_movable(start, description, training, coincide)
    checks.check_files(
        start, training, validation, joint_limits(description, settings, start.joints)
    )
    distances = _distances(settings, training, validation)

    def calibrated(rows: Poses, progress: Progress = silent) -> KinematicFit:
        known = [each for each in distances if np.isin(each[:2], rows.point).all()]
        return calibrate_poses(start, rows, known, effects, progress, held)

    found = calibrated(training, progress)
    steady, findings = steady_rows(calibrated, found, training)
    if not steady.all():
        found = calibrated(training := training.rows(steady), progress)
    checks.check_fit(found.model, training)
    progress("Scoring", 0.0)
    held_out = [scored_on(found, each) for each in validation]
    held_out = held_out or [cross_validated(calibrated, training, found.outliers)]
    moved = moves(found.model, coincide, reach_of(found.model, training))
    (model, _), (rigid, patched) = (
        placed(each, description, settings, coincide)
        for each in (found.model, found.stages[GEOMETRY])
    )
    notes = (*moved, *calibration_tables.notes(model, training, physical, distances))
    outcome = CalibrationOutcome(
        description.name,
        training,
        found,
        model,
        rigid,
        held_out,
        bool(validation),
        notes,
        (*findings,),
    )
    said = verdict(outcome, name)
    said = replace(said, remarks=(*said.remarks, *moved), steps=next_steps(outcome, said))
    metrics = plain(outcome.facts(name) | {"findings": [vars(each) for each in said.findings]})
    result = _model_file(stored, is_model(robot), patched, model, metrics)
    del metrics["covariance"]
    if out is not None:
        progress("Writing the report", 0.0)
        _write(result, outcome, said, metrics, out)
    tables = (*calibration_tables.summary(outcome, distances),)
    return CalibrateResult(result, metrics, str(said), tables, said.steps)


def _with_layouts(settings: Setup, given: SetupSource, inherited: Setup) -> Setup:
    """With the pose files' layout under `[poses.log]`, where no later log is read by it.

    That frames coincide holds for one measurement, and is not remembered.
    """
    logs, poses = layouts(given, inherited)
    if logs.model_fields_set and not poses.model_fields_set and inherited.poses.log is None:
        notice(
            "[log] was for the model's logs, and is not applied to pose files. If its units, signs "
            "or offsets hold for them too, give it with --setup."
        )
    own = settings.poses.model_copy(update={"log": poses, "coincide": ()})
    return settings.model_copy(update={"log": logs, "poses": own})


def _held(setup: Setup) -> list[str]:
    """The names of geometry, such as "j2.ry", that `[fit]` fixes or pins. The rest is for `fit`."""
    bounds, only, fixed = (
        [name for name in names if name.rpartition(".")[2] in PLACEMENT]
        for names in (setup.fit.bounds, setup.fit.only, setup.fit.fixed)
    )
    for name in (*only, *(name for name in bounds if any(setup.fit.bounds[name]))):
        raise InputError(
            f"setup, at fit: calibrate can keep {name} as described, but takes no other bound and "
            "no `only`. List it under `fixed`, or remove it."
        )
    return [*fixed, *bounds]


def _effects(setup: Setup) -> list[str]:
    allowed = setup.poses.terms
    for name in set(allowed or ()) - EFFECTS.keys():
        raise unknown("term", name, EFFECTS, "setup, at poses.terms")
    return [name for name in EFFECTS if allowed is None or name in allowed]


def _loads(
    stored: ModelFile, robot: Robot, links: Sequence[str]
) -> tuple[PhysicalModel, list[str]]:
    """The masses, and the joints that move `links`. Fitted masses must cover those joints."""
    nominal = open_chains(robot, stored.setup, [*links, *filter(None, [stored.setup.poses.camera])])
    chains = (described(nominal, link, camera=stored.setup.poses.camera) for link in links)
    needed = list(dict.fromkeys(joint for chain in chains for joint in chain.moving))
    if not needed:
        raise InputError(
            "setup, at poses.camera: no joint lies between it and the marker. Correct it."
        )
    model = stored.model
    fitted = model.described if isinstance(model, ServoModel) else getattr(model, "physical", None)
    if fitted is None or fitted.tree.closure or not set(needed) <= set(fitted.joints):
        if fitted is not None:
            notice(
                "The model has other joints than this chain, so the description's masses are used."
            )
        return nominal, needed
    return replace(fitted, ripple=0 * fitted.ripple), needed


def _told_apart(files: Sequence[Poses]) -> list[Poses]:
    """With a number after each name that an earlier file has too."""
    names, renamed = [each.files for each in files], []
    for index, (name, each) in enumerate(zip(names, files, strict=True)):
        if name in names[:index]:
            source = each.source[0].replace(name, f"{name} ({index + 1})", 1)
            each = replace(each, source=np.full(len(each), source))
        renamed.append(each)
    return renamed


def _without_lone_points(poses: Poses) -> Poses:
    """Without the labels that have one row, which is always at its own centre."""
    labels, counts = np.unique(poses.point, return_counts=True)
    alone = np.isin(poses.point, labels[counts == 1]) & ~poses.located
    if alone.all():
        raise InputError(
            f"{poses.files}: no two rows share a point. Give the postures at one place one label."
        )
    if alone.any():
        notice(f"{poses.files}: left out, as one row is no point: {', '.join(poses.point[alone])}.")
    return poses.rows(~alone)


def _distances(setup: Setup, training: Poses, validation: Sequence[Poses]) -> Distances:
    labels = {label for poses in (training, *validation) for label in poses.point.tolist() if label}
    if setup.poses.distances and not labels:
        notice("The distances under [poses] are not used, as no row has a point label.")
    for first, second, _ in setup.poses.distances if labels else ():
        for name in {first, second} - labels:
            raise unknown("point", name, sorted(labels), "setup, at poses.distances")
        if first == second:
            raise InputError(f"setup, at poses.distances: names {first} twice. Name two points.")
    return setup.poses.distances if labels else ()


def _model_file(
    stored: ModelFile, given: bool, robot: Robot, model: CalibratedKinematics, metrics: Any
) -> ModelFile:
    """The model that was `given`, or the description's, on the calibrated geometry."""
    facts = {key: value for key, value in metrics.items() if key != "command"}
    stored = with_model(stored, on_geometry(stored.model, robot, stored.setup))
    return replace(
        stored,
        family=stored.family if given else CALIBRATION,
        robot=robot,
        about={**stored.about, "command": "calibrate", "kinematics": facts},
        kinematics=model,
    )


def _write(
    stored: ModelFile, outcome: CalibrationOutcome, said: Verdict, metrics: Any, out: PathLike
) -> None:
    robot = stored.robot
    assert robot is not None
    with atomic_folder(out, whole=True) as folder:
        target = Path(folder, file_name(robot))
        if stored.family == CALIBRATION or getattr(stored.model, "physical", None) is None:
            write_description(robot, target, out=out)
        else:
            write_export(stored, robot.document.format, target, out)
        save(stored, folder / "model.tqf")
        write_json(folder / "metrics.json", metrics)
        page = calibration_page(outcome, said, stored.setup.poses.distances)
        page.files(loading_lines(folder, "calibration"))
        page.write(folder / "report.html")
