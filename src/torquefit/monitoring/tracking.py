"""Friction refitted batch by batch on a running robot, thesis (4.21) and section 4.2.5."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.estimation.closed_loop import experiment as closed
from torquefit.estimation.closed_loop.drive import with_drive
from torquefit.estimation.closed_loop.objective import OutputError, Simulate
from torquefit.estimation.closed_loop.replay import LoopReplay, partly_fixed
from torquefit.estimation.closed_loop.space import friction_in_use, joints_of, loop_space
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.prior import Sizes
from torquefit.estimation.runs import usable_rows
from torquefit.estimation.space import Space
from torquefit.logs.conditioning import Conditioning, condition, steps, stretches
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.mechanics.friction import FIELDS, using
from torquefit.models.base import TorqueModel
from torquefit.motion.restrictions import Torque
from torquefit.robot.setup.root import Setup

UPDATED, STILL, NO_BETTER, WORSE = "updated", "too little motion", "no better", "worse fit"

_SETTLING = 0.5
"""Seconds at the start of a batch in which filters, friction's memory and the loop settle."""
_EACH_WAY, _FEWEST_ROWS = 0.05, 8
_HELD_OUT_EVERY, _STRIPES = 4, 24
_CUTOFF = 20.0
_STEPS, _PROBE = 6, 0.02
_SIZE_TIE = 0.0025
"""The share of λ₄ that holds the size of a friction curve."""


class RealController(NamedTuple):
    """The real controller: its parameters by name, and the torque that it adds to its feedback."""

    gains: Mapping[str, float]
    feedforward: Torque


@dataclass(frozen=True)
class BatchUpdate:
    """What one batch did to each joint. The errors are (n,) RMSE on its held-out rows."""

    status: tuple[str, ...]
    before: np.ndarray
    after: np.ndarray


@dataclass(frozen=True)
class _Batch:
    """A batch as (4.21) sees it. `measured` is (signals, rows, n); the last signal decides."""

    simulate: Simulate
    measured: np.ndarray
    weights: np.ndarray
    motion: Motion
    torque: np.ndarray


