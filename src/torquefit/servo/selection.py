"""Which terms each servo has: the evidence for them, as `estimation.selection` asks for it.

The evidence of a term is the log-likelihood that it gains, with all other values fitted again,
less ½ log N for each of its values (Schwarz), where N is how many measurements the rows are worth.
A fit takes many simulations, so a term is first tried at a few sizes in the linearised model.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from torquefit.estimation.differences import colours
from torquefit.estimation.selection import chances, select_terms
from torquefit.numerics.arrays import Array, Bool, Float
from torquefit.servo.objective import Errors, compressed, of_logs
from torquefit.servo.search import STEP_RANGE, ServoSolution, evolved
from torquefit.servo.space import BY_LOG
from torquefit.servo.terms import RIVALS, making_up, trial_sizes

_VAGUE = ("angle_friction", *(f"{key}_by_log" for key in BY_LOG))
_OF_TIMING = ("target_speed", "target_acceleration", "speed_filter", "drag", "dead_band")
"""These can stand in for the error of a coarse step."""
_LARGE = 0.1
"""While a term promises to lower the errors by this share, the most promising one is taken."""
_CHANGED = 0.06
"""A term is judged again once others have lowered the errors by this share."""
_FARTHEST = 3.0
"""A trial says nothing of more than so many times its size."""
_WORTH_A_FIT = 0.015
"""A term that cannot lower the errors by this share is not fitted. It stays in doubt."""
_FEW = 20
"""So many values can be searched without derivatives."""
_HOPE = 1.5
"""A fit may gain so many times what its linearised trial shows, or its first two steps."""


class _Trial(NamedTuple):
    """A term's best start, and the log-likelihood that it promises for each owner."""

    values: Float[Array, " p"]
    promise: Float[Array, " m"]


class _Judged(NamedTuple):
    """The evidence for a term when the errors had fallen by `gained`, and the fits behind it."""

    gained: float
    evidence: Float[Array, " m"]
    fits: tuple[ServoSolution, ServoSolution] | None


def with_terms(
    solution: ServoSolution, terms: Sequence[str], progress: Callable[[float], None]
) -> ServoSolution:
    """With each of `terms` at the joints or logs that show it, and nowhere else.

    A small term would take up a part of a large one, so those that promise most go first. Those
    that name no cause come last, or they would hide the ones that do.
    """
    choice, left = _Choice(solution), [term for term in terms if solution.fittable(term).any()]

    def ranked(terms: Sequence[str]) -> list[tuple[float, str]]:
        promises = [each.promise.sum() for each in choice.trials(terms)]
        shares = zip(np.array(promises) / choice.solution.independent.sum(), terms, strict=True)
        return sorted(shares, key=lambda each: -each[0])

    untried = [term for term in left if term not in _VAGUE]
    while untried and (best := ranked(untried)[0])[0] > _LARGE:
        progress(0.5 * (1 - len(untried) / len(left)))
        choice = select_terms(choice, [best[1]])
        untried.remove(best[1])
    if (corrected := choice.solution.corrected()) is not choice.solution:
        choice = _Choice(corrected)
    order = sorted((term for _, term in ranked(left)), key=lambda term: term in _VAGUE)
    return select_terms(choice, order, lambda part: progress(0.5 + part / 2)).solution


def with_needed_terms(solution: ServoSolution) -> ServoSolution:
    """Without those of its terms that no longer have evidence, as after a change of the step."""
    kept = [term for term in solution.terms if term in _OF_TIMING]
    return select_terms(_Choice(solution), kept).solution


