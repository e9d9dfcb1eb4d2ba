"""Which terms the data support, and how large such terms are: both by the marginal likelihood.

The marginal likelihood, or evidence, is how probable the logs are under a model before its values
are fitted. A term raises it by what it explains, and lowers it by the share of its prior range
that the logs rule out. So no term needs a price, provided that the likelihood counts the rows by
what they are worth, as `Misfit.weights` does.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, Self, TypeVar

import numpy as np
from scipy.special import expit, log_ndtr, logit, logsumexp, softmax

from torquefit.estimation.linear import inverse, solve_positive
from torquefit.numerics.arrays import Array, Bool, Float

_RATES = np.sin(np.pi / 2 * (np.arange(32) + 0.5) / 32) ** 2
"""Equally likely shares of a robot's joints that have a term: the quantiles of Jeffreys' prior."""
_ROUNDS = 3
_TAILS, _TRUST = 2.0, 1.0
"""A parameter counts its pool's size as so many examples, and a pool the expected size as so many.
So one large value neither loosens all others nor is held back by them."""


class Selectable(Protocol):
    """A fit with optional terms, each of which m owners, such as the joints, may have or lack."""

    def evidence(self, term: str, /) -> Float[Array, " m"]:
        """The log Bayes factor for the term at each owner, with the other terms as they are."""

    def having(self, term: str, owners: Bool[Array, " m"], /) -> Self:
        """The fit with the term at these owners and no others; `self` if it is so already."""


Fit = TypeVar("Fit", bound=Selectable)


def select_terms(
    fit: Fit, terms: Sequence[str], progress: Callable[[float], None] = lambda _: None
) -> Fit:
    """Decide on each term in turn, until none has reason to change. One term can hide another."""
    unchanged = 0
    for turn, term in enumerate(list(terms) * _ROUNDS):
        progress(turn / (_ROUNDS * len(terms)))
        fit, before = fit.having(term, chances(fit.evidence(term)) > 0.5), fit
        unchanged = unchanged + 1 if fit is before else 1
        if unchanged >= len(terms):
            break
    return fit


def chances(evidence: Float[Array, " m"], at_all: float = 1.0) -> Float[Array, " m"]:
    """The probability that each owner has a term, from its log Bayes factor B.

    One robot's drives are alike, so they have it with one unknown rate π, of the likelihood
    Π (1 − π + π B). What several joints show clearly, the others need to show less. `at_all`
    is the probability, beforehand, that any joint can have it.
    """
    present = np.log(_RATES)[:, None] + evidence
    either = np.logaddexp(np.log1p(-_RATES)[:, None], present)
    likelihood = either.sum(axis=1)
    possible = expit(logit(at_all) + logsumexp(likelihood) - np.log(len(_RATES)))
    return possible * softmax(likelihood) @ np.exp(present - either)


def linear_evidence(
    hessian: Float[Array, "v v"],
    target: Float[Array, " v"],
    groups: Iterable[np.ndarray],
    spread: Float[Array, " v"],
    positive: Bool[Array, " v"],
) -> np.ndarray:
    """The log Bayes factor of each group of a linear model, against its being zero.

    The posterior with all groups is normal with the precision `hessian` and the mean H⁻¹ `target`.
    The factor is the prior's density at zero over the posterior's (Savage and Dickey). A
    coefficient that must be `positive` has half a prior, and the part of the posterior above zero.
    """
    covariance = inverse(hessian)
    mean, factors = covariance @ target, []
    for own in groups:
        block = covariance[np.ix_(own, own)]
        gain = mean[own] @ solve_positive(block, mean[own]) / 2
        narrowing = np.linalg.slogdet(block / np.outer(spread[own], spread[own]))[1] / 2
        sides = np.log(2) + log_ndtr(mean[own] / np.sqrt(block.diagonal()))
        factors.append(gain + narrowing + sides[positive[own]].sum())
    return np.array(factors)


def learned_sizes(
    squares: Float[Array, " m"],
    shares: Float[Array, " m"],
    sizes: Float[Array, " m"],
    pools: np.ndarray,
) -> Float[Array, " m"]:
    """One step towards the prior variances that make the data most probable (MacKay).

    All are in multiples of the variance that was expected: `sizes` are the present ones, and
    `squares` the fitted θ² of each parameter or group. `shares` γ is how many of its values the
    data determine. A pool's size s² is Σ θ² / Σ γ, and each member's own (ν s² + θ²) / (ν + γ),
    as under a Student prior.
    """
    pool = np.unique(pools, return_inverse=True)[1]
    size = np.exp(np.bincount(pool, np.log(sizes)) / np.bincount(pool))
    size = (_TRUST + np.bincount(pool, squares / sizes) * size) / (
        _TRUST + np.bincount(pool, shares)
    )
    return (_TAILS * size[pool] + squares) / (_TAILS + shares)
