"""The observer's thresholds, from what a model leaves unexplained in rows that it did not see."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from torquefit.codegen import native
from torquefit.estimation.runs import Run
from torquefit.logs.recording import Recording
from torquefit.mechanics.friction import Friction
from torquefit.models.base import Predictor, TorqueModel
from torquefit.models.facts import Facts
from torquefit.monitoring import observer
from torquefit.monitoring.observer import CAUSES, Evidence, Thresholds
from torquefit.monitoring.samples import Samples, has_speeds, samples
from torquefit.numerics.arrays import Array

_QUANTILE = 0.999
"""Of the residuals, not their largest: one glitch in a log must not deafen the detector."""
_SUDDEN_MARGIN, _STEADY_MARGIN = 2.0, 4.0
"""Over that quantile. Twice is 6.6 σ of Gaussian noise. The slow part of a model's error grows
most on a motion unlike the training logs', and gets twice that again."""
_NEAREST, _MOST_RAISED = 0.75, 2.0
"""No training row may pass this share of its threshold, unless that takes a larger factor."""
_LEAST_SUDDEN, _LEAST_STEADY = 0.02, 0.25
"""Shares of a joint's torque spread, which hold however clean the training logs were."""
_ERRORS, _MOST_FLOOR = 3.0, 0.15
"""Nor is a threshold below so many times the joint's RMS error, up to this share of the spread: a
repeat of a motion on another day differs by more than the parts of one log do."""
CREEP = 0.05
"""A joint is still below this share of its root-mean-square speed."""
_SLOWEST = 1e-3
"""In rad/s or m/s: the creep speed of a joint that never moved."""
_MOST_ROWS, _WINDOWS = 30_000, 6
"""Longer logs are sampled in so many windows, as more rows would only cost time."""
_REWEIGHTINGS = 3
_SMOOTHINGS = {0.0025: 0.97, 0.005: 0.92, 0.01: 0.76, 0.02: 0.39}
"""Each time in s with the share of a step that has reached r after 40 ms."""
_TRIAL_ROWS = 3000
_TINY = 1e-9
"""In Nm. A joint whose torque is constant still has a threshold above zero."""
_PER_ERROR = 2.0
"""Times a joint's NRMSE: the least share of a swing, and of the dry friction at a reversal, that
may be left unexplained. A log holds few of either, and the next ones will differ."""

_RMSE_MULTIPLE, _EFFORT_SHARE = 6.0, 0.1
"""For a model without thresholds: so many times its RMSE, or this share of the torque limit."""


class _Piece(NamedTuple):
    """A stretch of a training log, with the fold's prediction less the final fit's at `time`.

    That difference jumps at the `seams`, the times at which one fold ends and another begins.
    """

    recording: Recording
    seams: np.ndarray
    time: np.ndarray
    shift: np.ndarray


