"""`fit`: a description and logs in; scored models, a report and C out."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import equinox as eqx

from torquefit.diagnosis.servos import follows_servo_law
from torquefit.errors import InputError, notice
from torquefit.estimation.verdict import Step
from torquefit.files import PathLike, atomic_folder
from torquefit.guard import claim_folder, guarded
from torquefit.identify.families import ModelChoice, recipes
from torquefit.logs.read import logged_channels, read_recording
from torquefit.logs.recording import Finding, Recording
from torquefit.mechanics.tree import build_tree
from torquefit.models.base import TorqueModel
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, overall, silent
from torquefit.report import fit_tables
from torquefit.report.verdict import verdict
from torquefit.robot.description import Robot
from torquefit.robot.left_out import refuse
from torquefit.robot.load import RobotSource, load_optional_robot
from torquefit.robot.setup.root import Setup, SetupSource, load_setup
from torquefit.storage.model_file import CALIBRATION, ModelFile, ModelSource
from torquefit.tables import Table
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.fit_files import (
    RESULTS,
    metrics_of,
    model_file_of,
    other_names,
    write_results,
)
from torquefit.workflows.fit_inputs import floats, gaps_of
from torquefit.workflows.fit_models import Fitter, draft_of, waits_for_trial
from torquefit.workflows.fit_workers import fit_workers
from torquefit.workflows.sources import (
    calibrated_source,
    legged_model,
    load_torque_model,
    loaded_kinematics,
    restated,
    with_origins_of,
)

# Of the work that remains when a stage starts, roughly.
_SHARES = {"Scoring": 0.1, "Training": 0.15}
_LEGGED_SHARES = {"Reading": 0.05, "Finding": 0.2, "Fitting": 0.6, "Scoring": 0.3, "Learning": 0.5}
_SERVO_SHARES = {"Reading": 0.02, "Fitting": 0.2}


@dataclass(frozen=True)
class FitResult:
    """What `fit` found.

    Attributes:
        model: The recommended model, for `predict`, `export` and `simulate`. None if a wrist
            sensor weighed a tool without a robot.
        models: Every fitted model by name.
        metrics: The contents of metrics.json.
        verdict: The conclusion in words.
        steps: What to do next, the largest gain first.
    """

    model: ModelFile = field(repr=False)
    models: Mapping[str, ModelFile] = field(repr=False)
    metrics: Mapping[str, Any] = field(repr=False)
    verdict: str
    findings: tuple[Finding, ...] = field(repr=False)
    tables: tuple[Table, ...] = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)


@guarded
@float64
def fit(
    robot: ModelSource | RobotSource,
    logs: Logs,
    *,
    validate: Logs = (),
    setup: SetupSource = None,
    model: ModelChoice | Sequence[ModelChoice] = "physical",
    options: Mapping[str, Any] | None = None,
    start: ModelSource | None = None,
    only: str | Sequence[str] = (),
    fixed: str | Sequence[str] = (),
    loaded: Logs = (),
    note: str = "",
    seed: int = 0,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> FitResult:
    """Fit torque or servo models to logs, and score them on data that they have not seen.

    Args:
        robot: A URDF, xacro, MJCF or DH file, "kr300", or None for a model that needs none.
            A model from `calibrate` gives its geometry, and stays part of the result.
        logs: Files, data frames or mappings of arrays.
        validate: Logs that are only scored. Without any, part of `logs` is held out for the
            score, and the models are then fitted again on everything.
        model: One or more family names, or models composed from `torquefit.parts`.
        options: The families' options, as "hidden" or "neural.hidden".
        start: An earlier model to start from and stay near. Its setup lies under `setup`.
        only: Fit only these parameters or groups, such as "payload" or "friction".
        fixed: Keep these at their starting values.
        loaded: Logs with a payload that `logs` lack. They give its mass or, if the setup states
            that, the drive gains.
        note: A remark for the top of the report.
        out: The folder for model.tqf, metrics.json, report.html, c/ and robot.urdf or robot.xml.
    """
    families = listed(model)
    narrowed = {key: listed(names) for key, names in (("only", only), ("fixed", fixed)) if names}

    def on_its_feet(described: Robot, stated: Setup, begun: ModelFile | None) -> FitResult:
        from torquefit.workflows.legged import fit_legged

        if listed(loaded) or options:
            raise InputError("--loaded and --set are not for a robot on its feet. Leave them out.")
        stated = load_setup({"base": {}, "fit": narrowed}, stated)
        first, stages = begun.model if begun else None, overall(progress, _LEGGED_SHARES)
        fitted, facts, found = fit_legged(
            described, stated, logs, validate, families, first, note, seed, out, stages
        )
        said = str(found.verdict), found.findings, found.tables(), found.verdict.steps
        return FitResult(fitted[found.name], fitted, facts, *said)

    if standing := legged_model(robot if start is None else start, setup):
        return on_its_feet(standing.robot, standing.setup, None if start is None else standing)  # type: ignore[arg-type]
    earlier = None if start is None else load_torque_model(start)
    source, setup, placed = calibrated_source(robot, setup, earlier)
    earlier = None if earlier and earlier.family == CALIBRATION else earlier
    description, settings, begin = _starting_point(source, setup, earlier)
    placed = placed and replace(placed, kinematics=loaded_kinematics(placed, settings))
    weighs = "payload" in narrowed.get("only", settings.fit.only)
    if (weighs or description is None) and listed(logs):
        from torquefit.workflows.fit_sensor import fit_sensor, has_wrench

        if has_wrench(listed(logs)[0], settings, at_rest=not weighs):
            if listed(loaded) or options or families != ["physical"]:
                raise InputError(
                    "--model, --loaded and --set are not for a wrist sensor. Leave them out."
                )
            base = earlier and replace(earlier, model=begin, robot=description)
            stored, facts, said, shown = fit_sensor(
                description, settings, base, placed, logs, validate, note, out
            )
            models = {stored.family: stored} if stored else {}
            return FitResult(stored, models, facts, str(said), said.findings, shown, said.steps)  # type: ignore[arg-type]
    if floats(description, settings, listed(logs)):
        if placed or description is None:
            raise InputError(
                "The fit of a robot on its feet starts from a description, or from another such "
                "fit. Give that as ROBOT, and any logs in a fixture along with the others."
            )
        return on_its_feet(description, settings, None)
    settings = load_setup({"fit": narrowed}, settings) if narrowed else settings
    servo: dict[str, Any] = {"robot": description, "setup": settings, "logs": logs}
    servo |= {
        "validate": validate,
        "calibrated": placed,
        "note": note,
        "seed": seed,
        "out": out,
    }
    if families == ["servo"] or (
        families == ["physical"] and _commands_only(description, settings, logs)
    ):
        from torquefit.workflows.fit_servo import OTHER_FILES, servo_options

        servo |= servo_options(options or {}, start=earlier, loaded=listed(loaded))
        claim_folder(out, RESULTS, OTHER_FILES)
        with atomic_folder(out, whole=True) if out is not None else nullcontext() as folder:
            return _servo_result(folder, overall(progress, _SERVO_SHARES), servo)
    asked, families = "servo" in families, [each for each in families if each != "servo"]
    chosen = recipes(families, options or {})
    claim_folder(out, RESULTS, other_names([recipe.name for recipe in chosen], description))

    need = tuple(dict.fromkeys(name for recipe in chosen for name in recipe.needs))
    progress("Reading the logs", 0.0)
    read = _read(description, settings, need, begin, logs, validate, loaded)
    usual = families == ["physical"] and not (options or earlier or narrowed or listed(loaded))
    drives, with_drives = None, asked or (usual and description and _of_servos(settings, read[0]))
    if with_drives:
        from torquefit.workflows.fit_servo import ISAAC, OTHER_FILES

        claim_folder(out, (), [ISAAC, *(f"servo/{name}" for name in (*RESULTS, *OTHER_FILES))])
    with fit_workers() as pool:
        default = families == ["physical"] and not options and not listed(loaded)
        passes = (2 if waits_for_trial(read, pool, default) else 1) * (1 if default else 3)
        progress = overall(progress, _SHARES | {"Choosing": 0.2 / passes, "Fitting": 0.6 / passes})
        about = earlier.about if earlier else {}
        fitter = Fitter(description, settings, seed, begin, about, progress)
        hidden = atomic_folder(out, whole=True) if out is not None else nullcontext()
        with hidden as folder:
            draft = draft_of(fitter, chosen, read, pool, default)
            draft = replace(draft, outcome=replace(draft.outcome, note=note, calibrated=placed))
            if folder is None:
                outcome = draft.finished()
            else:
                outcome = write_results(draft, folder, out or folder, progress)
            if with_drives:
                drives = _servo_beside(folder, progress, servo, asked)
    best = outcome.comparison.recommended
    models = {entry.name: model_file_of(outcome, entry) for entry in outcome.comparison.entries}
    said, tables = verdict(outcome, best), tuple(fit_tables.summary(outcome, best))
    metrics = metrics_of(outcome, best)
    result = FitResult(
        models[best.name], models, metrics, str(said), outcome.findings, tables, said.steps
    )
    if drives is None:
        return result
    return replace(
        result,
        models={**models, **drives.models},
        verdict=f"{result.verdict}\n\nThe drive model{' in servo/' * bool(out)}. {drives.verdict}",
        findings=tuple(dict.fromkeys((*result.findings, *drives.findings))),
        tables=(*tables, *drives.tables),
    )


def _servo_result(folder: Path | None, progress: Progress, arguments: dict[str, Any]) -> FitResult:
    from torquefit.workflows.fit_servo import fit_servo

    stored, facts, found = fit_servo(folder=folder, progress=progress, **arguments)
    said = str(found.verdict), found.findings, found.tables(), found.verdict.steps
    return FitResult(stored, {"servo": stored}, facts, *said)


def _servo_beside(
    folder: Path | None, progress: Progress, arguments: dict[str, Any], asked: bool
) -> FitResult | None:
    """The drive model in a subfolder. Unless it was `asked` for, logs may be unfit for one."""
    from torquefit.workflows.fit_servo import ISAAC

    place, out = folder and folder / "servo", arguments["out"] and Path(arguments["out"], "servo")
    try:
        result = _servo_result(place, progress, arguments | {"out": out})
    except InputError as error:
        if asked:
            raise
        if place:
            shutil.rmtree(place, ignore_errors=True)
        notice(f"No drive model is fitted beside the torque model. {error}")
        return None
    if folder:
        shutil.copy(folder / "servo" / ISAAC, folder)
    return result


def _of_servos(setup: Setup, logs: Sequence[Recording]) -> bool:
    """Whether logs with torques also have the commands of position servos."""
    if not all("ref" in log.channels for log in logs):
        return False
    return bool(setup.servo.model_fields_set) or follows_servo_law(logs)


def _commands_only(robot: Robot | None, setup: Setup, logs: Logs) -> bool:
    """Whether the first log has commands and positions, and no torque."""
    channels = [logged_channels(source, robot, setup) for source in listed(logs)[:1]]
    if channels == [{"ref", "q"}]:
        notice("The logs have commands and no torque, so the model is `servo`.")
    return channels == [{"ref", "q"}]


def _starting_point(
    robot: RobotSource, setup: SetupSource, earlier: ModelFile | None
) -> tuple[Robot | None, Setup, TorqueModel | None]:
    """The description, the setup, and the earlier model with what that setup changes."""
    description, settings = load_optional_robot(robot, setup)
    if earlier is None:
        return description, settings, None
    current = restated(replace(earlier, robot=description or earlier.robot), setup)
    if current.robot and earlier.robot:
        current = replace(current, robot=with_origins_of(earlier.robot, current.robot))
        old, new = (build_tree(x.robot, x.setup, x.model.joints) for x in (earlier, current))  # type: ignore[arg-type]
        if not eqx.tree_equal(old, new, atol=1e-9):
            raise InputError(
                "--start: that model has other links, geometry or locks than "
                f"{getattr(robot, 'source', robot)} with this setup. Give `none` as ROBOT for the "
                "model's own, or leave out --start."
            )
    return current.robot, current.setup, current.model


def _read(
    robot: Robot | None,
    setup: Setup,
    need: tuple[str, ...],
    start: TorqueModel | None,
    *groups: Logs,
) -> list[list[Recording]]:
    """Each group's recordings, all with the joints of the starting model or the first log."""
    if not listed(groups[0]):
        raise InputError("fit needs at least one log.")
    joints, read = start.joints if start else None, []
    for group in groups:
        recordings = []
        for source in listed(group):
            recordings.append(read_recording(source, robot, setup, need=need, joints=joints))
            joints = recordings[-1].joints
        read.append(recordings)
    refuse(gaps_of(robot, setup, [log for group in read for log in group]))
    return read
