"""`fit` for logs of a wrist force/torque sensor: the tool, and the model that carries it."""

from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.posterior import SOURCES, value_facts
from torquefit.estimation.verdict import Grade, Verdict, ranked, value_findings
from torquefit.exports.c_model import write_c
from torquefit.exports.fitted import write_export
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_folder
from torquefit.identify.wrist_sensor import WRENCH, Readings, Weighing, at_rest, on_robot, weigh
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.read import LogSource, read_columns, read_recording
from torquefit.logs.recording import Recording
from torquefit.logs.selectors import lookup
from torquefit.logs.timebase import find_timebase
from torquefit.models.base import TorqueModel
from torquefit.models.nominal import nominal_model
from torquefit.report import steps
from torquefit.report.loading import loading_lines
from torquefit.report.page import Page
from torquefit.report.plots import MEASURED
from torquefit.robot.description import FILE_NAMES, Robot
from torquefit.robot.left_out import admitted
from torquefit.robot.setup.root import Setup
from torquefit.storage.model_file import ModelFile, save
from torquefit.tables import Table
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.fit_files import RESULTS, other_names
from torquefit.workflows.fit_inputs import lasting
from torquefit.workflows.sources import restated

_GRAVITY = ("gx", "gy", "gz")
_GRADES: tuple[tuple[float, Grade], ...] = ((0.1, "good"), (0.3, "fair"), (np.inf, "poor"))
_REMEDY = "Check that the sensor's frame is that of the link, and that nothing touched the tool."


def has_wrench(source: LogSource, setup: Setup, at_rest: bool) -> bool:
    """Whether a log has the columns of a wrist sensor, and if `at_rest` those of gravity too."""
    return not isinstance(source, Recording) and _has(source, setup, WRENCH + _GRAVITY * at_rest)


def _has(source: Any, setup: Setup, names: tuple[str, ...]) -> bool:
    tables = open_tables(source, setup.log, names)
    return any(all(lookup(table, name) is not None for name in names) for table in tables)


def fit_sensor(
    robot: Robot | None,
    setup: Setup,
    earlier: ModelFile | None,
    calibrated: ModelFile | None,
    logs: Logs,
    validate: Logs,
    note: str,
    out: PathLike | None,
) -> tuple[ModelFile | None, dict[str, Any], Verdict, tuple[Table, ...]]:
    """The `earlier` model, or else the description's, with the tool; and what there is to say.

    The kinematics of `calibrated` stay part of the model, and sag under the tool.
    """
    claim_folder(out, RESULTS, other_names((), robot))
    if robot and earlier is None:
        setup = admitted(robot, setup, "poses")
        earlier = ModelFile(nominal_model(robot, setup), "physical", robot, setup)
    model = earlier.model if earlier else None
    if model and model.physical is None:
        raise InputError("--start: that model has no masses to add a tool to. Leave it out.")
    training, tested = (
        [_read(x, robot, setup, model) for x in listed(y)] for y in (logs, validate)
    )
    found = weigh(training, tested)
    link = model.physical.payload_link if model else "the sensor"

    left, spread = found.measured - found.predicted, found.measured - found.measured.mean(axis=0)
    size, scale = (
        np.sqrt((x**2).reshape(-1, 2, 3).sum(axis=2).mean(axis=0)) for x in (left, spread)
    )
    error, values = float(np.mean(size / np.maximum(scale, 1e-12))), found.central()
    mass, names = values["Mass"], ", ".join(PurePath(log.source).name for log in tested)
    verdict = Verdict(
        next(grade for limit, grade in _GRADES if error < limit),
        f"the tool weighs {mass.value:.4g} ± {mass.standard_error or np.nan:.2g} kg, and the "
        f"sensor's readings have an NRMSE of {error:.3f} on unseen data",
        tuple(value_findings(found.posterior, training[0].source, _REMEDY)),
        (f"Scored on {names or 'each fifth of the logs, left out in turn'}.",),
    )
    call, left_open = steps.Call.present(), [k for k, x in values.items() if x.source == "prior"]
    advice = [*steps.mend_input(call, verdict.findings), *steps.determine(call, left_open, ())]
    verdict = replace(verdict, steps=ranked(advice))
    numbers = [value.value for value in values.values()]
    payload = {"mass": numbers[0], "centre": numbers[1:4], "inertia": numbers[4:]}
    tables = _tables(found, link)
    metrics = plain(
        {
            "model": "wrist sensor",
            "payload": payload | {"standard_error": mass.standard_error, "link": link},
            "sensor": {"offsets": value_facts(found.offsets), "sign": found.sign},
            "mean_nrmse": error,
            "rmse": dict(zip(WRENCH, np.sqrt(np.mean(left**2, axis=0)), strict=True)),
            "parameters": found.posterior.facts()["parameters"],
            "warnings": verdict.warnings,
            "notes": [note] * bool(note),
        }
    )
    stored = None
    if earlier and model:
        bare = replace(earlier, setup=lasting(setup)).with_calibration_of(calibrated)
        stored = restated(bare, {"payload": payload | {"link": link}})
        stored = replace(stored, about={**stored.about, "payload": metrics["payload"]})
    if out is not None:
        with atomic_folder(out, whole=True) as folder:
            write_json(folder / "metrics.json", metrics)
            if stored and stored.robot:
                save(stored, folder / "model.tqf")
                write_c(stored.model, folder / "c", stored=stored)
                format = stored.robot.document.format
                write_export(stored, format, folder / FILE_NAMES[format], Path(out))
            page = _page(found, verdict, tables, note)
            page.files(loading_lines(folder, "torque"))
            page.write(folder / "report.html")
    return stored, metrics, verdict, tables


