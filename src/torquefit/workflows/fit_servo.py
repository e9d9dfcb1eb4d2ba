"""`fit --model servo`: commands and positions in; a simulator that moves like the robot out."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from torquefit.codegen.toolchain import find_compiler
from torquefit.diagnosis.servos import ServoFaults, servo_faults, turned
from torquefit.errors import InputError, notice, unknown
from torquefit.estimation.free_runs import COMMAND, DESCRIBED, FITTED, FreeRuns
from torquefit.estimation.options import checked
from torquefit.exports import servo_c, servo_mjcf
from torquefit.exports.c_check import self_test
from torquefit.exports.provenance import Provenance
from torquefit.exports.servo_isaac import fitted_for_isaac, isaac_configuration, isaac_values
from torquefit.exports.stand import has_mujoco
from torquefit.files import PathLike, plain, write_json, write_text
from torquefit.logs.read import read_runs
from torquefit.logs.recording import Finding, Recording
from torquefit.logs.vocabulary import COMMANDS
from torquefit.models import servo
from torquefit.models.servo import ServoModel
from torquefit.progress import Progress
from torquefit.report.servo import ServoOutcome, write_servo_report
from torquefit.robot.description import UNLIMITED, Robot
from torquefit.robot.left_out import refuse
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import Setup
from torquefit.servo import checks
from torquefit.servo.fit import ServoFit
from torquefit.servo.interval import residual_facts
from torquefit.servo.pendulum import pendulum_robot, states_pendulum
from torquefit.servo.runs import baselines, free_runs_of, held_out, runs_of
from torquefit.servo.stated import stated_model
from torquefit.servo.terms import TERMS
from torquefit.storage.model_file import ModelFile, save
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.fit_files import C_FILES, SERVO_FILES
from torquefit.workflows.fit_inputs import gaps_of, lasting

MJCF, (LOOP, ISAAC) = "robot.xml", SERVO_FILES
FULL, LOADER = (path.name for path in servo_mjcf.companions(MJCF))
_ISAAC_CODE = "isaac_lab.py"
OTHER_FILES = (*C_FILES, MJCF, FULL, LOADER, LOOP, ISAAC, _ISAAC_CODE)
"""What a servo fit may write beside the files of every fit."""
_NO_MUJOCO = "not scored: install torquefit[mjcf]"
_REACHED = 0.99
"""Of a torque limit."""


def servo_options(options: Mapping[str, Any], **unusable: Any) -> dict[str, Any]:
    """The checked options of `--set`. Refuses the arguments of `fit` that are for torque models."""
    for name in (name for name, value in unusable.items() if value):
        raise InputError(f"--{name} is for torque models. Leave it out with --model servo.")
    values = {"residual": False}
    for key, value in options.items():
        if key.removeprefix("servo.") not in values:
            raise unknown("option", key, values, "--set")
        values[key.removeprefix("servo.")] = checked(f"--set {key}", value, bool)
    return values


def fit_servo(
    robot: Robot | None,
    setup: Setup,
    logs: Logs,
    validate: Logs,
    *,
    calibrated: ModelFile | None,
    residual: bool = False,
    note: str,
    seed: int,
    folder: Path | None,
    out: PathLike | None,
    progress: Progress,
) -> tuple[ModelFile, dict[str, Any], ServoOutcome]:
    """The model, the contents of metrics.json, and what there is to say.

    The files go into `folder`, which will become `out`.
    """
    progress("Reading the logs", 0.0)
    training, validation = _read(robot, setup, logs, validate)
    described, robot = robot, robot or pendulum_robot(training[0])
    limits = joint_limits(robot, setup, training[0].joints)
    sliding = np.array([robot.joints[name].kind == "prismatic" for name in training[0].joints])
    checks.check_logs(training, limits, sliding)
    for run in validation:
        checks.check_units(run, limits, sliding)
    read = tuple(dict.fromkeys(each for run in (*training, *validation) for each in run.findings))
    # The fit and its files are in the description's angles, and the model in the logs' own.
    faults = servo_faults(described, setup, training)
    training, validation = list(faults.logs), turned(validation, faults.turn)
    robot = servo_mjcf.commanded(robot, training)
    stated = stated_model(robot, setup, training)
    names = ", ".join(dict.fromkeys(PurePath(run.source).name for run in validation))
    rest, tested, words = (training, validation, names) if validation else held_out(training)
    if not validation:
        notice(f"No --validate log was given, so {words} is held out for the score.")

    sources = [run.source for run in training]
    robot, fit = _chosen(stated, robot, setup, rest, seed, progress, sources)
    fit = fit.refined(rest, progress)
    model = _completed(fit, robot, residual, progress)
    positions = baselines(fit.sample.replay, stated, tested)
    positions[FITTED] = fit.predict(model, tested)
    outputs = _score_files(fit, model, robot, tested, positions, progress) if folder else {}
    if not validation:
        fit = fit.refined(training, progress)
        model = _completed(fit, robot, residual, progress, model)
    progress("Finding the error bars", 0.0)
    trained = fit.predict(model, training)
    outcome = ServoOutcome(
        robot.name,
        FreeRuns(tested, positions),
        FreeRuns(training, {FITTED: trained}).error(FITTED),
        words,
        bool(validation),
        "mm" if sliding.all() else "mrad or mm" if sliding.any() else "mrad",
        outputs,
        fit.posterior,
        read,
        (*faults.findings, *_left_out(fit, robot, training, faults)),
        _notes(fit, model, training, seed),
        _assumptions(fit),
        note,
    )
    facts = _facts(outcome, fit, training, seed)
    facts["interval"] = residual_facts(training, trained)
    model = replace(model, servos=replace(model.servos, zero=model.servos.zero + faults.turn))
    kept = lasting(setup)
    stored = ModelFile(model, "servo", robot, kept, about=plain(facts))
    stored = stored.with_calibration_of(calibrated)
    metrics = plain({k: x for k, x in facts.items() if k != "covariance"} | _comparison(outcome))
    if folder is not None:
        progress("Writing the files", 0.0)
        folder.mkdir(exist_ok=True)
        save(stored, folder / "model.tqf")
        write_json(folder / "metrics.json", metrics)
        write_json(folder / ISAAC, isaac := plain(isaac_values(model, fit.posterior)))
        write_text(folder / _ISAAC_CODE, isaac_configuration(isaac))
        servo_mjcf.write_servo_files(model, robot, folder / MJCF, out)
        servo_c.write_servo_c(model, folder / "c", facts=Provenance.of(stored))
        self_test(folder / "c")
        write_servo_report(outcome, folder / "report.html")
    return stored, metrics, outcome


def _read(
    robot: Robot | None, setup: Setup, training: Logs, validation: Logs
) -> list[list[Recording]]:
    """The runs of both, with the first log's joints. The latter are read as `predict` does."""
    if not listed(training):
        raise InputError("fit needs at least one log.")
    joints, read = None, []
    for group, free_run in ((training, False), (validation, True)):
        logs: list[Recording] = []
        for source in listed(group):
            runs = read_runs(
                source, robot, setup, need=("ref", "q"), joints=joints, free_run=free_run
            )
            if any(log.source == runs[0].source for log in logs):  # Arrays have no name.
                runs = [replace(run, source=f"{run.source} {len(logs) + 1}") for run in runs]
            logs += runs
            joints = logs[-1].joints
        cut = free_runs_of(logs) if free_run else runs_of(logs)
        runs = [run for run in cut if len(run) > 2 and run.usable.any()]
        if logs and not runs:
            raise InputError(f"{logs[0].source}: has too few rows for a servo model. Record more.")
        read.append(runs)
    first = read[0][0]
    if robot is None and not states_pendulum(first):
        raise InputError(
            "A servo model needs the links' masses. Give a URDF, xacro or MJCF file as ROBOT; only "
            "logs that state a pendulum, as BAM's do, need none."
        )
    if robot:  # This model has gravity compensation, so it is not left out.
        kept = tuple(each for each in robot.omissions if each.key != "gravity_compensation")
        refuse(gaps_of(replace(robot, omissions=kept), setup, [*read[0], *read[1]]))
    for run in (*read[0], *read[1]):
        sent = {name for each in read[0] for name in COMMANDS if name in each.channels}
        checks.check_commands(run, sent)
    if robot and (looped := [name for name in first.joints if name in robot.looped]):
        raise InputError(
            f"{robot.source}: a servo model does not take a closed chain, and {looped[0]} is in "
            "one. Log the torques, and fit the physical model."
        )
    return read


