"""What is known of the parameters after a fit: values, errors, their sources, and draws.

A fit minimises ½ Σ w r² + ½ (x − x₀)ᵀ Λ (x − x₀). With A = Σ w JᵀJ and H = A + Λ, the usual H⁻¹
holds only for a right model, independent noise and a true prior. The covariance here is the sum of

- the residuals' part H⁻¹ (Σ w² σ² κ JᵀJ) H⁻¹, in which the misfit test gives the inflation κ. It
  is averaged with the scatter of the fits without one fold each, which has few degrees of freedom;
- the prior's part H⁻¹ Λ Σ₀ Λ H⁻¹, where Σ₀ is how wrong its mean may really be;
- the step that is left to the minimum, for values that were tuned otherwise to predict well;
- what each parameter that was not fitted, but is in doubt, would move.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from torquefit.estimation.linear import bounded_step, inverse, solve_positive, square_root
from torquefit.estimation.misfit import Misfit
from torquefit.estimation.normal import Normal
from torquefit.estimation.selection import chances
from torquefit.estimation.space import Space
from torquefit.numerics.arrays import Array, Float
from torquefit.tables import Table

Source = Literal["data", "both", "prior", "apart", "fixed"]
SOURCES = (
    "From: data, where the logs remove over 90% of the prior's variance; prior, where they remove "
    "under 70%; both, in between; apart, where a value was fitted afterwards to rows that the "
    "others leave out. Only a value with evidence has a standard error."
)
_FROM_DATA, _FROM_PRIOR = 0.1, 0.3
"""The shares of the prior's variance that are left: below the first, above the second."""
_WORTH_KEEPING = 0.05
"""A parameter that is less likely than this to differ from its value counts as known."""
_SWEEPS, _WARM_UP = 3, 10
"""Sweeps over all directions between two draws, and draws discarded at the start."""


class Value(NamedTuple):
    """One quantity. It has no `standard_error` if the logs do not determine it."""

    value: float
    standard_error: float | None
    start: float
    unit: str
    source: Source


