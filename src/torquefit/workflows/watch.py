"""`watch`: follow the friction of a running robot."""

import datetime
import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np

from torquefit.errors import InputError, notice
from torquefit.estimation.closed_loop.experiment import feedforward_of
from torquefit.files import PathLike, locked_folder
from torquefit.guard import claim_folder, grant, guarded
from torquefit.logs.recording import Recording
from torquefit.monitoring.tracking import UPDATED, BatchUpdate, RealController, Tracker
from torquefit.numerics.precision import float64
from torquefit.report.drift import write_drift_page
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import Setup, SetupSource, load_setup
from torquefit.storage.model_file import ModelFile, ModelSource, save
from torquefit.tables import Table
from torquefit.workflows.arguments import check_ranges
from torquefit.workflows.live.growing_file import open_file
from torquefit.workflows.live.history import BatchHistory
from torquefit.workflows.live.source import BatchReader, Source
from torquefit.workflows.sources import load_torque_model

_PAUSE, _PAGE_SECONDS, _PAGE_ROWS = 0.05, 20.0, 1000


@dataclass(frozen=True)
class WatchResult:
    """The state of a watch.

    Attributes:
        model: With the latest friction, as in `model.tqf`.
        batches: How many the history holds, those before a resumption included.
        last: The latest row of the history, by column; empty if this run saw no batch.
        tables: Each joint's friction at the start and now.
    """

    model: ModelFile
    batches: int
    last: Mapping[str, Any]
    tables: tuple[Table, ...]


@guarded
@float64
def watch(
    model: ModelSource,
    *,
    source: PathLike,
    out: PathLike,
    setup: SetupSource = None,
    batch: float = 10.0,
    closed_loop: bool = False,
    batches: int | None = None,
    idle: float | None = None,
    on_batch: Callable[[WatchResult], None] | None = None,
) -> WatchResult:
    """Refit `model`'s friction after every `batch` seconds of data, until stopped.

    Nothing is ever written to the robot. A second call with the same `out` resumes.

    Args:
        source: An opc.tcp:// URL, or a log that another program appends to.
        out: The folder for `model.tqf`, `history.csv`, `report.html` and `state.json`.
        closed_loop: Simulate each batch from its reference, with the gains that
            `fit --model closed-loop` found. Any one measured signal is then enough.
        batches: Stop after this many.
        idle: Stop after this many seconds without new data.
        on_batch: Called after each batch has been saved.
    """
    check_ranges(batch=(batch, 1, 3600), idle=(idle, 0, np.inf), batches=(batches, 0, np.inf))
    if Path(out, "state.json").exists():  # The tracked model may resume its own watch.
        grant(Path(out, "model.tqf"))
    claim_folder(out, ["state.json"], ("model.tqf", "report.html"))
    stored = load_torque_model(model, setup)
    settings, loop = stored.setup, _controller(stored) if closed_loop else None
    tracked = stored.about.get("watch", {}).get("tracked", ())
    tracker = Tracker(stored.model, stored.conditioning, settings, loop, tracked)
    need = ("ref",) if closed_loop else ("q", "tau")
    opener = _opener(str(source), stored, settings, need)
    with locked_folder(Path(out), "watch") as folder:
        run = _Run(folder, stored, settings, tracker)
        with closing(opener(batch, run.history.state.get("cursor"))) as stream:
            run.save_model()
            try:
                for recording in islice(_batches(stream, idle), batches):
                    run.record(recording, tracker.update(recording), stream.cursor)
                    if on_batch:
                        on_batch(run.result())
            finally:
                run.draw()
    if not run.history.state["batches"] and batches != 0:
        notice(
            f"{source}: gave no batch. That needs at least {batch / 2:g} s of data, which is half "
            "of --batch, and in a text log each line of data must start with a number."
        )
    return run.result()


def _controller(stored: ModelFile) -> RealController:
    found = stored.about.get("closed_loop")
    if not found:
        raise InputError("--closed-loop needs the drive's gains: fit with --model closed-loop.")
    added = feedforward_of(found["feedforward"], stored.robot, stored.setup, stored.model.joints)
    return RealController(found["controller"], added)


def _opener(
    source: str, stored: ModelFile, setup: Setup, need: tuple[str, ...]
) -> Callable[[float, Any], Source]:
    if "://" not in source:
        reader = BatchReader(stored.robot, setup, stored.model.joints, need)
        return lambda seconds, cursor: open_file(Path(source), reader, seconds, cursor)
    try:
        from torquefit.workflows.live.opcua_source import OpcuaSource
    except ImportError:
        raise InputError("Reading OPC UA needs an extra: install `torquefit[live]`.") from None
    # Nodes are named as native columns; only the log's corrections carry over to them.
    kept = ("sign", "torque_sign", "offset", "torque_delay", "repair")
    native = load_setup({"log": {key: getattr(setup.log, key) for key in kept}}, setup)
    reader = BatchReader(stored.robot, native, stored.model.joints, need)
    return lambda seconds, cursor: OpcuaSource(source, reader, seconds, cursor)


