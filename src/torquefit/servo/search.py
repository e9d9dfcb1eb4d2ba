"""From no starting values to the servos' terms and values, on the training logs alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import qmc

from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.control.tuning import Linearisation
from torquefit.estimation.folds import evenly
from torquefit.logs.motion import Motion
from torquefit.logs.recording import Recording
from torquefit.models.servo import KEYS, UNLIMITED, ServoModel, Servos
from torquefit.numerics.arrays import Array, Float, JointRows
from torquefit.progress import Progress
from torquefit.servo.objective import Data, FreeRun
from torquefit.servo.replay import Replay
from torquefit.servo.space import DELAY, KP, Knowledge, Space
from torquefit.servo.steps import Steps, lags, mean_lag, moves, poses, speeds

CORE = ("kp", "armature", "damping", "friction", "delay")
TERMS = {
    "target_acceleration": "a target that is ramped at a limited acceleration",
    "load_friction": "friction that grows with the links' load",
    "target_speed": "a target that is ramped at a limited speed",
    "torque_limit": "a torque limit",
    "back_emf": "damping by the motor's back-EMF, which ends when the torque is switched off",
    "voltage_limit": "a voltage limit",
    "creep": "friction that gives way slowly, as a simulator's does",
    "mass": "link masses other than described",
    "command_offset": "an offset between the command and the encoder",
    "drive_friction": "friction that grows with the motor's torque",
    "stiction": "higher friction at rest",
    "dead_band": "a dead band",
    "backlash": "backlash",
    "kd": "a damping gain",
    "feedforward": "a feed-forward of the target's speed",
    "zero": "zeros other than the description's",
}
"""The optional terms, in the order in which they are tried: the commonest and largest first."""

_PRICE, _EVIDENCE = 0.01, 1.5
"""A term must lower the errors by this share, and by so many units of log-likelihood for each of
its values. Chance alone gives a half."""
_CHANGED = 0.1
"""Once other terms have lowered the errors by this share, a refused one may have become visible."""
_PIECE, _SETTLING = 6.0, 0.5
"""In s: long logs are sampled in pieces, whose unknown first state has died away after a while."""
_STARTS, _POSES = 48, 60
_USUAL_BANDWIDTH = 15.0
"""In rad/s, of hobby servos and of legs alike. Starts are drawn widely around it."""
_RESOLVED = 0.3
"""The angle, in rad, that a servo's own oscillation may turn through in one step."""
_STEP_RANGE = (0.001, 0.005)


@dataclass(frozen=True)
class Solution:
    """A minimum with its errors and its optional terms."""

    problem: FreeRun
    error: JointRows
    terms: tuple[str, ...] = ()

    @property
    def values(self) -> Float[Array, "keys n"]:
        """As in `Servos.values`."""
        return self.problem.space.values

    def refitted(
        self, iterations: int, values: np.ndarray | None = None, terms: Sequence[str] | None = None
    ) -> "Solution":
        """The minimum near `values` with `terms`; by default this solution's own."""
        space, terms = self.problem.space, self.terms if terms is None else tuple(terms)
        values = self.values if values is None else values
        free = space.known.rows(*CORE, *terms) & (values < UNLIMITED)
        problem = replace(self.problem, space=replace(space, values=values, free=free))
        if not free.any():
            return Solution(problem, problem.data.error(values), terms)
        return Solution(*problem.solved(iterations), terms)

    def on(self, data: Data, exact: bool = False) -> "Solution":
        """The same values on other data; with `exact`, joints that are linked count as coupled."""
        coupled = self.problem.linked if exact else self.problem.coupled
        problem = replace(self.problem, data=data, coupled=coupled)
        return Solution(problem, data.error(self.values), self.terms)

    def gain(self, error: JointRows) -> np.ndarray:
        """(n,) the logarithm of the factor by which `error` is smaller than this solution's."""
        data = self.problem.data
        return np.log(data.typical(self.error, self.error) / data.typical(error, self.error))

    def mean_gain(self, error: JointRows) -> float:
        """The mean of `gain` over the joints that are commanded to move."""
        return float(self.gain(error)[self.problem.data.excited].mean())


def sampled(replay: Replay, runs: Sequence[Recording], step: float, budget: int) -> Data:
    """The runs whole if they take no more than `budget` steps, or else even samples of them."""
    if sum(np.ptp(run.time) for run in runs) <= budget * step:
        steps = Steps.of(runs, replay.model, step)
        return Data(replay, steps, steps.measured())
    pools = [_pieces(run) for run in runs]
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
    return Data(replay, steps, np.where(settled[:, None], steps.measured(), np.nan))