class Tracker:
    """Follows the friction of `model`, which must have a physical part.

    With `loop` each batch is simulated in closed loop from its reference. Without it the model's
    torque is computed along the measured motion. `also` names terms to track that are now zero.

    Attributes:
        free: (P,) the tracked ones among the `parameters`.
        values: (P,) the present estimate.
        level: (n,) each joint's usual error; NaN before its first good batch.
    """

    def __init__(
        self,
        model: TorqueModel,
        conditioning: Conditioning,
        setup: Setup,
        loop: RealController | None = None,
        also: Collection[str] = (),
    ) -> None:
        if model.physical is None or (loop is not None and model.physical is not model):
            kind = (
                "a physical part" if model.physical is None else "no learned part, in closed loop"
            )
            raise InputError(f"Tracking friction needs a model with {kind}. Fit --model physical.")
        self._model, self._physical, self._setup = model, model.physical, setup
        self._conditioning = replace(conditioning, cutoff=conditioning.cutoff or _CUTOFF)
        self.parameters = ParameterSet.of(self._physical)
        if loop is not None:
            still = Motion(*np.zeros((3, 1, len(model.joints))))
            self.parameters, _ = with_drive(self._physical, setup.control, still, loop.gains)
        settings = setup.fit
        fixed = self.parameters.select(filter(self._knows, settings.fixed), terms=True)
        self._bounds = {p: pair for p, pair in settings.bounds.items() if self._knows(p)}
        self.free = (friction_in_use(self.parameters) | self.parameters.select(also)) & ~fixed
        if not self.free.any():
            raise InputError("setup, at fit.fixed: holds all friction, so none can be tracked.")
        self.values, self.level = self.parameters.values, np.full(len(model.joints), np.nan)

        physical_at = partly_fixed(self._physical, self.parameters, self.free)

        def step(values: Any, state: Any, row: Any) -> Any:
            return _with_friction(model, physical_at(values).friction).step(state, *row)

        self._predict = native.scan_rows(step)
        self._loop = None
        if loop is not None:
            self._loop = LoopReplay(self._physical, self.parameters, self.free, setup.control)
            self._feedforward = loop.feedforward

    def _knows(self, pattern: str) -> bool:
        """The fit's setup may name parameters, such as the controller's, that are not here."""
        try:
            return bool(self.parameters.select([pattern]).any())
        except InputError:
            return False

    @property
    def model(self) -> TorqueModel:
        """The model with the present friction."""
        return _with_friction(
            self._model, self.parameters.apply(self._physical, self.values).friction
        )

    def friction(self, speed: np.ndarray) -> np.ndarray:
        """(n,) half the difference between the unloaded friction at `speed` and at −`speed`."""
        friction = self.parameters.apply(self._physical, self.values).friction
        ahead, back = (friction.torque(v, 0.0, friction.steady_state(v)) for v in (speed, -speed))
        return np.asarray(ahead - back) / 2

    def update(self, recording: Recording) -> BatchUpdate:
        """Refit, tied to the present values, and keep the result for the joints that earn it.

        A joint must move both ways, and a trial refit must predict the rows that it left out better
        than the old values; the refit that is kept uses all rows. If any joint's error is far above
        its usual one, something other than friction has changed, and the whole batch is refused.
        """
        joints, settings = len(self.level), self._setup.live
        unknown = np.full(joints, np.nan)
        batch = self._open(recording) if self._loop is None else self._closed(recording)
        if batch is None:
            return BatchUpdate((STILL,) * joints, unknown, unknown)
        speed = batch.motion.qd @ self._physical.coupling.T
        scored = np.isfinite(batch.measured[-1]) & (np.abs(speed) > settings.min_speed)
        fewer = np.minimum(*(np.sum(scored & way, axis=0) for way in (speed > 0, speed < 0)))
        moving = fewer >= max(_EACH_WAY * len(speed), _FEWEST_ROWS)
        free = self.free & np.isin(self.parameters.index, np.flatnonzero(moving))
        if not free.any():
            return BatchUpdate((STILL,) * joints, unknown, unknown)

        stripe = np.arange(len(speed)) * _STRIPES // len(speed)
        held = (stripe % _HELD_OUT_EVERY == 1)[:, None]
        measured = np.where(scored & moving, batch.measured, np.nan)
        size = np.ma.masked_invalid(measured).std(axis=1).filled(0.0)

        def refit(rows: np.ndarray) -> np.ndarray:
            space = self._space(batch, free, self._rescaled(batch, free, rows[-1]))
            resolution = 1e-5 * size + 1e-9
            problem = space, joints_of(self._physical, self.parameters), rows, batch.weights
            cost = OutputError(batch.simulate, *problem, resolution, settings.tie)
            return space.decode(cost.refine(cost.start, _STEPS, separately=True))

        trial = refit(np.where(held, np.nan, measured))
        old, new = (batch.simulate(v)[-1] - measured[-1] for v in (self.values, trial))
        before, after, whole = (
            _rms(np.where(m, e, np.nan)) for m, e in ((held, old), (held, new), (True, new))
        )
        # Below a twentieth of the signal's size, an error is no sign of trouble however it grew.
        disturbed = whole > np.maximum(settings.tolerance * self.level, 0.05 * size[-1])
        unexplained = moving & ~(whole < 0.7 * size[-1])
        worse = unexplained | disturbed.any() | (unexplained.sum() * 2 >= moving.sum())
        status = np.select([~moving, worse, ~(after < before)], [STILL, WORSE, NO_BETTER], UPDATED)
        taken = free & np.isin(self.parameters.index, np.flatnonzero(status == UPDATED))
        if taken.any():
            self.values = np.where(taken, refit(measured), self.values)
        usual = np.where(np.isnan(self.level), whole, 0.8 * self.level + 0.2 * whole)
        self.level = np.where(moving & ~worse, usual, self.level)
        return BatchUpdate(tuple(status.tolist()), before, after)

    def _rescaled(self, batch: _Batch, free: np.ndarray, measured: np.ndarray) -> np.ndarray:
        """The present values with each joint's friction curve scaled to fit `measured` best.

        Warming mostly changes the curve's size, which one batch fixes well, so that is tied only
        loosely. Tying the refit to this curve holds its shape against noise without a lag.
        """
        grows = self.values * (free & self.parameters.linear & ~self.parameters.having("offset"))
        now, less = (batch.simulate(self.values - share * grows)[-1] for share in (0.0, _PROBE))
        known = ~np.isnan(measured)
        slope, error = (np.where(known, x, 0.0) for x in ((now - less) / _PROBE, measured - now))
        curvature = np.sum(slope**2 + _SIZE_TIE * self._setup.live.tie * error**2, axis=0)
        change = np.nan_to_num(np.sum(slope * error, axis=0) / (curvature + 1e-300)).clip(-0.8, 4)
        return self.values + grows * change[np.where(free, self.parameters.index, 0)]

    def _space(self, batch: _Batch, free: np.ndarray, values: np.ndarray) -> Space:
        """Each coefficient is tied in units of the joint's whole friction, or of itself."""
        parameters = replace(self.parameters, values=values)
        sizes = Sizes.among(batch.torque, *batch.motion[:3])
        # A model that has next to no friction yet must be free to gain some.
        whole = np.maximum(np.abs(self.friction(sizes.speed)), 0.1 * sizes.torque)
        sizes = replace(sizes, torque=whole)
        loads = {
            key: (self.values[parameters.having(key)] + 1e-3, *(FIELDS[key].limits or ()))
            for key in using("load")
        }
        return loop_space(self._physical, parameters, free, sizes, self._bounds, loads)

    def _open(self, recording: Recording) -> _Batch | None:
        time = recording.time
        use = usable_rows(recording) if len(time) >= closed.MIN_ROWS else np.zeros(len(time), bool)
        if use.sum() < closed.MIN_ROWS:
            return None
        for part in stretches(time):
            use[part] &= (time[part] >= time[part][0] + _SETTLING) & (
                time[part] <= time[part][-1] - 0.1
            )
        motion = condition(recording, self._conditioning, {"q", "qd", "qdd", *self._model.inputs})
        for name in self._model.inputs:
            if getattr(motion, name) is None:
                raise InputError(
                    f"{recording.source}: has no {name}, which the model reads. Log it."
                )
        rows, state = (motion, steps(time)), self._model.initial_state()
        to_drives = np.linalg.inv(self._physical.coupling)
        measured = np.where(use[:, None], recording.tau, np.nan) @ to_drives

        def simulate(values: np.ndarray) -> np.ndarray:
            return (self._predict(values, state, rows)[1] @ to_drives)[None]

        return _Batch(simulate, measured[None], np.ones(1), motion, measured)

    def _closed(self, recording: Recording) -> _Batch | None:
        loop: Any = self._loop
        try:
            parts = closed.pieces([recording])
        except InputError:
            return None
        trial = closed.Experiment.of(parts, self._setup.control, self._feedforward, _SETTLING)
        weights = trial.weights((None, None, None))
        used = np.flatnonzero(weights)
        motion = Motion(*np.concatenate([closed.reference(p, p.time)[:3] for p in parts], axis=1))
        torque = trial.measured[2] if weights[2] else trial.simulate(loop, self.values)[2]
        simulate = lambda values: trial.simulate(loop, values)[used]  # noqa: E731
        return _Batch(simulate, trial.measured[used], weights[used], motion, torque)


def _with_friction(model: TorqueModel, friction: Any) -> TorqueModel:
    return eqx.tree_at(lambda whole: whole.physical.friction, model, friction)


def _rms(errors: np.ndarray) -> np.ndarray:
    """(n,) over the cells that are not NaN."""
    known = ~np.isnan(errors)
    with np.errstate(all="ignore"):
        return np.sqrt(np.where(known, errors**2, 0.0).sum(axis=0) / known.sum(axis=0))