def _batches(stream: Source, idle: float | None) -> Iterator[Recording]:
    received, since = -1, time.monotonic()
    while not stream.finished:
        recording = stream.poll()
        if recording is not None:
            yield recording
        if recording is not None or stream.received != received:
            received, since = stream.received, time.monotonic()
        elif idle is not None and time.monotonic() - since >= idle:
            while (recording := stream.poll(last=True)) is not None:
                yield recording
            return
        else:
            time.sleep(_PAUSE)


class _Run:
    """The folder of one watch. The tracker is brought to the state that it holds."""

    def __init__(self, folder: Path, stored: ModelFile, setup: Setup, tracker: Tracker) -> None:
        self._folder, self._stored, self._tracker = folder, stored, tracker
        self._joints, parameters = stored.model.joints, tracker.parameters
        self._names = list(compress(parameters.names, tracker.free))
        top = joint_limits(stored.robot, setup, self._joints).velocity
        self._speed = np.where(np.isfinite(top), top / 4, 0.25)
        # A tracked model keeps the identity of its origin, so either of them resumes the watch.
        self._origin = stored.about.get("watch", {}).get("origin") or _digest(stored.model)
        if not (folder / "state.json").exists() and (folder / "model.tqf").exists():
            raise InputError(
                f"{folder}: holds a model.tqf that watch would replace. Choose another --out."
            )
        self.history = BatchHistory(folder, _digest([self._origin, *self._names]))
        state = self.history.state
        self._first = np.array(state.get("first", tracker.friction(self._speed)))
        self._last: dict[str, Any] = {}
        self._drawn = -np.inf
        if state["batches"]:
            tracker.values = tracker.values.copy()
            tracker.values[tracker.free] = state["values"]
            tracker.level = np.array(state["level"], float)
            notice(f"{folder}: resuming after batch {state['batches']}.")

    def record(self, recording: Recording, verdict: BatchUpdate, cursor: Any) -> None:
        """Commit a batch; replace the model if it changed."""
        tracker, state = self._tracker, self.history.state
        end = float((recording.time if recording.stamps is None else recording.stamps)[-1])
        length = float(np.ptp(recording.time))
        elapsed = state.get("elapsed", 0.0) + np.fmax(length, end - (state.get("time") or end))
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        row = {"batch": state["batches"] + 1, "clock": now, "time": end, "elapsed": elapsed}
        by_joint = {"friction": tracker.friction(self._speed), **vars(verdict)}
        for name, values in by_joint.items():
            row |= {
                f"{name}_{joint}": value for joint, value in zip(self._joints, values, strict=True)
            }
        entries, values = (
            compress(tracker.parameters.entries, tracker.free),
            tracker.values[tracker.free],
        )
        row |= {f"{e.key}_{e.owner}": value for e, value in zip(entries, values, strict=True)}
        kept = {"values": values, "level": tracker.level, "first": self._first, "cursor": cursor}
        self.history.append(row, {**kept, "time": end, "elapsed": elapsed})
        self._last = row
        if UPDATED in verdict.status:
            self.save_model()
        if time.monotonic() - self._drawn > _PAGE_SECONDS:
            self.draw()

    def save_model(self) -> None:
        """Replace `model.tqf` atomically."""
        save(self.result().model, self._folder / "model.tqf")

    def draw(self) -> None:
        """Replace `report.html`, once there is a batch."""
        if rows := self.history.rows(_PAGE_ROWS):
            write_drift_page(
                self._folder / "report.html", self._joints, rows, *self.result().tables
            )
        self._drawn = time.monotonic()

    def result(self) -> WatchResult:
        """The present state."""
        about = self._stored.about.copy()
        about["watch"] = {"origin": self._origin, "tracked": self._names}
        model = replace(self._stored, model=self._tracker.model, about=about)
        now = self._tracker.friction(self._speed)
        change = 100 * (now / np.where(self._first, self._first, np.nan) - 1)
        rows = list(zip(self._joints, self._speed, self._first, now, change, strict=True))
        note = "Unloaded friction on the link side, in Nm or N, at the speed in rad/s or m/s."
        table = Table("Friction", ("joint", "speed", "at the start", "now", "change %"), rows, note)
        return WatchResult(model, self.history.state["batches"], self._last, (table,))


def _digest(tree: Any) -> str:
    leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))
    return hashlib.sha256(b"".join(leaves)).hexdigest()
