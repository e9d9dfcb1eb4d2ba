"""Deciding, from held-out folds alone, how much of a network's torque to let through."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.codegen import native
from torquefit.identify.hybrid.region import fit_region
from torquefit.identify.problem import Fitted
from torquefit.identify.rows import Rows
from torquefit.models.hybrid.guarded import Guard, HybridModel, settle
from torquefit.models.hybrid.history import History
from torquefit.models.hybrid.interval import Interval
from torquefit.models.hybrid.region import operating_point
from torquefit.models.hybrid.structures import NetworkCorrection, SurrogateCorrection
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.arrays import JointRows, JointVector, RowMask, RowValues, Scalar
from torquefit.tables import Table

LEAST_JOINT_GAIN = 0.02
LEAST_GAIN = 0.01
"""The shares of the physical model's error that a joint's network, and the whole, must remove."""
FOLDS_WON = 0.75
"""A gain on fewer of the folds may come from one lucky stretch."""
BOUND_QUANTILE = 0.999


@dataclass(frozen=True)
class TrainedCorrection:
    """A trained correction. The arrays are from fits without each row's fold.

    Attributes:
        proposal: The torque that it would add; NaN in folds without such a fit.
        shift: What joint training changed in the physical torque.
        load: The physical model's link torque.
    """

    physical: PhysicalModel
    correction: NetworkCorrection | SurrogateCorrection
    proposal: JointRows
    shift: JointRows
    load: JointRows


@dataclass(frozen=True)
class GuardSettings:
    """What the user has fixed of a `Guard`, and whether a poor network may be dropped."""

    gain: JointVector | None
    bound: JointVector | None
    rate: JointVector | None
    fallback: bool


def settled_share(rows: Rows) -> JointRows:
    """(rows, n) from 0 at the start of a log to 1 once the joint has moved."""
    start = np.zeros(rows.tau.shape[1])
    return rows.scan(lambda settled, motion, dt: (settle(settled, motion.qd, dt),) * 2, start)


def guarded(rows: Rows, candidate: TrainedCorrection, limits: GuardSettings) -> Fitted:
    """The hybrid model, or its physical part if the folds do not show it to be better."""
    problem, (physical, reference) = rows.problem, rows.physical()
    checked = np.isfinite(candidate.proposal).all(axis=1)
    proposal = np.where(checked[:, None], candidate.proposal, 0.0)
    region, fade = fit_region(np.asarray(operating_point(rows.motion, candidate.load)), rows)
    fade = fade[:, None] * settled_share(rows)
    missing = rows.tau - reference - candidate.shift

    gain = limits.gain
    if gain is None:
        faded = fade * proposal
        gain = _gain(missing[checked], faded[checked], rows.fold[checked], limits.fallback)
    guard = _guard(gain, proposal, rows.dt, checked, limits)
    learned = _follow(guard, np.zeros(len(gain)), (proposal, fade, rows.dt))[1]
    errors = (rows.tau - reference)[checked], (missing - learned)[checked]
    before, tried = (_rms(error) / problem.scale for error in errors)
    kept = not limits.fallback or bool(tried.mean() < (1 - LEAST_GAIN) * before.mean())
    if not kept:
        guard = Guard(*np.zeros((3, len(gain))))

    qd = rows.motion.qd[checked]
    typical = History.of(qd, rows.motion.qdd[checked]).speed
    outside, inside = (Interval.calibrated(error, qd, typical) for error in errors)
    model = HybridModel(
        base=candidate.physical if kept else physical,
        correction=candidate.correction if kept else None,
        guard=guard,
        region=region,
        interval=inside if kept else outside,
        physical_interval=outside,
    )
    predicted = reference
    if kept:
        predicted = np.where(checked[:, None], reference + candidate.shift + learned, np.nan)
    share = kept * _rms(learned[checked]) / problem.scale
    evidence = FoldScores(before, tried, share, float(fade[checked].mean()))
    return Fitted(model, rows.by_run(predicted), *describe(model, evidence))


def _rms(values: JointRows) -> JointVector:
    return np.sqrt(np.mean(values**2, axis=0))


def _gain(missing: JointRows, offered: JointRows, fold: np.ndarray, strict: bool) -> JointVector:
    """(n,) the least-squares share of `offered`; if `strict`, 0 unless it helps reliably."""
    energy = np.maximum(np.sum(offered**2, axis=0), 1e-300)
    gain = np.clip(np.sum(missing * offered, axis=0) / energy, 0, 1)
    left = missing - gain * offered
    won = [_rms(left[fold == each]) < _rms(missing[fold == each]) for each in np.unique(fold)]
    helps = _rms(left) < (1 - LEAST_JOINT_GAIN) * _rms(missing)
    return gain * (helps & (np.mean(won, axis=0) >= FOLDS_WON)) if strict else gain


def _guard(
    gain: JointVector, proposal: JointRows, dt: RowValues, checked: RowMask, limits: GuardSettings
) -> Guard:
    """Unless given, the bounds are what all but a thousandth of the held-out rows needed."""
    bound, rate, wanted = limits.bound, limits.rate, gain * proposal
    if bound is None:
        bound = np.quantile(np.abs(wanted[checked]), BOUND_QUANTILE, axis=0)
    if rate is None:
        pairs = np.flatnonzero(checked & np.roll(checked, 1) & (dt > 0))
        slopes = np.abs(wanted[pairs] - wanted[pairs - 1]) / dt[pairs, None]
        rate = np.quantile(slopes, BOUND_QUANTILE, axis=0) if len(pairs) else np.zeros(len(gain))
    return Guard(gain, bound * (gain > 0), rate * (gain > 0))


@native.scan_rows
def _follow(
    guard: Guard, learned: JointVector, row: tuple[JointVector, JointVector, Scalar]
) -> tuple[JointVector, JointVector]:
    proposal, fade, dt = row
    learned = guard.follow(learned * (dt > 0), proposal, fade, dt)
    return learned, learned


@dataclass(frozen=True)
class FoldScores:
    """Results on held-out folds.

    Attributes:
        physical: (n,) the NRMSE without the network; `hybrid` with it.
        share: (n,) the learned torque's RMS over the measured torque's standard deviation.
        fade: The mean fade.
    """

    physical: np.ndarray
    hybrid: np.ndarray
    share: np.ndarray
    fade: float


def describe(
    model: HybridModel, evidence: FoldScores
) -> tuple[tuple[str, ...], tuple[Table, ...], dict[str, Any]]:
    """The notes, tables and details of a `Fitted`."""
    guard, kept = model.guard, model.correction is not None
    weight = {"gain": ("Gain", guard.gain)}
    if isinstance(model.correction, SurrogateCorrection):
        weight = {"gamma": ("γ", 1 - guard.gain)}
    columns = {
        "physical_nrmse": ("Physical NRMSE", evidence.physical),
        "hybrid_nrmse": ("With the network", evidence.hybrid),
        **weight,
        "learned_share": ("Learned share", evidence.share),
        "torque_bound": ("Bound [Nm]", guard.bound),
        "rate_bound": ("Rate bound [Nm/s]", guard.rate),
        "interval_at_rest": ("90% at rest [± Nm]", model.interval.resting),
        "interval_in_motion": ("90% in motion [± Nm]", model.interval.moving),
    }
    titles, values = zip(*columns.values(), strict=True)
    table = Table(
        "The learned part, on held-out folds of the training logs",
        ("Joint", *titles),
        list(zip(model.joints, *values, strict=True)),
        "The learned share is the RMS of the learned torque over the standard deviation of the "
        "measured one. For any motion, the model stays within the bound of its physical part.",
    )
    details: dict[str, Any] = {"fell_back": not kept, "mean_fade": evidence.fade}
    for key, (_, column) in columns.items():
        details[key] = dict(zip(model.joints, np.asarray(column).tolist(), strict=True))
    return _notes(model, evidence), (table,), details


def _notes(model: HybridModel, evidence: FoldScores) -> tuple[str, ...]:
    scores = f"NRMSE {evidence.hybrid.mean():.3g} against {evidence.physical.mean():.3g} without it"
    if model.correction is None:
        notes = [
            "Fell back to the physical model: the network did not reliably beat it on the "
            f"training folds ({scores}). Longer and more varied logs give it more to learn from."
        ]
    else:
        notes = [
            f"On the training folds the network gives {scores}. Its torque is bounded, and fades "
            "to zero away from the logged poses, speeds and loads."
        ]
        if idle := [j for j, gain in zip(model.joints, model.guard.gain, strict=True) if not gain]:
            notes.append(f"The network is switched off on {', '.join(idle)}.")
    return tuple(notes)
