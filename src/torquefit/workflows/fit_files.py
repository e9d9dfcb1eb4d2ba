"""The files that `fit` writes."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from torquefit.exports.c_check import self_test
from torquefit.exports.c_model import write_c
from torquefit.exports.c_package import package_files
from torquefit.exports.description import file_name, write_description
from torquefit.exports.fitted import export_facts, kept_exports
from torquefit.exports.identified import identified_robot
from torquefit.files import PathLike, plain, write_json
from torquefit.identify.comparison import Entry
from torquefit.mechanics.tree import with_geometry_of
from torquefit.numerics.threads import in_background
from torquefit.progress import Progress
from torquefit.report.files import file_sentences
from torquefit.report.fit import write_fit_report
from torquefit.report.fit_tables import Outcome
from torquefit.report.verdict import verdict
from torquefit.robot.description import Robot
from torquefit.storage.model_file import ModelFile, save
from torquefit.workflows.fit_inputs import lasting
from torquefit.workflows.fit_models import Draft

_MATRICES = ("information", "covariance")
C_FILES = tuple(f"c/{name}" for name in package_files())
SERVO_FILES = ("c/mujoco_servo.py", "isaac_lab.json")
RESULTS = ("model.tqf", "metrics.json", "report.html")
"""The files of every command that fits a model."""


def other_names(models: Sequence[str], robot: Robot | None) -> list[str]:
    """The files that a fit of `models` writes besides `RESULTS`."""
    names = [*C_FILES, *([file_name(robot)] if robot else [])]
    places = models if len(models) > 1 else ()
    return [*names, *(f"{place}/{name}" for place in places for name in (*RESULTS, *names))]


def write_results(draft: Draft, folder: Path, out: PathLike, progress: Progress) -> Outcome:
    """Write every model's files; with several, each to a subfolder and the best to the top.

    `folder` will become `out`. Returns the finished outcome, with the C code's time per call.
    """
    comparison = draft.outcome.comparison
    several, count = len(comparison.entries) > 1, len(comparison.entries)
    places = {
        entry.name: folder / entry.name if several else folder for entry in comparison.entries
    }
    self_tests: list[Callable[[], dict[str, float] | None]] = []
    for done, entry in enumerate(comparison.entries):
        progress("Writing and testing the C code", done / count)
        write_c(
            entry.fitted.model, places[entry.name] / "c", stored=model_file_of(draft.outcome, entry)
        )
        self_tests.append(in_background(partial(self_test, places[entry.name] / "c")))
        if several:  # The reports then compare the times, so each test runs alone.
            self_tests[-1]()

    outcome = draft.finished()
    comparison = outcome.comparison

    def timed() -> Outcome:
        entries = [
            replace(entry, seconds_per_call=(times() or {}).get("torque"))
            for entry, times in zip(comparison.entries, self_tests, strict=True)
        ]
        return replace(outcome, comparison=replace(comparison, entries=entries))

    outcome = timed() if several else outcome
    robot = comparison.problem.robot
    for done, entry in enumerate(outcome.comparison.entries):
        progress("Writing the report", done / count)
        place, physical = places[entry.name], entry.fitted.model.physical
        if physical and robot:
            export = entry.exports.get(robot.document.format)
            described = identified_robot(export.model if export else physical, robot)
            write_description(described, place / file_name(robot), tree=physical.tree, out=out)
        save(model_file_of(outcome, entry), place / "model.tqf")
        write_fit_report(outcome, entry, place / "report.html")
    outcome = timed()
    for entry in outcome.comparison.entries:
        write_json(places[entry.name] / "metrics.json", metrics_of(outcome, entry))
    if several:
        shutil.copytree(places[outcome.comparison.recommended.name], folder, dirs_exist_ok=True)
    return outcome


def model_file_of(outcome: Outcome, entry: Entry) -> ModelFile:
    """The model with its description, setup and scores."""
    problem = outcome.comparison.problem
    setup = lasting(entry.fitted.setup or problem.setup)
    about = plain({**entry.fitted.details, **_facts(outcome, entry)})
    about |= {"export_values": plain(kept_exports(entry))} if entry.exports else {}
    about |= {"contact": plain(entry.contact)} if entry.contact else {}
    model = entry.fitted.model
    robot = problem.robot and with_geometry_of(model, problem.robot)
    parts = model, entry.name, robot, setup, problem.conditioning, about
    return ModelFile(*parts, interval=entry.interval).with_calibration_of(outcome.calibrated)


def metrics_of(outcome: Outcome, entry: Entry) -> dict[str, Any]:
    """The contents of one model's metrics.json."""
    comparison, joints = outcome.comparison, outcome.comparison.problem.joints
    metrics = _facts(outcome, entry) | {
        "recommended": comparison.recommended.name,
        "models": {
            other.name: {
                **(other.score.facts(joints) if other.score else {}),
                "fold_nrmse": other.fold_error,
                "fit_seconds": other.fit_seconds,
                "size": other.size,
                "seconds_per_call": other.seconds_per_call,
            }
            for other in comparison.entries
        },
        "baselines": {name: score.facts(joints) for name, score in comparison.baselines.items()},
        "findings": [vars(finding) for finding in outcome.findings],
        "verdict": verdict(outcome, entry).facts(),
    }
    details = {key: value for key, value in entry.fitted.details.items() if key not in _MATRICES}
    return plain(metrics | {key: value for key, value in details.items() if key not in metrics})


def _facts(outcome: Outcome, entry: Entry) -> dict[str, Any]:
    """What stays the same from run to run, and so goes into the model file too."""
    problem = outcome.comparison.problem
    return {
        "model": entry.name,
        "joints": problem.joints,
        **(entry.score.facts(problem.joints) if entry.score else {}),
        **({"closed_loop_validation": entry.own_test[1]} if entry.own_test else {}),
        "exports": export_facts(entry, problem.joints),
        "scored_on": outcome.tested_on,
        "scored_on_validation_logs": outcome.validated,
        "training_logs": [PurePath(recording.source).name for recording in problem.recordings],
        "cutoff": problem.conditioning.cutoff,
        "seed": problem.seed,
        "notes": [*filter(None, [outcome.note]), *entry.fitted.notes],
        "assumptions": entry.fitted.assumptions,
        "warnings": verdict(outcome, entry).warnings,
        "export_warnings": file_sentences(outcome.comparison, entry)[1],
        **({"calibration": outcome.calibration.facts} if outcome.calibration else {}),
    }
