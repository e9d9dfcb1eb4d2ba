"""`detect`: the contacts in a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

from torquefit.codegen import native
from torquefit.errors import InputError, notice
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_folder, guarded
from torquefit.logs.read import LogSource, read_recording
from torquefit.logs.recording import Recording
from torquefit.logs.write import write_table
from torquefit.mechanics.tree import build_tree
from torquefit.monitoring.events import Event, Trace, find_events, located
from torquefit.monitoring.observer import SETTLING, Observer, extras
from torquefit.monitoring.samples import has_speeds, samples
from torquefit.monitoring.thresholds import thresholds_of
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, overall, silent
from torquefit.report.contact import contact_page, thresholds_in_words
from torquefit.robot.limits import joint_limits
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelFile, ModelSource
from torquefit.tables import Table
from torquefit.workflows.arguments import check_ranges
from torquefit.workflows.sources import is_model, load_source, load_torque_model

_SHOWN = 20
_OTHER_RATE = 2.0
"""A log sampled this many times faster or slower than in training has other noise in r."""
_MOSTLY_RAISED = 0.3
"""An alarm for more than this share of a log is more likely a changed robot than contacts."""


@dataclass(frozen=True)
class DetectResult:
    """`events` has one row for each contact, as events.csv does; `metrics` is metrics.json."""

    events: pl.DataFrame
    verdict: str
    metrics: Mapping[str, Any] = field(repr=False)
    tables: tuple[Table, ...] = field(repr=False)


@guarded
@float64
def detect(
    model: ModelSource | RobotSource,
    log: LogSource,
    *,
    setup: SetupSource = None,
    margin: float = 1.0,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> DetectResult:
    """Find the contacts in a log of positions and torques. This is no safety function.

    Args:
        model: A model from `fit`, which brings its thresholds; or a description, with fixed ones.
        setup: Laid over the model's own, for another column layout or payload.
        margin: A factor on all thresholds. Below 1 finds lighter contacts, and more false ones.
        out: The folder for events.csv, metrics.json and report.html.
    """
    check_ranges(margin=(margin, 0.01, 100))
    claim_folder(out, ("events.csv", "metrics.json", "report.html"))
    stored = load_torque_model(model, setup) if is_model(model) else load_source(model, setup)
    joints = stored.model.joints
    progress = overall(progress, {"Reading": 0.1, "Observing": 0.6})
    progress("Reading the log", 0.0)
    need = ("q", "tau", *{"ref"}.intersection(stored.model.inputs))
    recording = read_recording(
        log, stored.robot, stored.setup, need=need, joints=joints, touched=True
    )
    effort = joint_limits(stored.robot, stored.setup, joints).torque
    chosen = thresholds_of(stored.model, stored.about, effort, has_speeds(recording))
    if chosen is None:
        raise InputError(
            "The model has no thresholds, no score and no torque limits to take them from. Give "
            "one from `fit`, or set torque under [joints.NAME] in the setup file."
        )
    trace = observe(
        Observer(stored.model, chosen.values), recording, chosen.speeds, margin, progress
    )
    events = _located(find_events(trace), trace, recording, stored)
    columns = _columns(events, trace, recording)

    remarks = _remarks(recording, trace, events, chosen.rate)
    if chosen.rate is None:
        origin = thresholds_in_words(chosen.origin, margin)
        remarks.insert(0, f"{origin} A new fit gives better ones.")
    for remark in remarks:
        notice(remark)
    name, watched = PurePath(recording.source).name, _watched(recording, trace)
    seconds = float(np.ptp(recording.time) * watched.mean())
    count = {0: "No contact", 1: "1 contact"}.get(len(events), f"{len(events)} contacts")
    verdict = f"{count} in {seconds:.1f} s of {name}."
    settling = recording.time < recording.time[0] + SETTLING + 6 / recording.rate
    if watched[~settling].all():
        start = recording.time[watched.argmax()] - recording.time[0]
        verdict += f" The observer settles in the first {start:.2f} s, which are not watched."
    else:
        verdict = (
            f"{count} in the {seconds:.1f} s of {name} that were watched. {np.sum(~watched)} of "
            f"its {len(watched)} rows were not: they lack a value, follow a gap or are left out."
        )
    sample = slice(None, None, 1 + len(trace.time) // 100_000)
    typical, nearest = np.median(trace.threshold[sample], axis=0), trace.level.max(axis=0)
    tables = _tables(columns, joints, typical, nearest)
    metrics = plain(
        {
            "command": "detect",
            "log": name,
            "seconds": seconds,
            "events": len(events),
            "margin": margin,
            "thresholds": chosen.origin,
            "median_threshold": dict(zip(joints, typical, strict=True)),
            "highest_level": dict(zip(joints, nearest, strict=True)),
            "notes": remarks,
        }
    )
    if out is not None:
        progress("Writing the report", 0.0)
        with atomic_folder(out) as draft:
            write_table(draft / "events.csv", columns)
            write_json(draft / "metrics.json", metrics)
            page = contact_page(stored, trace, events, columns["start"], verdict, metrics, tables)
            page.write(draft / "report.html")
    return DetectResult(pl.DataFrame(columns, nan_to_null=True), verdict, metrics, tables)


def observe(
    observer: Observer,
    recording: Recording,
    speeds: bool,
    margin: float = 1.0,
    progress: Progress = silent,
) -> Trace:
    """Run the observer through a log. Rows that the setup leaves out raise no alarm."""
    scan = native.scan_rows(
        lambda margin, state, row: observer.step(state, *row[:4], margin=margin, **row[4])
    )
    rows, done, state = np.zeros(len(recording), int), 0, observer.initial_state()
    # Single precision halves the memory of a long log, and is ample for a verdict and a plot.
    kept = {key: np.zeros(recording.q.shape, np.float32) for key in Trace._fields[2:]}
    for piece in samples(recording, speeds, extras(observer.model)):
        progress("Observing", piece.rows[0] / len(recording))
        state, outputs = scan(float(margin), state, piece[1:])
        outputs["level"] = outputs["level"] * recording.usable[piece.rows, None]
        place, done = slice(done, done + len(piece.rows)), done + len(piece.rows)
        rows[place] = piece.rows
        for key, values in outputs.items():
            kept[key][place] = values
    if not any(kept["level"][:done].max(axis=0, initial=0)):
        raise InputError(
            f"{recording.source}: has no stretch with positions and torques that is long enough "
            "for the observer to settle. Record for longer, or leave out less."
        )
    return Trace(rows[:done], recording.time[rows[:done]], *(x[:done] for x in kept.values()))


def _watched(recording: Recording, trace: Trace) -> np.ndarray:
    """(rows,) where an alarm could be raised."""
    watched = np.zeros(len(recording), bool)
    watched[trace.rows] = trace.level.any(axis=1)
    return watched


def _located(
    events: list[Event], trace: Trace, recording: Recording, stored: ModelFile
) -> list[Event]:
    physical, robot, joints = stored.model.physical, stored.robot, recording.joints
    if physical is not None:
        return located(events, trace, recording.q, physical.tree, physical.payload_link)
    if robot is None:
        return events
    tool = stored.setup.payload.link or robot.tip(joints)
    return located(events, trace, recording.q, build_tree(robot, stored.setup, joints), tool)


def _columns(events: Sequence[Event], trace: Trace, recording: Recording) -> dict[str, np.ndarray]:
    time = recording.time if recording.stamps is None else recording.stamps
    forces = np.reshape([[np.nan] * 3 if e.force is None else e.force for e in events], (-1, 3))
    return {
        "start": time[trace.rows[[e.first for e in events]]],
        "end": time[trace.rows[[e.last for e in events]]],
        "joint": np.array([recording.joints[e.joint] for e in events], str),
        "peak": np.array([e.torque[e.joint] for e in events], float),
        "level": np.array([e.level for e in events], float),
        "link": np.array([e.link for e in events], str),
        "force": np.linalg.norm(forces, axis=1),
        **dict(zip(("force_x", "force_y", "force_z"), forces.T, strict=True)),
        "near_singularity": np.array([e.singular for e in events], bool),
    }


def _remarks(
    recording: Recording, trace: Trace, events: Sequence[Event], rate: float | None
) -> list[str]:
    remarks = []
    if rate and not 1 / _OTHER_RATE < recording.rate / rate < _OTHER_RATE:
        remarks.append(
            f"The thresholds were measured at {rate:.0f} Hz, and this log has {recording.rate:.0f} "
            "Hz. Its noise may differ: try a log without contacts first."
        )
    if (trace.level > 1).any(axis=1).mean() > _MOSTLY_RAISED:
        remarks.append(
            "The alarm is on for much of the log. If nothing touched the robot, its payload or "
            "friction has changed: state the payload with --setup, or fit again with --start."
        )
    if singular := sum(event.singular for event in events):
        remarks.append(
            f"The arm was near a singularity in {singular} of the events. A force in the direction "
            "in which the tool could not move is not felt, and is missing from their forces."
        )
    return remarks


def _tables(
    columns: Mapping[str, np.ndarray], joints: Sequence[str], typical: Any, nearest: Any
) -> tuple[Table, ...]:
    shown = ("start", "joint", "peak", "level", "link", "force")
    rows = [
        [f"{start:.3f}", *cells]
        for start, *cells in zip(*(columns[key][:_SHOWN] for key in shown), strict=True)
    ]
    more = len(columns["start"]) - len(rows)
    events = Table(
        "Contacts",
        ("Start, s", "Joint", "Peak", "Level", "Likely link", "Force"),
        rows,
        "The peak is in Nm or N, and the level is its multiple of the threshold. A contact at "
        "the tool has a force, in N." + f" {more} more are in events.csv." * (more > 0),
    )
    limits = Table(
        "Thresholds",
        ("Joint", "Median threshold, Nm or N", "Highest level"),
        list(zip(joints, typical, nearest, strict=True)),
        "A sudden contact above the threshold is raised; one that builds up slowly needs more.",
    )
    return (events, limits) if rows else (limits,)
