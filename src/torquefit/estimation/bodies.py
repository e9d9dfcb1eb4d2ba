"""The parameter space of a fit that has rigid bodies in it."""

from dataclasses import dataclass

import numpy as np

from torquefit.estimation.convex import Prior
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.prior import known_covariance
from torquefit.estimation.space import Space


@dataclass(frozen=True)
class BodySpace(Space):
    """A space whose prior holds each body as a whole, and keeps it physically possible."""

    prior: Prior

    @classmethod
    def under(cls, parameters: ParameterSet, prior: Prior) -> "BodySpace":
        """With what the convex program leaves free."""
        free = prior.free & (prior.lower < prior.upper)
        arrays = {key: getattr(prior, key) for key in ("lower", "upper", "spread")}
        centre = prior.centre.copy()
        centre[prior.bodies] = prior.reference - prior.slack
        return cls.of(parameters, free=free, centre=centre, prior=prior, **arrays)

    def precision(self, values: np.ndarray) -> np.ndarray:
        return self.prior.derivatives(values)[1][np.ix_(self.searched, self.searched)]

    def known(self, values: np.ndarray) -> np.ndarray:
        return known_covariance(self.prior, values)[np.ix_(self.searched, self.searched)]