def _chosen(
    stated: ServoModel,
    robot: Robot,
    setup: Setup,
    runs: Sequence[Recording],
    seed: int,
    progress: Progress,
    sources: Sequence[str],
) -> tuple[Robot, ServoFit]:
    """The fit's terms, and `robot` without the actuators' torque limits that `runs` disprove.

    They do so if the fit reaches a limit, and a plain servo without it follows them better.
    """

    def chosen(model: ServoModel, robot: Robot, terms: Sequence[str] = (*TERMS,)) -> ServoFit:
        return ServoFit.chosen(model, robot, setup, runs, seed, progress, sources, terms)

    def error(fit: ServoFit) -> float:
        pairs = zip(fit.predict(fit.model, runs), runs, strict=True)
        return np.nanmean(np.concatenate([abs(q - run.q)[run.usable] for q, run in pairs]))

    fit, drives = chosen(stated, robot), {}
    peaks = np.abs(fit.solution.motion[2]).max(axis=0)
    for name, share in zip(stated.joints, peaks / stated.servos.torque_limit, strict=True):
        drive = robot.joints[name].drive
        if share > _REACHED and (own := drive.actuator) and not setup.joint(name).torque:
            command = UNLIMITED if own.kind == "motor" else own.command
            drives[name] = replace(drive, actuator=replace(own, torque=UNLIMITED, command=command))
    freed = robot.edited(drives=drives)
    limits = np.where(
        np.isin(stated.joints, [*drives]), servo.UNLIMITED, stated.servos.torque_limit
    )
    free = replace(stated, servos=replace(stated.servos, torque_limit=limits))
    if not drives or error(chosen(free, freed, ())) > error(fit):
        return robot, fit
    notice(f"The logs go beyond the described torque limit of {', '.join(drives)}; it is dropped.")
    return freed, chosen(free, freed)


