"""Choosing the links' prior by cross-validation, and the terms by their evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logit

from torquefit.estimation.misfit import Misfit
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.prior import DESCRIBED_TO
from torquefit.estimation.selection import linear_evidence, select_terms
from torquefit.identify.physical.estimator import Estimate, linear_only, mean_nrmse
from torquefit.identify.physical.linearise import Linearisation
from torquefit.models.physical import TERMS

STRENGTHS = 10.0 ** np.arange(5, -4, -1)
_TOOL_RELIEF = 1e-3
_TIE = 0.003
_PLAIN = logit(0.1)
_CHANCES = {"lead": 0.5} | {term.name: term.chance for term in TERMS}


def choose_strength(
    linearisation: Linearisation, estimate: Estimate, base: np.ndarray, plain: bool
) -> tuple[Estimate, float, bool]:
    """The estimate at the chosen multiple of the strengths `base`; that multiple; and whether the
    last body is held more loosely than the others, as it must be if it carries an unstated tool.

    Of the strengths within one standard error of the best, the firmest wins: new motions differ
    from the logs by more than the folds differ from each other. A tool is then always allowed for,
    as misfit can hide it from the folds. But if the model is `plain`, it explains the logs, and
    what is nearest to the description and its usual error wins.
    """
    prior = estimate.prior
    if not len(base):
        return estimate, 1.0, False
    # A spring can pose as gravity, and would make firm links look harmless.
    springs = linearisation.parameters.of_term("spring") & prior.free & (prior.centre == 0)
    estimate, free = estimate.restricted(springs), prior.free
    prior = estimate.prior
    owners = linearisation.parameters.index[prior.bodies[:, 0]]
    last = owners == linearisation.model.payload_body
    linear = linear_only(linearisation, estimate)
    candidates, errors = [], []
    for relief in (1.0, _TOOL_RELIEF) if plain else (_TOOL_RELIEF,):
        path, trail = estimate, []
        for multiple in STRENGTHS:
            strength = np.maximum(base * multiple * np.where(last, relief, 1.0), STRENGTHS[-1])
            path = replace(path, prior=replace(prior, strength=strength)).solved(free=linear)
            candidates.append(
                (replace(path, prior=replace(path.prior, free=free)), float(multiple), relief < 1)
            )
            errors.append(path.fold_errors(path.by_fold(free=linear)))
            trail.append(mean_nrmse(errors[-1]))
            # The error at the firm end can be flat too, so only a rise or a late plateau ends it.
            if multiple <= 1 and trail[-1] > (1 - _TIE) * trail[-3]:
                break
    scores = np.array([mean_nrmse(each) for each in errors])
    best = errors[scores.argmin()]
    # Each fold's contribution to a candidate's excess error, to first order.
    slope = 1 / (2 * np.sqrt(best.sum(axis=0)) + 1e-12)
    excess = np.array([((each - best) * slope).mean(axis=1) for each in errors])
    noise = np.minimum(excess.std(axis=1, ddof=1) * np.sqrt(len(best)), 0.05 * scores.min())
    close = scores - scores.min() <= np.maximum(noise, _TIE * scores.min())
    kept = [candidate for candidate, near in zip(candidates, close, strict=True) if near]
    if plain:
        return min(kept, key=lambda each: (abs(np.log(each[1] * DESCRIBED_TO**2)), each[2]))
    return max(kept, key=lambda each: each[1])


def choose_terms(
    linearisation: Linearisation, estimate: Estimate, keep: np.ndarray, misfit: Misfit, plain: bool
) -> Estimate:
    """The estimate with the terms that the logs support, joint by joint.

    `keep`, (P,), marks parameters that the user stated or bounded. Where the misfit is systematic,
    a term must explain a fair part of it, as it may only be imitating what the model lacks.
    For a `plain` model, which is to give true values, every term is less likely beforehand.
    """
    parameters, prior = linearisation.parameters, estimate.prior
    optional = prior.free & parameters.optional & ~keep
    kept = {name: np.ones_like(optional) for name in _CHANCES}
    names = [name for name in _CHANCES if (parameters.of_term(name) & optional).any()]
    # The links' strength was chosen against the weights, and so falls with them.
    worth = np.minimum(estimate.redundancy / misfit.inflation, 1)
    softer = replace(prior, strength=prior.strength * np.median(worth))
    tempered = replace(estimate, weights=estimate.weights * worth, prior=softer)
    tempered = tempered.solved(free=linear_only(linearisation, tempered))
    found = select_terms(
        _Terms(parameters, tempered, optional, kept, _PLAIN * plain), names
    ).estimate
    found = replace(estimate, values=found.values, prior=replace(prior, free=found.prior.free))
    return found.solved(free=linear_only(linearisation, found))


@dataclass(frozen=True)
class _Terms:
    """A linearised fit as `select_terms` needs it.

    Attributes:
        optional: (P,) the parameters that may go.
        kept: By term, (P,) False where it is off. A parameter goes with any of its terms.
        odds: Added to the logarithm of every term's prior odds.
    """

    parameters: ParameterSet
    estimate: Estimate
    optional: np.ndarray
    kept: dict[str, np.ndarray]
    odds: float

    def evidence(self, term: str) -> np.ndarray:
        """Values that a bound holds stay there; all others adapt to the term."""
        parameters, prior, values = self.parameters, self.estimate.prior, self.estimate.values
        own, (hessian, pull) = self._coefficients(term), self._expansion
        loose = prior.free & parameters.linear & (prior.lower < values) & (values < prior.upper)
        used = np.flatnonzero(loose | own)
        hessian, owners = hessian[np.ix_(used, used)], parameters.index[used]
        groups = [np.flatnonzero(own[used] & (owners == each)) for each in self._owners(term)]
        target = pull[used] + hessian @ (values * own)[used]
        factors = linear_evidence(
            hessian, target, groups, prior.spread[used], prior.lower[used] >= 0
        )
        return factors + logit(_CHANCES[term]) + self.odds

    def having(self, term: str, owners: np.ndarray) -> Self:
        """A term that goes has its coefficients set to zero, and its shape frozen."""
        parameters, estimate = self.parameters, self.estimate
        there = np.isin(parameters.index, self._owners(term)[owners])
        kept = self.kept | {term: there | ~parameters.of_term(term)}
        free = np.where(self.optional, np.all(list(kept.values()), axis=0), estimate.prior.free)
        if (free == estimate.prior.free).all():
            return self
        estimate = replace(estimate, prior=replace(estimate.prior, free=free))
        estimate = estimate.restricted(self.optional & ~free & parameters.linear)
        return replace(self, estimate=estimate.solved(free=free & parameters.linear), kept=kept)

    @cached_property
    def _expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian of the cost, and minus its gradient."""
        estimate = self.estimate
        gram, slope = estimate.normal.system(estimate.weights)
        gradient, hessian = estimate.prior.derivatives(estimate.values)
        return gram + hessian, slope - gram @ (estimate.values - estimate.normal.values) - gradient

    def _coefficients(self, term: str) -> np.ndarray:
        others = np.all([each for name, each in self.kept.items() if name != term], axis=0)
        return self.parameters.of_term(term) & self.parameters.linear & self.optional & others

    def _owners(self, term: str) -> np.ndarray:
        return np.unique(self.parameters.index[self._coefficients(term)])


def terms_in_use(linearisation: Linearisation, values: np.ndarray) -> dict[str, list[str]]:
    """For each joint, the optional terms with a coefficient other than zero."""
    parameters = linearisation.parameters
    used: dict[str, list[str]] = {joint: [] for joint in linearisation.model.joints}
    for term in reversed(TERMS):
        active = parameters.of_term(term.name) & parameters.linear & (values != 0)
        for index in np.unique(parameters.index[active]):
            used[linearisation.model.joints[index]].append(term.name)
    return used