def _read(source: Any, robot: Robot | None, setup: Setup, model: TorqueModel | None) -> Readings:
    name = str(source) if isinstance(source, str | PurePath) else "data"

    def stacked(names: tuple[str, ...]) -> np.ndarray:
        columns = read_columns(source, names, setup=setup)
        return np.column_stack([columns[key] for key in names])

    wrench = stacked(WRENCH)
    positions = tuple(f"q_{joint}" for joint in model.joints) if model else ()
    if _has(source, setup, _GRAVITY) and not (model and _has(source, setup, positions)):
        return at_rest(name, wrench, stacked(_GRAVITY))
    if model is None:
        raise InputError(
            f"{name}: nothing says how the sensor was turned. Give the robot's description and its "
            "q_ columns or, for poses at rest, gravity in the sensor's frame as gx, gy and gz."
        )
    own = model.physical.tree, model.physical.payload_link, model.physical.gravity
    if find_timebase(open_tables(source, setup.log, WRENCH)[0], setup.log, set()) is None:
        return on_robot(name, wrench, None, stacked(positions), *own)
    log = read_recording(source, robot, setup, need=("q",), joints=model.joints)
    if len(log) != len(wrench) or any(each.kind == "time-backward" for each in log.findings):
        raise InputError(f"{name}: the positions and the wrench must share rows, in order of time.")
    return on_robot(name, np.where(log.usable[:, None], wrench, np.nan), log.time, log.q, *own)


def _tables(found: Weighing, link: str) -> tuple[Table, ...]:
    header = ("Quantity", "Value", "Standard error", "Unit", "From")
    side = "that the flange puts on the tool" if found.sign > 0 else "that the tool puts on it"
    notes = {
        "Payload": f"In the frame of {link}, with the inertia about the centre of mass. {SOURCES}",
        "Offsets of the sensor": f"The sensor reads the force {side}.",
    }
    return tuple(
        Table(
            title,
            header,
            [(k, x.value, x.standard_error, x.unit, x.source) for k, x in values.items()],
            note,
        )
        for (title, note), values in zip(
            notes.items(), (found.central(), found.offsets), strict=True
        )
    )


def _page(found: Weighing, verdict: Verdict, tables: tuple[Table, ...], note: str) -> Page:
    page, rows = Page("The tool, by the wrist sensor", note), np.arange(len(found.measured))
    page.conclusion(verdict)
    for table in tables:
        page.table(table)
    for index, plot in enumerate(page.figure("In N and Nm, on unseen rows.", WRENCH, "row")):
        plot.line(rows, found.measured[:, index], "measured", MEASURED, width=2)
        plot.line(rows, found.predicted[:, index], "predicted")
    return page