def _completed(
    fit: ServoFit, robot: Robot, residual: bool, progress: Progress, again: ServoModel | None = None
) -> ServoModel:
    """The model with the servos for other simulators."""
    progress("Fitting the plain servos of other simulators", 0.0)
    reduced = servo_mjcf.fitted_for_mujoco(fit, robot, again) | {"isaac": fitted_for_isaac(fit)}
    return replace(fit.with_residual(progress) if residual else fit.model, reduced=reduced)


def _left_out(
    fit: ServoFit, robot: Robot, runs: Sequence[Recording], faults: ServoFaults
) -> Iterator[Finding]:
    """The rows, joints and signals that did not shape the model, and the logs that differ."""
    source, model = runs[0].source, fit.model
    if faults.stopped:
        evidence = f"{faults.stopped:.1f} s with a command beyond a stop are left out of the fit"
        yield Finding("rows-left-out", "note", source, evidence, "")
    if faults.turn.any():
        evidence = f"The fit has allowed for that zero, and {MJCF} keeps the description's angles"
        yield Finding("zero-turned", "note", source, evidence, "")
    yield from checks.contact_findings(runs, fit.left_out(runs))
    yield from (replace(each, level="note") for each in checks.still_findings(runs))
    others = [name for name in robot.movable if name not in (*model.joints, *dict(model.copies))]
    if others := [name for name in others if robot.joints[name].drive.actuator]:
        evidence = (
            f"{', '.join(others)} is not logged, so its drive in {MJCF} is still the description's"
        )
        fix = (
            "To give it the values of a like servo, set "
            f'identical = [["{model.joints[-1]}", "{others[0]}"]] under [servo].'
        )
        yield Finding("not-fitted", "note", source, evidence, fix, tuple(others))
    if any("tau" in run.channels for run in runs) and not fit.uses_torques:
        evidence = "The logged torque is unlike the one that the motion takes, and is not used"
        yield Finding("torque-unused", "note", source, evidence, "Check its sign and its joint.")
    if len(late := fit.delays_by_log) > 1 and np.ptp(list(late.values())):
        first, last = min(late, key=late.__getitem__), max(late, key=late.__getitem__)
        evidence = (
            f"The servos answer {1e3 * (late[last] - late[first]):.0f} ms later than in "
            f"{PurePath(first).name}. The model lies between the logs, and its ranges span them"
        )
        yield Finding("uneven-lag", "note", last, evidence, "")