@dataclass(frozen=True)
class Posterior:
    """The P parameters that are uncertain, fitted or not. All others are as the model has them.

    Attributes:
        start: The values before the fit, such as the description's.
        before: The covariance before the fit; zero where a parameter was not fitted.
        misfit: None for a model file that was written without the test.
    """

    names: tuple[str, ...]
    units: tuple[str, ...]
    values: Float[Array, " p"]
    start: Float[Array, " p"]
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]
    covariance: Float[Array, "p p"]
    before: Float[Array, "p p"]
    misfit: Misfit | None = None

    @cached_property
    def place(self) -> dict[str, int]:
        """The index of each name."""
        return {name: index for index, name in enumerate(self.names)}

    @property
    def errors(self) -> Float[Array, " p"]:
        """The standard deviations, with or without evidence."""
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    @property
    def undetermined(self) -> list[str]:
        """The fitted parameters whose values are mostly the prior's."""
        return [name for name in self.names if self[name].source == "prior"]

    def __getitem__(self, name: str) -> Value:
        return self.of({name: 1.0}, self.units[self.place[name]])

    def of(self, combination: Mapping[str, float], unit: str = "") -> Value:
        """A sum of parameters with these factors; those that are not uncertain add nothing.

        A value that is mostly the prior's gets no standard error: that would only repeat a guess.
        """
        used = [self.place[name] for name in combination if name in self.place]
        factors, block = np.array([combination[self.names[i]] for i in used]), np.ix_(used, used)
        before, after = (factors @ m[block] @ factors for m in (self.before, self.covariance))
        source: Source = "data" if after < _FROM_DATA * before else "both"
        source = "fixed" if before <= 0 else "prior" if after > _FROM_PRIOR * before else source
        error = float(np.sqrt(max(after, 0.0))) if source in ("data", "both") else None
        value, start = (float(factors @ each[used]) for each in (self.values, self.start))
        return Value(value, error, start, unit, source)

    def only(self, names: Collection[str]) -> "Posterior":
        """The marginal posterior of those of `names` that are uncertain."""
        kept = [index for index, name in enumerate(self.names) if name in names]
        block = np.ix_(kept, kept)
        return replace(
            self,
            names=tuple(self.names[index] for index in kept),
            units=tuple(self.units[index] for index in kept),
            values=self.values[kept],
            start=self.start[kept],
            lower=self.lower[kept],
            upper=self.upper[kept],
            covariance=self.covariance[block],
            before=self.before[block],
        )

    def conditional(self, names: Collection[str]) -> "Posterior":
        """The posterior of `names` if all others had just their values.

        This is for predictions with those parameters alone. Their errors offset the others', so
        the marginal posterior would predict far too wide a range.
        """
        others = (self.errors > 0) & [name not in names for name in self.names]
        cross = self.covariance[others] / self.errors[others, None]
        inner = np.linalg.pinv(cross[:, others] / self.errors[others], hermitian=True)
        return replace(self, covariance=self.covariance - cross.T @ inner @ cross).only(names)

    def covariance_of(self, names: Sequence[str]) -> np.ndarray:
        """The covariance in the order of `names`, with zeros for those that are not uncertain."""
        index = np.array([self.place.get(name, -1) for name in names], int)
        return np.pad(self.covariance, (0, 1))[np.ix_(index, index)]

    def draws(
        self,
        rng: np.random.Generator,
        spread: float = 1.0,
        limits: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda *_: np.zeros(0),
    ) -> Iterator[Float[Array, " p"]]:
        """Endless draws of the values, with `spread` times their errors, within their bounds.

        Repairing plain draws would undo the correlations that keep a prediction right, and
        rejecting them would reject nearly all. So this is a Gibbs sampler: along a line, the
        bounds leave one interval, on which the normal is drawn exactly. `limits(values, change)`
        gives the rates ρ of further conditions 1 + t ρ > 0 on values + t · change.
        """
        # A value on its bound could only move to one side, and would block every line.
        inside = (self.lower < self.values) & (self.values < self.upper) & (self.errors > 0)
        moving = self.conditional(set(np.array(self.names)[inside]))
        root = spread * square_root(moving.covariance_of(self.names))
        inside &= root.any(axis=1)
        # The principal axes mix a correlated normal; the others lead single values off a bound.
        lines = np.vstack([np.eye(len(root))[root.any(axis=0)], root[inside]])
        lines /= np.linalg.norm(lines, axis=1, keepdims=True)
        position, values, drawn = np.zeros(len(root)), self.values.copy(), 0
        while True:
            for line in lines[rng.permutation(np.tile(np.arange(len(lines)), _SWEEPS))]:
                change, here = inside * (root @ line), position @ line
                room = np.maximum([values - self.lower, self.upper - values], 1e-300)
                rates = np.concatenate(
                    [change / room[0], -change / room[1], limits(values, change)]
                )
                ends = -0.999 / np.array([rates.max(initial=1e-300), rates.min(initial=-1e-300)])
                first, last = ndtr(here + ends)
                step = ndtri(rng.uniform(first, last)) - here if first < last else 0.0
                position, values = position + step * line, values + step * change
            drawn += 1
            if drawn > _WARM_UP:
                yield values

    def facts(self) -> dict[str, Any]:
        """`parameters` and `misfit` for metrics.json, and `covariance` for the model file alone."""
        fitted = [name for name in self.names if self[name].source != "fixed"]
        stored = {key: getattr(self, key) for key in ("units", "values", "start", "lower", "upper")}
        return {
            "parameters": value_facts({name: self[name] for name in fitted}),
            "covariance": {"names": self.names, "matrix": self.covariance, **stored}
            | {"before": self.before.diagonal()},
            **({"misfit": self.misfit.facts()} if self.misfit else {}),
        }

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> "Posterior | None":
        """From what `facts` gave, or what format versions 1 and 2 kept. None without error bars."""
        listed = facts.get("parameters", {})
        errors = {n: e for n, each in listed.items() if (e := each.get("standard_error"))}
        stored = facts.get("covariance") or {
            "names": list(errors),
            "matrix": np.diag(np.square(list(errors.values()))),
        }
        if not (names := tuple(stored["names"])):
            return None
        covariance = np.nan_to_num(np.array(stored["matrix"], float))

        def column(key: str, listed_as: str, missing: Any) -> Any:
            found = stored.get(key, [listed.get(name, {}).get(listed_as) for name in names])
            return np.array([missing if each is None else each for each in found])

        shares = [_FROM_DATA / 2 if name in errors else 1.0 for name in names]
        outputs, misfit = facts.get("misfit", {}), None
        if outputs:
            columns = {
                key: [o[key] for o in outputs.values()] for key in next(iter(outputs.values()))
            }
            follows = tuple(columns.pop("follows"))
            arrays = {key: np.array(each, float) for key, each in columns.items()}
            misfit = Misfit(tuple(outputs), follows=follows, **arrays)
        return cls(
            names,
            tuple(column("units", "unit", "").tolist()),
            column("values", "value", 0.0),
            column("start", "start", np.nan),
            column("lower", "", -np.inf),
            column("upper", "", np.inf),
            covariance,
            np.diag(stored.get("before", covariance.diagonal() / shares)),
            misfit,
        )


