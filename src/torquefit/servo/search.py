"""From no starting values to the best servos with given terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.signal import lfilter
from scipy.stats import qmc

from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.tuning import LinearisedArm
from torquefit.estimation.folds import evenly
from torquefit.estimation.misfit import Misfit, misfit_of
from torquefit.estimation.space import Space
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.models.servo import KEYS, UNLIMITED, ServoModel, Servos
from torquefit.numerics.arrays import Array, Bool, Float, JointRows, JointVector
from torquefit.servo.objective import Data, Errors, FreeRun, compressed, shared_values
from torquefit.servo.replay import Replay
from torquefit.servo.space import centred
from torquefit.servo.steps import Steps, held, mean_lag, moves, poses, with_past
from torquefit.servo.terms import CORE, TERMS

_PIECE, _SETTLING = 6.0, 0.5
"""In s: long logs are sampled in pieces, whose unknown first state has died away after a while."""
_STARTS, _POSES, _NEAR = 48, 60, 20.0
_USUAL_BANDWIDTH = 15.0
"""In rad/s, of hobby servos and of legs alike. Starts are drawn widely around it."""
_RESOLVED = 0.3
"""The angle, in rad, that a servo's own oscillation may turn through in one step."""
_POPULATION, _GENERATIONS, _FIRST_SPREAD = 64, 60, 0.3
_SHOWS = 0.15
"""The share of a fit's errors from which on those of its step matter."""
STEP_RANGE = (0.001, 0.005)


@dataclass(frozen=True)
class ServoSolution:
    """A minimum and its errors. `stated` is the space of all that may be fitted, as it began."""

    problem: FreeRun
    error: Errors
    stated: Space

    @property
    def data(self) -> Data:
        """What is fitted to."""
        return self.problem.data

    @property
    def values(self) -> Float[Array, " p"]:
        """Of every parameter of the space."""
        return self.problem.space.values

    @property
    def free(self) -> Bool[Array, " p"]:
        """Those that are fitted."""
        return self.problem.space.free

    @property
    def servos(self) -> Servos:
        """As they are in most logs."""
        return Servos(*self.data.parts(self.values).model)

    @property
    def terms(self) -> tuple[str, ...]:
        """The optional terms that some joint or log has."""
        return tuple(term for term in TERMS if (self.fittable(term) & self.free).any())

    @cached_property
    def motion(self) -> tuple[JointRows, JointRows, JointRows]:
        """The simulated position, speed and torque at the picked rows."""
        q, torque = map(np.nan_to_num, next(self.data.signals(self.values[None])))
        rows, index = self.data.steps.rows, self.data.steps.index
        speed = np.diff(q, axis=0, append=q[-1:]) / rows.dt[:, None]
        speed[np.roll(rows.fresh, -1)] = 0.0
        return q[index], speed[index], torque[index]

    @cached_property
    def residual(self) -> Errors:
        """The `compressed` errors."""
        return compressed(self.error, self.data.level(self.error))

    @cached_property
    def misfit(self) -> Misfit:
        """The test against the simulated signals, which share no noise with the residual."""
        residual = np.where(self.data.scored, self.residual, np.nan)
        data, (q, speed, torque) = self.data, self.motion
        command = np.concatenate([held(run.channels["ref"]) for run in data.steps.runs])
        command, joints = command[data.steps.picked], data.replay.model.joints
        period = float(np.median(np.diff(data.time)))
        memory = np.exp(-period)  # Of one second.
        signals = {
            "its speed": speed,
            "its position": q,
            "its torque": torque,
            "its acceleration": np.gradient(speed, data.time, axis=0),
            "its lag behind the command": command - q,
            "its past lag": lfilter([1], [1, -memory], command - q, axis=0),
            "its command's speed": np.gradient(command, data.time, axis=0),
            "the previous joint's torque": np.roll(torque, 1, axis=1),
            "the next joint's torque": np.roll(torque, -1, axis=1),
            "whether the torque is on": data.steps.rows.conditions.enabled[data.steps.index],
            "the time": data.time,
        }
        explained = data.measured - np.pad(command, ((0, 0), (0, residual.shape[1] - len(joints))))
        scale = np.sqrt(data.variance(np.nan_to_num(explained)))
        # A joint that rests has nothing to explain, and is judged beside the others.
        scale[: data.joints] = scale[: data.joints].clip(
            np.median(scale[: data.joints][data.excited])
        )
        return misfit_of(
            [*joints, *(f"the torque of {joint}" for joint in joints)][: residual.shape[1]],
            residual,
            signals,
            scale,
            direction=np.sign(speed)[:, data.joint_of],
            step=period,
        )

    @property
    def independent(self) -> Float[Array, " k"]:
        """How many measurements each output is worth, given its misfit.

        Every error of a free run is slow, so its redundancy already counts what drifts.
        """
        count = self.misfit.rows / replace(self.misfit, drift=0 * self.misfit.drift).inflation
        return np.minimum(count, count[self.data.joint_of])

    def fittable(self, *names: str) -> Bool[Array, " p"]:
        """The parameters of these keys or terms that may be fitted."""
        return self.stated.parameters.having(*names) & self.stated.free

    def refitted(
        self, iterations: int, values: np.ndarray | None = None, free: np.ndarray | None = None
    ) -> "ServoSolution":
        """The minimum near `values`, over the `free` parameters; by default as they are."""
        values, free = (
            self.values if values is None else values,
            self.free if free is None else free,
        )
        space = centred(replace(self.stated.at(values), free=free & (values < UNLIMITED)))
        problem = replace(self.problem, space=space)
        if not (space.free.any() and iterations):
            return ServoSolution(
                problem, (problem.simulator or self.data.error)(values), self.stated
            )
        return ServoSolution(*problem.solved(iterations), self.stated)

    def without(self, chosen: Bool[Array, " p"], iterations: int) -> "ServoSolution":
        """With the `chosen` parameters as stated, and the others fitted again."""
        values = np.asarray(np.where(chosen, self.stated.values, self.values))
        return self.refitted(iterations, values, self.free & ~chosen)

    def on(self, data: Data, exact: bool = False) -> "ServoSolution":
        """The same values on other data; with `exact`, joints that are linked count as coupled."""
        coupled = self.problem.linked if exact else np.eye(data.joints, dtype=bool)
        problem = replace(self.problem, data=data, coupled=coupled)
        return ServoSolution(problem, data.error(self.values), self.stated)

    def corrected(self) -> "ServoSolution":
        """On data from which the error of the simulation's step is taken out, if that shows.

        Otherwise some term would make up for it. The error changes little with the values.
        """
        data, steps = self.data, self.data.steps
        if data.is_corrected or steps.step < 2 * STEP_RANGE[0]:
            return self
        fine = Steps.of(steps.runs, data.replay.model, steps.step / 4, steps.moving)
        q = next(replace(data, steps=fine).signals(self.values[None]))[0]
        defect = np.concatenate(fine.at_rows(q))[steps.picked] - self.motion[0]
        level = data.level(self.error)[: data.joints]
        if not np.median(np.median(np.abs(defect), axis=0) / level) > _SHOWS:
            return self
        measured = data.measured.copy()
        measured[:, : data.joints] -= defect.clip(-5 * level, 5 * level)
        data = replace(data, measured=measured, is_corrected=True)
        return ServoSolution(replace(self.problem, data=data), self.error, self.stated).refitted(4)

    def gain(self, error: Errors) -> Float[Array, " k"]:
        """The logarithm of the factor by which `error` is smaller than this solution's."""
        level = self.data.level(self.error)
        old, new = (self.data.variance(compressed(each, level)) for each in (self.error, error))
        return np.log(old / new) / 2

    def mean_gain(self, error: Errors) -> float:
        """The mean of `gain` over the joints that are commanded to move."""
        return float(self.gain(error)[self.data.excited[self.data.joint_of]].mean())

    def mixed(self, candidates: np.ndarray, choice: np.ndarray) -> np.ndarray:
        """Each joint's values from the row of its `choice`, and shared ones from the first."""
        space = self.stated
        own = ~shared_values(space)
        chosen = np.where(own, choice[space.parameters.index[space.tie] * own], 0)
        return np.take_along_axis(candidates, chosen[None], axis=0)[0]