def _score_files(
    fit: ServoFit,
    model: ServoModel,
    robot: Robot,
    runs: Sequence[Recording],
    positions: dict[str, list[np.ndarray]],
    progress: Progress,
) -> dict[str, str]:
    """Add each file's own motion to `positions`, and say how it was simulated."""
    progress("Scoring the files", 0.0)
    files = {k: x for k, x in zip((MJCF, FULL), servo_mjcf.files_of(model), strict=True) if x}
    outputs = dict.fromkeys((*files, LOOP), _NO_MUJOCO)
    outputs[ISAAC] = "torquefit, with these values alone"
    if has_mujoco():
        for name, servos in files.items():
            positions[name] = servo_mjcf.replayed(model, servos, robot, runs, name == FULL)
            outputs[name] = f"MuJoCo, started by {LOADER}" if name == FULL else "MuJoCo"
        outputs[LOOP] = "not scored: there is no C compiler"
        if find_compiler():
            with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
                servo_c.write_servo_c(model, scratch)
                positions[LOOP] = servo_c.replayed_in_loop(model, robot, Path(scratch), runs)
            outputs[LOOP] = "MuJoCo, with the C in its loop"
    isaac = replace(fit.model, servos=model.reduced["isaac"])
    positions[ISAAC] = fit.predict(isaac, runs)
    return outputs


def _notes(fit: ServoFit, model: ServoModel, runs: Sequence[Recording], seed: int) -> list[str]:
    seconds = sum(run.usable.sum() / run.rate for run in runs)
    terms = [TERMS[term] for term in fit.solution.terms]
    terms += ["a bounded learned torque"] * (model.learned is not None)
    return [
        f"Fitted to {seconds:.0f} s in {len(runs)} run{'s' * (len(runs) > 1)}, with seed {seed}.",
        "Beside the gain, delay, armature, damping and sticking friction, the training logs show "
        f"{'; '.join(terms) or 'no further term'}.",
    ]


def _assumptions(fit: ServoFit) -> list[str]:
    solution, found = fit.solution, []
    if solution.fittable("kp").any() and not fit.uses_torques:
        found.append(
            "kp is not stated, so the size of every torque rests on the description's masses. "
            "State kp under [servo] if you know it."
        )
    if solution.fittable("kd").any() and "kd" not in solution.terms:
        found.append(
            "kd is not stated, and positions cannot tell it from damping, which holds both."
        )
    if not np.isnan(fit.stated.gain).all():
        gains = ", ".join(f"{gain:g}" for gain in np.unique(fit.stated.gain))
        found.append(f"kp and kd hold at the logged gain {gains}, and are in proportion to it.")
    return [*found, "The base stands still, and each command holds until the next row."]


def _facts(
    outcome: ServoOutcome, fit: ServoFit, training: Sequence[Recording], seed: int
) -> dict[str, Any]:
    """What goes into the model file too."""
    unseen = outcome.unseen
    return {
        "model": "servo",
        "joints": fit.stated.joints,
        **unseen.facts(FITTED),
        "scored_on": outcome.tested_on,
        "scored_on_validation_logs": outcome.validated,
        "training_logs": list(dict.fromkeys(PurePath(run.source).name for run in training)),
        "seed": seed,
        "terms": fit.solution.terms,
        **(outcome.posterior.facts() if outcome.posterior else {"parameters": {}}),
        "exports": {
            name: unseen.facts(name) for name in outcome.outputs if name in unseen.positions
        },
        "notes": [*filter(None, [outcome.remark]), *outcome.notes],
        "assumptions": outcome.assumptions,
        "warnings": outcome.verdict.warnings,
    }


def _comparison(outcome: ServoOutcome) -> dict[str, Any]:
    unseen, keys = outcome.unseen, {COMMAND: "command", DESCRIBED: "description"}
    return {
        "recommended": "servo",
        "models": {"servo": unseen.facts(FITTED)},
        "baselines": {
            key: unseen.facts(name) for name, key in keys.items() if name in unseen.positions
        },
        "verdict": [vars(finding) for finding in outcome.verdict.findings],
        "findings": [vars(finding) for finding in outcome.findings],
    }