def posterior_of(
    space: Space,
    values: Float[Array, " p"],
    normal: Normal,
    weights: Float[Array, " k"],
    misfit: Misfit,
    *,
    doubt: Float[Array, " p"] | float = 0.0,
    further: Float[Array, "p p"] | float = 0.0,
    tuned: bool = False,
) -> Posterior:
    """The posterior about `values`, for a likelihood in which the outputs have these `weights`.

    Args:
        space: Its own values are the ones before the fit.
        normal: In the space's coordinates, with a column for each that is searched or in doubt.
        doubt: The probability, beforehand, that a parameter which was not fitted differs from its
            value by about its spread: a half for a term that was left out, 1 for a nuisance.
        further: A covariance of the values that the family knows of, such as from its time step.
        tuned: Whether the fit had a prior that was tuned to predict well. The posterior then rests
            on what is known alone, and its distance from the values counts as an error.
    """
    own, step = space.searched, space.coordinates(values) - normal.values
    block = np.ix_(own, own)

    def equations(weights: np.ndarray, without: int | None = None) -> tuple[Any, Any]:
        gram, slope = normal.system(weights, without)
        return gram, slope - gram @ step

    (gram, pull), known = equations(weights), space.known(values)
    flat = np.diag(1.0 * (known.diagonal() == 0))
    precision = inverse(known + flat) - flat if tuned else space.precision(values)
    gain = inverse(gram[block] + precision)
    # H⁻¹ A H⁻¹ = H⁻¹ − H⁻¹ Λ H⁻¹ would cancel; a root keeps the product positive.
    noise = gain @ square_root(equations(weights**2 / misfit.weights)[0][block])
    inner, folds = noise @ noise.T, np.flatnonzero(normal.counts.any(axis=1)).tolist()
    if len(folds) > 2:
        parts = (equations(weights, fold) for fold in folds)
        moves = [solve_positive(g[block] + precision, (p - pull)[own]) for g, p in parts]
        inner = (inner + jackknife(np.array(moves))) / 2
    inner += gain @ precision @ known @ precision @ gain
    if tuned:
        x = space.encode(values)
        slope = precision @ (x - space.mean) - pull[own]
        rest = bounded_step(gram[block] + precision, slope, *(bound - x for bound in space.box))
        inner, pull = inner + np.outer(rest, rest), pull - gram[:, own] @ rest

    slopes = space.slopes(values)
    doubt = np.where(space.free, 0.0, doubt)
    doubted = np.flatnonzero((doubt > 0) & (gram.diagonal() > 0) & np.isfinite(space.spread))
    shift = gain @ gram[np.ix_(own, doubted)]
    left = gram.diagonal()[doubted] - (gram[np.ix_(own, doubted)] * shift).sum(axis=0)
    # Misfit makes the logs say less of these too, by as much as it widens the rest.
    worth = equations(misfit.weights)[0].diagonal()[doubted] / gram.diagonal()[doubted]
    variance = 1 / (worth * np.maximum(left, 0) + space.spread[doubted] ** -2.0)
    size = variance * worth * pull[doubted]
    odds = size**2 / variance / 2 + np.log(variance / space.spread[doubted] ** 2) / 2
    chance = expit(odds + logit(doubt[doubted]))
    # Other terms may hide an effect at one joint that the other joints show.
    keys = np.array([space.parameters.entries[index].key for index in doubted])
    for alike in (keys == key for key in set(keys)):
        shared = chances(odds[alike], doubt[doubted][alike].mean())
        chance[alike] = np.maximum(chance[alike], shared)
    chance *= chance > _WORTH_KEEPING
    directions = -slopes @ shift
    directions[doubted, np.arange(len(doubted))] = space.scale[doubted]
    covariance = slopes @ inner @ slopes.T + further
    covariance += directions * (chance * (size**2 + variance)) @ directions.T

    # A factor of e is all that a standard error can express, and a value that is surely near zero
    # is determined, though not to within a factor.
    by_factors = ~np.isnan(space.floor)
    usual = space.slopes(np.where(by_factors, np.maximum(values, space.centre), values))
    usual /= np.where(by_factors, np.maximum(space.spread, 1), 1)[own]
    # Under a flat prior, any finite error is news.
    known = known + flat * inner.diagonal() * 2 / _FROM_DATA
    parameters, before = space.parameters, usual @ known @ usual.T
    units = tuple(entry.unit for entry in parameters.entries)
    whole = Posterior(
        parameters.names,
        units,
        values,
        space.values,
        space.lower,
        space.upper,
        covariance,
        before,
        misfit,
    )
    return whole.only(
        {parameters.names[i] for i in (*np.flatnonzero(space.free), *doubted[chance > 0])}
    )


def jackknife(left_out: Float[Array, "folds p"]) -> Float[Array, "p p"]:
    """The covariance that K estimates show, each without one fold: (K − 1)/K Σ dₖ dₖᵀ."""
    apart = left_out - left_out.mean(axis=0)
    return apart.T @ apart * (len(apart) - 1) / len(apart)


def value_facts(values: Mapping[str, Value]) -> dict[str, dict[str, Any]]:
    """For metrics.json."""
    keys = ("value", "standard_error", "start", "unit", "from")
    return {name: dict(zip(keys, value, strict=True)) for name, value in values.items()}


def value_table(title: str, values: Iterable[tuple[str, Value]], note: str = "") -> Table:
    """One row for each named value."""
    header = ("Parameter", "Value", "Standard error", "Start", "Unit", "From")
    rows = [(name, *value) for name, value in values]
    return Table(title, header, rows, f"{note} {SOURCES}".strip())
