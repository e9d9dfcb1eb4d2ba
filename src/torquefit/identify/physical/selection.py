"""Choosing the prior's strength and the friction terms by cross-validation."""

from dataclasses import replace

import numpy as np

from torquefit.estimation.prior import DESCRIBED_TO
from torquefit.identify.physical.estimator import Estimate, linear_only, mean_nrmse
from torquefit.identify.physical.linearise import Linearisation
from torquefit.models.physical import TERMS

STRENGTHS = 10.0 ** np.arange(5, -4, -1)
_TOOL_RELIEFS = (1.0, 1e-3)
_TIE = 0.003
_ERRORS, _CLEAR_ERRORS = 0.5, 2.0
"""A term must remove its price and so many standard errors between the folds; strictly, more."""
_CLEAR_PRICE = 0.03
_SHARED = 1 / 3
_ROUNDING = 1e-10


def choose_strength(
    linearisation: Linearisation, estimate: Estimate, base: np.ndarray, plain: bool
) -> tuple[Estimate, float, bool]:
    """The estimate at the chosen multiple of the strengths `base`; that multiple; and whether the
    last body is held more loosely than the others, as it must be if it carries an unstated tool.

    Of all candidates within one standard error of the best, the firmest wins: new motions
    differ from the logs by more than the folds differ from each other. But if the model is `plain`,
    it explains the logs, and the strength nearest to what is known of a description wins.
    """
    prior = estimate.prior
    if not len(base):
        return estimate, 1.0, False
    owners = linearisation.parameters.index[prior.bodies[:, 0]]
    last = owners == linearisation.model.payload_body
    linear = linear_only(linearisation, estimate)
    candidates, errors = [], []
    for relief in _TOOL_RELIEFS:
        path, trail = estimate, []
        for multiple in STRENGTHS:
            strength = np.maximum(base * multiple * np.where(last, relief, 1.0), STRENGTHS[-1])
            path = replace(path, prior=replace(prior, strength=strength)).solved(free=linear)
            candidates.append((path, float(multiple), relief < 1))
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
    return max(kept, key=lambda candidate: (candidate[1], not candidate[2]))


def choose_terms(
    linearisation: Linearisation, estimate: Estimate, keep: np.ndarray, strict: bool
) -> Estimate:
    """The estimate without the terms that do not earn their place, joint by joint.

    `keep`, (P,), marks parameters that the user stated or bounded. Among the many terms that a
    robot with plain friction lacks, some would win by luck, so it is judged by `strict` rules.
    """
    parameters = linearisation.parameters
    shapes = estimate.prior.free & ~linear_only(linearisation, estimate)

    def without(current: Estimate, dropped: np.ndarray) -> tuple[Estimate, np.ndarray]:
        # A dropped term's shape is frozen where it is; only coefficients become zero.
        trial = current.restricted(dropped & ~shapes)
        trial = replace(trial, prior=replace(trial.prior, free=trial.prior.free & ~dropped))
        linear = linear_only(linearisation, trial)
        trial = trial.solved(free=linear)
        return trial, trial.fold_errors(trial.by_fold(free=linear))

    estimate, error = without(estimate, np.zeros_like(keep))
    for each in TERMS:
        price, errors = (
            (max(each.price, _CLEAR_PRICE), _CLEAR_ERRORS) if strict else (each.price, _ERRORS)
        )
        term = parameters.of_term(each.name) & estimate.prior.free & ~keep
        if term.any():
            excess = without(estimate, term)[1] - error
            whole = error.sum(axis=0)
            # A spring shows mostly in the fold that reaches furthest, so halving the squared
            # error is always enough.
            noise = np.minimum(errors * excess.std(axis=0, ddof=1) * np.sqrt(len(excess)), whole)
            least = np.maximum(((1 + price) ** 2 - 1) * whole, noise)
            needless = excess.sum(axis=0) < least + _ROUNDING
            # One robot's drives are alike, so a state that a third of them show stays in all. It
            # acts mostly at rest, of which one joint's logs may hold too little to tell.
            if (term & parameters.using("state") & parameters.having(each.name)).any():
                needless &= (~needless).mean() < _SHARED
            estimate, error = without(
                estimate, term & np.isin(parameters.index, np.flatnonzero(needless))
            )
    return estimate


def terms_in_use(linearisation: Linearisation, values: np.ndarray) -> dict[str, list[str]]:
    """For each joint, the optional terms with a coefficient other than zero."""
    parameters = linearisation.parameters
    used: dict[str, list[str]] = {joint: [] for joint in linearisation.model.joints}
    for term in reversed(TERMS):
        active = parameters.of_term(term.name) & parameters.linear & (values != 0)
        for index in np.unique(parameters.index[active]):
            used[linearisation.model.joints[index]].append(term.name)
    return used