def with_rivals(solution: ServoSolution, terms: Sequence[str], seed: int) -> ServoSolution:
    """`solution`, or if its evidence is higher, what remains of a fit with all `RIVALS` at once.

    On a test bench no set of terms is the true one, and few errors are independent. Schwarz's cost
    then drops terms that held-out logs need, so a value costs 1 (Akaike).
    """
    full = solution
    for term in (each for each in RIVALS if each in terms and solution.fittable(each).any()):
        full = full.refitted(0, trial_values(full, term)[0], full.free | full.fittable(term))
    few = len(full.problem.space.searched) <= _FEW
    full = evolved(full, seed) if few else full.refitted(20)
    full = select_terms(
        _Choice(full, predictive=few), [t for t in full.terms if t in terms]
    ).solution
    added = len(full.problem.space.searched) - len(solution.problem.space.searched)
    cost = added * (1.0 if few else np.log(full.independent.mean()) / 2)
    return full if _loss(full, solution.error).sum() > cost else solution


def trial_values(solution: ServoSolution, term: str) -> Float[Array, "sizes p"]:
    """The solution's values with `term` at each of its trial sizes, wherever it is still off."""
    space, (_, speed, torque) = solution.stated, solution.motion
    tops = (np.quantile(np.abs(each), 0.999, axis=0) + 1e-6 for each in (speed, torque))
    sizes = trial_sizes(term, solution.servos, *tops)
    own, index = solution.fittable(term), space.parameters.index
    off = np.isin(index, index[own & ~solution.free]) & space.free
    candidates = np.tile(solution.values, (len(sizes), 1))
    for values, changes in zip(candidates, sizes, strict=True):
        for key, size in changes.items():
            values[np.array([entry.key == key for entry in space.parameters.entries])] = size
    return np.where(off, candidates[:, space.tie].clip(space.lower, space.upper), solution.values)