def _pieces(run: Recording) -> list[Recording]:
    """Those that can be scored, and of these the ones whose commands move, if any do."""
    edges = np.linspace(0, len(run), max(1, round(np.ptp(run.time) / _PIECE)) + 1).astype(int)
    pieces = [run.rows(part) for part in map(slice, edges[:-1], edges[1:])]
    pieces = [
        p for p in pieces if len(p) > 2 and p.usable.any() and np.isfinite(p.q).any(axis=0).all()
    ]
    return [piece for piece in pieces if moves([piece]).any()] or pieces


def linearised(model: ServoModel, runs: Sequence[Recording]) -> Linearisation:
    """The links' inertia and weight at poses of the runs."""
    q = poses(runs)
    q = q[evenly(np.flatnonzero(np.isfinite(q).all(axis=1)), _POSES)]
    links = replace(model.mechanics(), rotor=np.full(q.shape[1], 1e-6))  # No joint is massless.
    return Linearisation.of(FlexibleJointModel(links), Motion(q, 0 * q, 0 * q))


def step_for(values: np.ndarray, links: Linearisation, coarse: float = 1.0) -> float:
    """A step that resolves the fastest servo. A `coarse` one may be so many times the usual."""
    servos = Servos(*values)
    inertia, damping = links.least_inertia + servos.armature, servos.damping + servos.kd
    fastest = np.minimum(np.sqrt(servos.kp / inertia), 2 * servos.kp / (damping + 1e-12)).max()
    return float(np.clip(_RESOLVED / fastest, _STEP_RANGE[0], coarse * _STEP_RANGE[1]))


def first_fit(data: Data, known: Knowledge, links: Linearisation, seed: int) -> Solution:
    """The plain servo: the best of many starts for each joint, refined.

    Geared joints hardly affect each other, so one simulation tries a start for every joint.
    """
    stated, lag = Servos(*known.stated), mean_lag(data.steps.runs) + 1e-6
    usual = np.abs(links.torque).mean(axis=0) / lag
    usual += (links.inertia + stated.armature) * _USUAL_BANDWIDTH**2
    usual = np.where(known.fixed[KP], stated.kp, usual)
    draws = qmc.LatinHypercube(4, seed=seed).random(_STARTS).T[..., None]
    kp = np.where(known.fixed[KP], stated.kp, usual * 20 ** (draws[0] - 0.6))
    drawn = {
        "kp": kp,
        "armature": kp / (_USUAL_BANDWIDTH * 30 ** (draws[1] - 0.3)) ** 2,
        "damping": kp / _USUAL_BANDWIDTH * 100 ** (draws[2] - 0.7),
        "friction": kp * lag * 30 ** (draws[3] - 1),
        "delay": np.full_like(kp, data.steps.step),
    }
    starts = np.tile(known.stated, (_STARTS, 1, 1))
    for key, values in drawn.items():
        starts[:, KEYS.index(key)] = values
    starts = np.where(known.fixed, known.stated, starts.clip(known.lower, known.upper))
    best = _best_by_joint(starts, np.array([data.level(e) for e in data.errors(starts)]))
    linked = np.abs(links.mass).max(axis=0) > 0
    space = Space(known, best, known.rows(*CORE), usual)
    problem = FreeRun(data, space, np.eye(len(usual), dtype=bool), linked)
    return Solution(problem, data.error(best)).refitted(25)


def select(solution: Solution, terms: Iterable[str], progress: Progress) -> Solution:
    """Add each term that earns its price. A refused one gets a second turn if others then gain."""
    known = solution.problem.space.known
    terms = [term for term in terms if known.rows(term).any()]
    refused_at: dict[str, float] = {}
    gained = 0.0
    for turn, term in enumerate(terms * 2):
        progress("Choosing the servos' terms", turn / (2 * len(terms)))
        if term in solution.terms or gained < refused_at.get(term, -np.inf) + _CHANGED:
            continue
        price = _price(solution, term)
        trial = solution.refitted(2, _switched_on(solution, term), (*solution.terms, term))
        if solution.mean_gain(trial.error) > price / 3:
            trial = trial.refitted(6)
        gain = solution.mean_gain(trial.error)
        if gain > price:
            solution, gained = trial, gained + gain
        else:
            refused_at[term] = gained
        if gain > 0 and term not in solution.terms:
            solution = solution.refitted(1)  # Or the next term would be credited with this gain.
    return _pruned(solution)