def measure(
    model: TorqueModel,
    recordings: Sequence[Recording],
    runs: Sequence[Run],
    out_of_fold: Sequence[np.ndarray],
) -> dict[str, Any]:
    """What a model file keeps under "contact": thresholds for each source of the speed.

    The observer runs over the training logs. Where a fit without a row's fold predicted that row,
    the difference between the two fits is added, so the residual is that of an unseen row.
    """
    predictor = Predictor(model, details=True)  # As for the score, so that it is compiled once.
    speeds = np.concatenate([run.motion.qd[run.use] for run in runs])
    spread = np.concatenate([run.tau[run.use] for run in runs]).std(axis=0)
    creep = np.maximum(CREEP * np.sqrt(np.square(speeds).mean(axis=0)), _SLOWEST)
    dry = _dry_friction(model, creep)
    load = np.abs(np.concatenate([run.tau[run.use] for run in runs]).mean(axis=0))
    share = min(1.0, _MOST_ROWS / sum(recording.usable.sum() for recording in recordings))
    pieces = [
        _Piece(
            window, run.time[1:][np.diff(run.fold) != 0], *_shift(predictor, window, run, predicted)
        )
        for recording, run, predicted in zip_longest(recordings, runs, out_of_fold)
        for window in _windows(recording, share, len(runs))
    ]
    if not (pieces := [piece for piece in pieces if piece.recording.usable.any()]):
        return {}
    longest = max(pieces, key=lambda piece: piece.recording.usable.sum())
    first = max(int(np.median(np.flatnonzero(longest.recording.usable))) - _TRIAL_ROWS // 2, 0)
    trial = longest._replace(recording=longest.recording.rows(slice(first, first + _TRIAL_ROWS)))

    def observed(pieces: list[_Piece], logged: bool, smoothing: float) -> Evidence | None:
        parts = [
            _evidence(predictor, model, smoothing, creep, piece, each)
            for piece in pieces
            for each in samples(piece.recording, logged, observer.extras(model))
        ]
        if sum(len(part.armed) for part in parts) <= 2 * len(CAUSES):
            return None
        return Evidence(*map(np.concatenate, zip(*parts, strict=True)))

    def least_push(logged: bool, smoothing: float) -> float:
        """The logarithm of a number in proportion to the least step that is raised in 40 ms."""
        seen = observed([trial], logged, smoothing)
        noise = (seen.sudden + seen.jolt / 2).mean(axis=0) if seen else 0 * spread
        return np.log(noise + _LEAST_SUDDEN / 8 * spread + _TINY).mean() - np.log(
            _SMOOTHINGS[smoothing]
        )

    found: dict[str, Any] = {}
    for logged in {False, all(map(has_speeds, recordings))}:
        smoothing = min(_SMOOTHINGS, key=partial(least_push, logged))
        if evidence := observed(pieces, logged, smoothing):
            briskest = np.maximum(np.quantile(evidence.pace, _QUANTILE, axis=0), creep)
            sudden, steady = _weights(evidence, spread, *dry)
            thresholds = Thresholds(sudden, steady, smoothing, creep, briskest, *dry)
            thresholds = _covering(thresholds, evidence)
            typical = np.median(observer.limits(thresholds, evidence)[0], axis=0)
            facts = {"typical": typical, "load": load, "rate": recordings[0].rate}
            found["speeds" if logged else "positions"] = thresholds._asdict() | facts
    return found


class Chosen(NamedTuple):
    """Thresholds, whether they are for logged speeds, words for them, and their logs' rate."""

    values: Thresholds
    speeds: bool
    origin: str
    rate: float | None = None


def thresholds_of(model: TorqueModel, about: Facts, effort: Array, speeds: bool) -> Chosen | None:
    """The lowest that a model file's facts hold for a log with or without `speeds`.

    A file without any gets constant ones, from its RMSE or else from the torque limits `effort`.
    """
    usable = {k: v for k, v in about.get("contact", {}).items() if speeds or k == "positions"}
    if usable:
        source, kept = min(usable.items(), key=lambda item: np.log(item[1]["typical"]).sum())
        values = Thresholds(*(np.array(kept[key], float) for key in Thresholds._fields))
        return Chosen(values, source == "speeds", "from the fit's held-out residuals", kept["rate"])
    errors = np.array([about.get("rmse", {}).get(joint) for joint in model.joints], float)
    if (errors > 0).all():
        level, words = _RMSE_MULTIPLE * errors, f"{_RMSE_MULTIPLE:g} times the model's RMSE"
    else:
        level, words = _EFFORT_SHARE * effort, f"{_EFFORT_SHARE:.0%} of each joint's torque limit"
    if not np.all(np.isfinite(level) & (level > 0)):
        return None
    weights, creep = np.eye(len(CAUSES))[:, :1] * level, np.full(len(level), 10 * _SLOWEST)
    any_pace = np.full((2, len(level)), np.inf)
    values = Thresholds(weights, weights, 0.005, creep, any_pace, *_dry_friction(model, creep))
    return Chosen(values, speeds, f"fixed at {words}, as the model file holds none")


def typical_motion(about: Facts, top_speed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each joint's RMS speed and mean load in training; else a quarter of its limit, unloaded."""
    for kept in about.get("contact", {}).values():
        return np.array(kept["creep"]) / CREEP, np.array(kept["load"])
    return np.where(np.isfinite(top_speed), top_speed, 1.0) / 4, np.zeros(len(top_speed))


def _windows(recording: Recording, share: float, logs: int) -> list[Recording]:
    """Evenly spread stretches with `share` of the usable rows, the first from their start."""
    usable = np.flatnonzero(recording.usable)
    if share == 1 or not len(usable):
        return [recording]
    count = -(-_WINDOWS // logs)
    length = max(int(share * len(usable) / count), 1)
    starts = usable[np.arange(count) * len(usable) // count]
    return [recording.rows(slice(start, start + length)) for start in starts]


def _shift(
    predictor: Predictor, window: Recording, run: Run, out_of_fold: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Times, and what the fit without a row's fold predicts beyond the final one there."""
    rows = slice(*run.time.searchsorted(window.time[[0, -1]]))
    if out_of_fold is None or not np.isfinite(out_of_fold[rows]).any():
        return run.time[:1], 0 * run.tau[:1]
    shift = out_of_fold[rows] - predictor(run.motion.rows(rows), run.dt[rows])
    known = np.isfinite(shift).all(axis=1)
    return (run.time[rows][known], shift[known]) if known.any() else (run.time[:1], 0 * run.tau[:1])


_midpoints = native.scan_rows(lambda time, state, row: observer.midpoint(state, time, *row))
_followed = native.scan_rows(lambda creep, state, row: observer.follow(state, creep, *row))


def _evidence(
    predictor: Predictor,
    model: TorqueModel,
    smoothing: float,
    creep: np.ndarray,
    piece: _Piece,
    given: Samples,
) -> Evidence:
    """The observer's stages one after the other, for the rows that count."""
    start = observer.start_smoothing(len(creep), "qddd" in model.inputs)
    motion, tau, dt = _midpoints(smoothing, start, given[1:5])[1]
    time = piece.recording.time[given.rows]
    shift = np.transpose([np.interp(time, piece.time, column) for column in piece.shift.T])
    rows = (motion.qd, tau, predictor(motion._replace(**given.extras), dt) + shift, dt)
    evidence = _followed(creep, observer.start_residual(len(creep)), rows)[1]
    counts = evidence.armed & piece.recording.usable[given.rows]
    last_seam = np.append(-np.inf, piece.seams)[piece.seams.searchsorted(time + 2 * dt)]
    counts &= time - last_seam > 2 * observer.BASELINE
    counts &= np.isfinite(evidence.sudden).all(axis=1)
    return Evidence(*(field[counts] for field in evidence))


def _weights(
    evidence: Evidence, spread: np.ndarray, dry: np.ndarray, share: np.ndarray
) -> list[np.ndarray]:
    """Of the sudden and of the steady test, each (causes, n)."""
    error = np.sqrt(np.square(evidence.steady).mean(axis=0)) / (spread + _TINY)
    unexplained, found = np.minimum(_PER_ERROR * error, 1), []
    held = observer.held_friction(dry, share, evidence)
    for tested, allowed, margin, least in (
        (evidence.sudden, held + evidence.jolt, _SUDDEN_MARGIN, _LEAST_SUDDEN),
        (evidence.steady, 2 * held, _STEADY_MARGIN, _LEAST_STEADY),
    ):
        sizes = np.maximum(tested - allowed / margin, 0)  # What `limits` does not add by itself.
        weights = [_envelope(evidence.causes[..., j], size) for j, size in enumerate(sizes.T)]
        floors = {
            "constant": np.maximum(least, np.minimum(_ERRORS * error, _MOST_FLOOR)) * spread
            + _TINY,
            "swing": unexplained,
            "reversal": unexplained * dry,
        }
        lowest = [floors.get(cause, 0 * dry) for cause in CAUSES]
        found.append(np.maximum(margin * np.transpose(weights), lowest))
    return found


def _covering(thresholds: Thresholds, evidence: Evidence) -> Thresholds:
    """Raised, within a bound, where the training logs themselves would come near an alarm."""
    tests = zip(thresholds, evidence, observer.limits(thresholds, evidence), strict=False)
    sudden, steady = (
        weights * np.clip((size / limit).max(axis=0) / _NEAREST, 1, _MOST_RAISED)
        for weights, size, limit in tests
    )
    return thresholds._replace(sudden=sudden, steady=steady)


def _envelope(causes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Weights w ≥ 0 with sizes ≤ causes · w in all but the largest few rows.

    The mean size is fitted by least squares, each row weighted by the inverse of its own mean, as
    a size scatters in proportion to that. The constant keeps a quarter of the overall mean.
    """
    floor = np.eye(len(CAUSES))[0] * (sizes.mean() / 4 + _TINY)
    mean = np.ones(len(sizes))
    for _ in range(_REWEIGHTINGS):
        weights = floor + nnls(causes / mean[:, None], (sizes - floor[0]) / mean, maxiter=1000)[0]
        mean = causes @ weights
    return weights * np.quantile(sizes / mean, _QUANTILE)


def _dry_friction(model: TorqueModel, creep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest friction at the joints in sliding below `creep`, and its share of a load."""
    if model.physical is None:
        return 0 * creep, 0 * creep
    speeds = np.geomspace(creep / 100, creep, 5)
    ahead, back = (_sliding(model.physical.friction, sign * speeds) for sign in (1, -1))
    unloaded, loaded = np.abs(np.subtract(ahead, back)).max(axis=1) / 2
    return unloaded @ np.abs(model.physical.coupling), np.abs(loaded - unloaded)


@partial(native.map_rows, lanes=False)
def _sliding(friction: Friction, speeds: Array) -> list[Array]:
    """The friction without load and under a load of 1 Nm."""
    return [friction.torque(speeds, load, friction.steady_state(speeds)) for load in (0.0, 1.0)]