def evolved(solution: ServoSolution, seed: int) -> ServoSolution:
    """The best that an evolution strategy finds about `solution`, with a rank-μ covariance update.

    A joint that sticks for long makes the errors so rough that derivatives lead nowhere.
    """
    space, data, rng = solution.problem.space, solution.data, np.random.default_rng(seed)
    mean, precision, count = (
        space.encode(solution.values),
        space.precision(solution.values),
        solution.independent,
    )
    covariance, best = _FIRST_SPREAD**2 * np.eye(len(mean)), (np.inf, solution.values)
    weights = np.log(_POPULATION / 4 + 0.5) - np.log(np.arange(1, _POPULATION // 4 + 1))
    weights /= weights.sum()
    for _ in range(_GENERATIONS):
        points = rng.multivariate_normal(mean, covariance, _POPULATION).clip(*space.box)
        candidates, apart = np.array([space.decode(x) for x in points]), points - space.mean
        costs = np.array([count @ np.log(data.level(e)) for e in data.errors(candidates)])
        costs += np.sum(apart @ precision * apart, axis=1) / 2
        order = np.argsort(costs)[: len(weights)]
        best = min(best, (costs[order[0]], candidates[order[0]]), key=lambda each: each[0])
        steps = points[order] - mean
        mean, covariance = (
            mean + weights @ steps,
            0.8 * covariance + 0.2 * weights * steps.T @ steps,
        )
    return solution.refitted(5, best[1])


def sampled(
    replay: Replay, runs: Sequence[Recording], logs: Sequence[str], step: float, budget: int
) -> Data:
    """The runs whole if they take no more than `budget` steps, or else even samples of them."""
    if sum(np.ptp(run.time) for run in runs) <= budget * step:
        steps = Steps.of(runs, replay.model, step)
        return Data(replay, steps, steps.measured(), logs)
    pools = [_pieces(with_past(run)) for run in runs]
    # Logs differ more than the parts of one do, so each gives equally many pieces while it can.
    turns = sorted((turn, log) for log, pool in enumerate(pools) for turn in range(len(pool)))
    count = budget * step / np.mean([np.ptp(piece.time) for pool in pools for piece in pool])
    if len(pools) > count:
        turns = [
            turns[index]
            for index in evenly(np.flatnonzero([t == 0 for t, _ in turns]), int(count) + 1)
        ]
    shares = np.bincount([log for _, log in turns[: int(count) + 1]], minlength=len(pools))
    pieces = [
        pool[int((turn + 0.5) * len(pool) / share)]
        for pool, share in zip(pools, shares, strict=True)
        for turn in range(share)
    ]
    steps = Steps.of(pieces, replay.model, step, moving=True)
    settled = np.concatenate([p.time > p.time[0] + _SETTLING for p in pieces])[steps.picked]
    return Data(replay, steps, np.where(settled[:, None], steps.measured(), np.nan), logs)


def _pieces(run: Recording) -> list[Recording]:
    """Those that can be scored, and of these the ones whose commands move, if any do."""
    edges = np.linspace(0, len(run), max(1, round(np.ptp(run.time) / _PIECE)) + 1).astype(int)
    pieces = [run.rows(part) for part in map(slice, edges[:-1], edges[1:])]
    pieces = [
        p for p in pieces if len(p) > 2 and p.usable.any() and np.isfinite(p.q).any(axis=0).all()
    ]
    return [piece for piece in pieces if moves([piece]).any()] or pieces


def linearised(model: ServoModel, runs: Sequence[Recording]) -> LinearisedArm:
    """The links' inertia and weight at poses of the runs."""
    q = poses(runs)
    q = q[evenly(np.flatnonzero(np.isfinite(q).all(axis=1)), _POSES)]
    links = replace(model.mechanics(), rotor=np.full(q.shape[1], 1e-6))  # No joint is massless.
    return LinearisedArm.of(FlexibleJointModel(links), Motion(q, 0 * q, 0 * q))


def usual_gain(stated: Servos, links: LinearisedArm, runs: Sequence[Recording]) -> JointVector:
    """A kp that carries the links' weight at the logs' lag, and moves them as servos usually do.

    The description's own is taken if it is anywhere near that.
    """
    carrying = np.abs(links.torque).mean(axis=0) / (mean_lag(runs) + 1e-6)
    usual = carrying + (links.inertia + stated.armature) * _USUAL_BANDWIDTH**2
    return np.where((usual < _NEAR * stated.kp) & (stated.kp < _NEAR * usual), stated.kp, usual)


def step_for(servos: Servos, links: LinearisedArm, coarse: float = 1.0) -> float:
    """A step that resolves the fastest servo. A `coarse` one may be so many times the usual."""
    inertia, damping = links.least_inertia + servos.armature, servos.damping + servos.kd
    fastest = np.minimum(np.sqrt(servos.kp / inertia), 2 * servos.kp / (damping + 1e-12)).max()
    return float(np.clip(_RESOLVED / fastest, STEP_RANGE[0], coarse * STEP_RANGE[1]))


def first_fit(
    data: Data, space: Space, required: Bool[Array, " p"], links: LinearisedArm, seed: int
) -> ServoSolution:
    """The plain servo with the `required` terms: the best of many starts for each joint, refined.

    Geared joints hardly affect each other, so one simulation tries a start for every joint.
    """
    free = space.free & (space.parameters.having(*CORE) | required)
    stated, centre, fitted = (data.parts(each).model for each in (space.values, space.centre, free))
    draws, row = qmc.LatinHypercube(4, seed=seed).random(_STARTS).T[..., None], KEYS.index("kp")
    kp = np.where(fitted[row], centre[row] * 20 ** (draws[0] - 0.6), stated[row])
    damping = kp / _USUAL_BANDWIDTH * 100 ** (draws[2] - 0.7)
    drawn = {
        "kp": kp,
        "armature": kp / (_USUAL_BANDWIDTH * 30 ** (draws[1] - 0.3)) ** 2,
        "damping": damping
        / (1 + 2 * fitted[[KEYS.index("kd"), KEYS.index("back_emf")]].any(axis=0)),
        "kd": damping / 2,
        "back_emf": damping / 2,
        "friction": kp * mean_lag(data.steps.runs) * 30 ** (draws[3] - 1),
        "delay": np.full_like(kp, data.steps.step),
    }
    starts = np.tile(space.values, (_STARTS, 1))
    for key, values in drawn.items():
        starts[:, space.parameters.having(key)] = values
    starts = np.where(free, starts.clip(space.lower, space.upper), space.values)
    linked = np.abs(links.mass).max(axis=0) > 0
    problem = FreeRun(data, replace(space, free=free), np.eye(data.joints, dtype=bool), linked)
    start = ServoSolution(problem, np.zeros_like(data.measured), space)
    levels = np.array([data.level(error)[: data.joints] for error in data.errors(starts)])
    return start.refitted(25, start.mixed(starts, levels.argmin(axis=0)))
