"""The parameter space of any fit: what may change, within which bounds, and its prior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from torquefit.errors import InputError
from torquefit.estimation.parameters import ParameterSet
from torquefit.numerics.arrays import Array, Bool, Float, Int
from torquefit.robot.setup.root import FitSetup

NONE = -1
"""In `Space.per` and `Space.alike`: no other parameter."""
_LIKENESS = 0.98
"""The correlation, beforehand, of values that are probably those of one kind of part."""
_REACH = 14.0
"""How far a logarithm may go from zero: a factor of a million, short of overflow."""
_IN_STAGES = ("payload", "gains", "timing")
"""A torque fit frees these groups only in some of its stages, so their bounds wait for those."""


@dataclass(frozen=True)
class Space:
    """P named parameters θ, and the V coordinates x in which the free ones are searched.

        x = u / scale,  or by factors  x = log((u + floor) / scale),  with  u = θ / θ[per]

    The prior is normal in x. `of` gives each array a default.

    Attributes:
        parameters: The names, the units and the values of all that are not free.
        lower: With `upper`, the bounds on θ.
        centre: The prior's mean, as a value θ. `spread` is its standard deviation, in x.
        floor: NaN for a parameter that is searched by steps. Any other is searched by factors
            above its floor, and can reach zero if that is positive.
        per: The parameter in multiples of which this one is counted, or `NONE`.
        tie: The parameter whose value this one takes; its own index for most.
        alike: A label that parameters share if they are probably near each other, or `NONE`.
    """

    parameters: ParameterSet
    free: Bool[Array, " p"]
    lower: Float[Array, " p"]
    upper: Float[Array, " p"]
    centre: Float[Array, " p"]
    spread: Float[Array, " p"]
    scale: Float[Array, " p"]
    floor: Float[Array, " p"]
    per: Int[Array, " p"]
    tie: Int[Array, " p"]
    alike: Int[Array, " p"]

    @classmethod
    def of(cls, parameters: ParameterSet, **given: Any) -> Self:
        """All free and searched by steps, within physics' bounds, with a flat prior."""
        size = len(parameters.values)
        defaults = {
            "free": True,
            "lower": parameters.lower,
            "upper": parameters.upper,
            "centre": parameters.values,
            "spread": np.inf,
            "scale": 1.0,
            "floor": np.nan,
            "per": NONE,
            "tie": np.arange(size),
            "alike": NONE,
        }
        arrays = {key: np.full(size, given.pop(key, value)) for key, value in defaults.items()}
        return cls(parameters, **arrays, **given)

    @property
    def values(self) -> Float[Array, " p"]:
        """Where a search starts."""
        return self.parameters.values

    def at(self, values: Float[Array, " p"]) -> Self:
        """The same space with other `values`."""
        return replace(self, parameters=replace(self.parameters, values=values))

    def restricted(self, fit: FitSetup) -> Self:
        """As the user's `only`, `fixed` and `bounds` have it. Equal bounds pin a value there.

        A bound is refused if it excludes a value, and names none that could be fitted.
        """
        parameters = self.parameters
        free = self.free & ~parameters.select(fit.fixed, terms=True)
        free &= parameters.select(fit.only) | (not fit.only)
        lowest, highest = parameters.bounded(fit.bounds)
        stated = parameters.select(fit.bounds) | (highest == 0)
        stated &= (lowest != parameters.lower) | np.isfinite(highest) | ~parameters.shapes
        lower, upper = np.where(stated, lowest, self.lower), np.where(stated, highest, self.upper)
        pinned = lower == upper
        values = np.where(pinned | (free & stated), self.values.clip(lower, upper), self.values)
        # Tied values are one value, so one that is pinned pins them all.
        for index in np.flatnonzero(pinned):
            tied = self.tie == self.tie[index]
            values[tied & ~pinned], free[tied] = values[index], False
        broken = stated & ((values < lower) | (values > upper)) & ~parameters.having(*_IN_STAGES)
        for pattern in fit.bounds:
            named = parameters.select([pattern])
            if (named & broken).any() and not (named & self.free).any():
                first = (named & broken).argmax()
                raise InputError(
                    f"setup, at fit.bounds.{pattern}: {parameters.names[first]} is "
                    f"{values[first]:g}, and this fit does not change it. Pin it with equal "
                    "bounds, or remove the bound."
                )
        return replace(self.at(values), free=free, lower=lower, upper=upper)

    @cached_property
    def searched(self) -> Int[Array, " v"]:
        """The parameter of each coordinate: the first free one of those that are tied."""
        free = np.flatnonzero(self.free)
        return np.sort(free[np.unique(self.tie[free], return_index=True)[1]])

    @cached_property
    def slots(self) -> Int[Array, " p"]:
        """The coordinate that sets each parameter; `NONE` for one that is not free."""
        slot_of = np.full(len(self.free), NONE)
        slot_of[self.tie[self.searched]] = np.arange(len(self.searched))
        return np.where(self.free, slot_of[self.tie], NONE)

    def coordinates(
        self, values: Float[Array, " p"], units: Float[Array, " p"] | None = None
    ) -> Float[Array, " p"]:
        """x for every parameter, free or not. `units` stands in for `values` as θ[per]."""
        counted = values / np.where(
            self.per == NONE, 1.0, (values if units is None else units)[self.per]
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            by_factors = np.log(np.maximum(counted + self.floor, 0) / self.scale)
        return np.where(
            np.isnan(self.floor), counted / self.scale, by_factors.clip(-_REACH, _REACH)
        )

    def encode(self, values: Float[Array, " p"]) -> Float[Array, " v"]:
        """The coordinates of `values`, within the bounds."""
        return self.coordinates(values)[self.searched].clip(*self.box)

    def decode(self, x: Float[Array, " v"]) -> Float[Array, " p"]:
        """All values at `x`."""
        own, steps = np.append(x, 0.0)[self.slots], np.isnan(self.floor)
        counted = np.where(steps, own, np.exp(np.where(steps, 0.0, own))) * self.scale
        counted = np.where(self.free, counted - np.nan_to_num(self.floor), self.values)
        values = counted * np.where(self.per == NONE, 1.0, counted[self.per])
        return np.where(self.free, values.clip(self.lower, self.upper), self.values)

    @cached_property
    def box(self) -> tuple[Float[Array, " v"], Float[Array, " v"]]:
        """The bounds on x, at the present θ[per]; `decode` holds them at any."""
        lower, upper = (self.coordinates(b, self.values) for b in (self.lower, self.upper))
        shared = self.slots == np.arange(len(self.searched))[:, None]
        return (
            np.where(shared, lower, -np.inf).max(axis=1, initial=-np.inf),
            np.where(shared, upper, np.inf).min(axis=1, initial=np.inf),
        )

    @property
    def mean(self) -> Float[Array, " v"]:
        """The prior's mean."""
        return self.coordinates(self.centre)[self.searched]

    def precision(self, values: Float[Array, " p"]) -> Float[Array, "v v"]:
        """The curvature of the prior's cost in a fit that has reached `values`."""
        label, spread = self.alike[self.searched], self.spread[self.searched]
        related = _LIKENESS * ((label[:, None] == label) & (label != NONE))
        np.fill_diagonal(related, 1.0)
        return np.linalg.inv(related) / np.outer(spread, spread)

    def known(self, values: Float[Array, " p"]) -> Float[Array, "v v"]:
        """The covariance of the true x about the prior's mean.

        Likeness is a guess that helps a fit, and so narrows no error bar.
        """
        spread = self.spread[self.searched]
        return np.diag(np.where(np.isfinite(spread), spread**2, 0.0))

    def slopes(self, values: Float[Array, " p"]) -> Float[Array, "p v"]:
        """∂θ/∂x at `values`."""
        own = self.slots[:, None] == np.arange(len(self.searched))
        unit = np.where(self.per == NONE, 1.0, values[self.per])
        by_own = np.where(np.isnan(self.floor), self.scale * unit, values + self.floor * unit)
        direct = own * by_own[:, None]
        return direct + ((self.per != NONE) & self.free)[:, None] * (
            (values / np.where(unit == 0, 1.0, unit))[:, None] * direct[self.per]
        )