def _pruned(solution: Solution) -> Solution:
    """Without the terms that others have made needless; the least likely go first."""
    for term in sorted(solution.terms, key=list(TERMS).index, reverse=True):
        without = _without(solution, term)
        trial = solution.refitted(3, without, [each for each in solution.terms if each != term])
        if trial.mean_gain(solution.error) < _price(solution, term) / 2:
            solution = trial
    return solution


def without_idle_limits(solution: Solution) -> Solution:
    """A limit that a joint's logs do not show is a guess, which would harm faster motions."""
    known = solution.problem.space.known
    for term in (each for each in solution.terms if each.startswith("target") or "limit" in each):
        without = _without(solution, term)
        needed = solution.gain(solution.problem.data.error(without)) < -_PRICE / 10
        needed = np.isin(known.twin, known.twin[needed])
        if not needed.all():
            solution = solution.refitted(0, np.where(needed, solution.values, without))
    return solution


def _without(solution: Solution, term: str) -> np.ndarray:
    known = solution.problem.space.known
    return np.asarray(np.where(known.rows(term), known.stated, solution.values))


def _price(solution: Solution, term: str) -> float:
    data, known = solution.problem.data, solution.problem.space.known
    values = known.rows(term)[:, np.unique(known.twin)].sum() / len(known.twin)
    return max(_PRICE, _EVIDENCE * values / data.independent)


def _switched_on(solution: Solution, term: str) -> Float[Array, "keys n"]:
    """The values with the best of a few sizes of `term` at each joint."""
    data, known = solution.problem.data, solution.problem.space.known
    candidates = np.array([Servos(**each).values for each in _sizes(solution, term)])
    candidates = np.where(known.fixed, known.stated, candidates.clip(known.lower, known.upper))
    gains = np.array([solution.gain(error) for error in data.errors(candidates)])
    # A limit that is never reached looks best, but could not move; the nearest one can.
    gains = np.where(np.abs(gains) < 1e-9, -_PRICE * (1 + np.arange(len(gains))[:, None]), gains)
    return _best_by_joint(candidates, -gains)


def _sizes(solution: Solution, term: str) -> list[dict[str, np.ndarray]]:
    """Four sets of all fields, with `term` on and the motion otherwise much as it was."""
    now, runs = Servos(*solution.values), solution.problem.data.steps.runs
    speed = np.nanquantile(np.abs(speeds(runs)), 0.999, axis=0) + 1e-3
    torque = now.kp * (np.nanquantile(np.abs(lags(runs)), 0.999, axis=0) + 1e-4)

    def changes(share: float) -> dict[str, np.ndarray | float]:
        less_friction = {"friction": now.friction * (1 - share / 2)}
        limit = torque * (0.1 + 0.8 * share)
        return {
            "target_acceleration": {term: speed * 2 * 200**share},
            "target_speed": {term: speed * (0.6 + share)},
            "torque_limit": {term: limit},
            "voltage_limit": {"stall_torque": limit},
            "load_friction": {term: 0.6 * share**2, **less_friction},
            "drive_friction": {term: 0.4 * share**2, **less_friction},
            "stiction": {term: 0.2, "stiction_speed": speed * 100 ** (share - 1), **less_friction},
            "dead_band": {term: now.friction / now.kp * share / 2, **less_friction},
            "backlash": {term: 0.01 * share**2},
            "creep": {term: share},
            "kd": {term: now.damping * share, "damping": now.damping * (1 - share)},
            "back_emf": {term: now.damping * share, "damping": now.damping * (1 - share)},
            "feedforward": {term: (now.damping + now.kd) * share**3},
        }.get(term, {})

    fields, zero = dict(zip(KEYS, solution.values, strict=True)), np.zeros(len(speed))
    shares = (0.2, 0.45, 0.7, 1.0)
    return [fields | {key: zero + value for key, value in changes(s).items()} for s in shares]


def _best_by_joint(candidates: np.ndarray, costs: np.ndarray) -> np.ndarray:
    best = np.take_along_axis(candidates, costs.argmin(axis=0)[None, None], axis=0)[0]
    best[DELAY] = candidates[0, DELAY]
    return best