@dataclass(frozen=True)
class _Choice:
    """A `Selectable`. A term's owners are logs, or groups of servos that are described alike."""

    solution: ServoSolution
    gained: float = 0.0
    predictive: bool = False
    judged: dict[str, _Judged] = field(default_factory=dict)
    _trials: dict[str, _Trial] = field(default_factory=dict, init=False)

    def evidence(self, term: str) -> Float[Array, " m"]:
        known = self.judged.get(term)
        if known is None or self.gained > known.gained + _CHANGED:
            self.judged[term] = known = _Judged(self.gained, *self._judge(term))
        return known.evidence

    def having(self, term: str, owners: Bool[Array, " m"]) -> "_Choice":
        now, members = self.solution, self._members(term)
        kept, own = members[owners].any(axis=0), members.any(axis=0)
        fits, self.judged[term] = self.judged[term].fits, self.judged[term]._replace(fits=None)
        if fits is None or (kept == (own & now.free)).all():
            return self
        after = fits[1] if owners.all() else fits[0]
        if owners.any() and not owners.all():
            index = now.stated.parameters.index
            without = ~np.isin(np.arange(now.data.joints), index[kept]) & (not _by_log(term))
            values, free = (
                now.mixed(np.array([getattr(fit, key) for fit in fits[::-1]]), without.astype(int))
                for key in ("values", "free")
            )
            values = np.where(own & ~kept, now.stated.values, values)
            after = now.refitted(3, values, (free & ~own) | kept)
        gained = self.gained + max(now.mean_gain(after.error), 0.0)
        self.judged[term] = self.judged[term]._replace(gained=gained)
        return replace(self, solution=after, gained=gained)

    def trials(self, terms: Sequence[str]) -> list[_Trial]:
        """Of each term. They are simulated together, as a batch costs little more than one run."""
        new = {t: trial_values(self.solution, t) for t in terms if t not in self._trials}
        if new:
            errors = self.solution.data.errors(np.concatenate(list(new.values())))
            for term, candidates in new.items():
                self._trials[term] = self._trial(term, candidates, islice(errors, len(candidates)))
        return [self._trials[term] for term in terms]

    def _trial(self, term: str, candidates: np.ndarray, errors: Iterable[Errors]) -> _Trial:
        """What each size of `term` adds to the residual is a column beside the Jacobian's."""
        now, (residual, bases) = self.solution, self._linear
        space, own = now.stated, now.fittable(term)
        # Each joint or log finds its own size.
        index, cells = space.parameters.index, partial(self._sums, term)
        worth = now.independent / (now.data.counts * now.data.variance(residual))
        whole = np.maximum(cells(worth * residual**2), 1e-12)
        signed, level, found = (space.lower[own] < 0).all(), now.data.level(now.error), []
        for error in errors:
            change = compressed(error, level) - now.residual
            for column, basis in zip(change.T, bases, strict=True):
                column -= basis @ (column @ basis)
            pull, size = -cells(worth * change * residual), cells(worth * change**2)
            share = (pull / np.maximum(size, 1e-12)).clip(-_FARTHEST * signed, _FARTHEST)
            explained = share * (2 * pull - share * size) / whole
            # An owner's errors fall by the factor √(1 − explained).
            found.append((-whole * np.log1p(-explained.clip(0, 0.999)) / 2, share, 2 * pull - size))
        promises, shares, as_tried = np.swapaxes(found, 0, 1)
        # A coefficient starts at its best share. A limit starts as tried, so it must do no harm.
        linear, owners = space.parameters.linear[own].all(), np.arange(promises.shape[1])
        best = (promises if linear else as_tried).argmax(axis=0)
        # A size holds for all the joint's values, or for a log only for those of the term.
        moved = own if _by_log(term) else np.isin(index, index[own]) & ~of_logs(space)
        whose = index[space.tie] * moved
        change = candidates[best[whose], np.arange(len(own))] - now.values
        if linear:
            change *= shares[best, owners][whose]
        changed = moved & (change != 0)
        values = np.where(changed, (now.values + change).clip(space.lower, space.upper), now.values)
        promise = self._owned(term) @ promises.max(axis=0)
        return _Trial(values, promise)

    def _judge(
        self, term: str
    ) -> tuple[Float[Array, " m"], tuple[ServoSolution, ServoSolution] | None]:
        now, members = self.solution, self._members(term)
        own, has = members.any(axis=0), (members & now.free).any(axis=1)
        with_term, cost = now, self._cost(term, now.independent)

        counts = self._cells(term)(now.data.scored * now.independent / now.data.counts)

        def hopeful(gain: Float[Array, " m"]) -> bool:
            hope = _HOPE * gain - np.maximum(cost, _WORTH_A_FIT * counts)
            return bool((~has & (chances(np.where(has, cost, hope)) > 0.5)).any())

        if not has.all():
            (trial,) = self.trials([term])
            if hopeful(trial.promise):
                changed = now.stated.free & (trial.values != now.values)
                with_term = now.refitted(2, trial.values, now.free | own | changed)
                gain = -self._cells(term)(_loss(now, with_term.error))
                if hopeful(gain):
                    with_term = with_term.refitted(6)
                elif not has.any():
                    return gain - cost, None
            elif not has.any():
                return trial.promise - cost, None
        # A small feed-forward is a lead, and so would only make up for how a step blurs the delay.
        servos, blur = with_term.servos, 2 * min(now.data.steps.step, STEP_RANGE[1])
        if term == "feedforward" and (servos.feedforward < blur * servos.kp).all():
            return -cost, (_without(now, term), now) if has.any() else None
        without = _without(now, term) if has.any() else now
        if without.mean_gain(with_term.error) < _LARGE:
            # The steps that fitted a new term may have gained as much without it.
            again = without.refitted(8) if has.any() else _without(with_term, term)
            without = max(without, again, key=lambda each: now.mean_gain(each.error))
        cells = self._cells(term)
        # A joint also gains from its neighbour's term, but no more than it loses without its own.
        gain, reach = cells(_loss(with_term, without.error)), members @ self._reach(term) > 0
        trials = np.zeros(len(members), int) if _by_log(term) else colours(reach)
        removed = [members[trials == each].any(axis=0) for each in range(trials.max() + 1)]
        values = np.where(removed, now.stated.values, with_term.values)
        for each, error in enumerate(now.data.errors(values)):
            lost = _loss(with_term, error)
            most = cells(lost) if _by_log(term) else reach[:, now.data.joint_of] @ lost.sum(axis=0)
            gain = np.where(trials == each, np.minimum(gain, most), gain)
        return gain - self._cost(term, with_term.independent), (without, with_term)

    @cached_property
    def _linear(self) -> tuple[Errors, list[np.ndarray]]:
        """The residual without what a further step would take away, and each output's Jacobian."""
        now, space = self.solution, self.solution.problem.space
        residual = now.residual.copy()
        bases = [np.zeros((len(residual), 0))] * residual.shape[1]
        if space.free.any():
            bases = []
            for _, jacobian in now.problem.jacobians(space.encode(now.values), now.error):
                sizes, axes = np.linalg.eigh(jacobian.T @ jacobian)
                shown = sizes > 1e-8 * sizes.max(initial=1e-300)
                bases.append(jacobian @ (axes[:, shown] / np.sqrt(sizes[shown])))
        for column, basis in zip(residual.T, bases, strict=True):
            column -= basis @ (column @ basis)
        return residual, bases

    def _members(self, term: str) -> Bool[Array, "m p"]:
        """The parameters of each owner."""
        space, own = self.solution.stated, self.solution.fittable(term)
        owner = space.parameters.index
        if not _by_log(term):
            owner = space.alike[space.parameters.having("kp")][np.where(own, owner, 0)]
        return own & (owner == np.unique(owner[own])[:, None])

    def _reach(self, term: str) -> Bool[Array, "p n"]:
        joint = self.solution.stated.parameters.index * self.solution.fittable(term)
        return self.solution.problem.linked[joint * (not _by_log(term))]

    def _owned(self, term: str) -> Bool[Array, "m _"]:
        """The joints or the logs of each owner."""
        data, index = self.solution.data, self.solution.stated.parameters.index
        count = len(data.logs) if _by_log(term) else data.joints
        return self._members(term) @ (index[:, None] == np.arange(count))

    def _sums(self, term: str, cells: Errors) -> np.ndarray:
        """Over the cells of each log, for a term of the logs, or else of each joint."""
        data = self.solution.data
        if _by_log(term):
            return np.bincount(data.log_of, cells.sum(axis=1), len(data.logs))
        return np.bincount(data.joint_of, cells.sum(axis=0))

    def _cells(self, term: str) -> Callable[[Errors], Float[Array, " m"]]:
        """From a number for each cell to its sum for each owner."""
        return lambda cells: self._owned(term) @ self._sums(term, cells)

    def _cost(self, term: str, count: Float[Array, " k"]) -> Float[Array, " m"]:
        data, tie = self.solution.data, self.solution.stated.tie
        values = np.array([len(np.unique(tie[own])) for own in self._members(term)])
        if self.predictive:
            return 1.0 * values
        # Alike servos' values are near each other beforehand, so each further one costs half.
        return (1 + values) * np.log(2 + self._cells(term)(data.scored * count / data.counts)) / 4


def _without(solution: ServoSolution, term: str) -> ServoSolution:
    """Fitted again without `term`, from the better of two starts."""
    space, own = solution.stated, solution.fittable(term)
    values = np.asarray(np.where(own, space.values, solution.values))
    starts = [solution.refitted(0, values.copy(), solution.free & ~own)]
    for key, changed in making_up(term, solution.servos).items():
        chosen = space.parameters.having(key)
        values[chosen] = np.where(solution.free[chosen], changed, values[chosen])
        values[chosen] = values.clip(space.lower, space.upper)[chosen]
        starts.append(starts[0].refitted(0, values))
    return max(starts, key=lambda each: solution.mean_gain(each.error)).refitted(3)


def _loss(solution: ServoSolution, error: Errors) -> Errors:
    """Each cell's share of the log-likelihood that `error` loses against the solution's."""
    data, residual = solution.data, solution.residual
    other = compressed(error, data.level(solution.error))
    new, old = data.variance(other), data.variance(residual)
    slope = np.where(new == old, 1 / old, np.log(new / old) / (new - old + (new == old)))
    return solution.independent / data.counts * slope * (other**2 - residual**2) / 2


def _by_log(term: str) -> bool:
    return term.endswith("_by_log")
