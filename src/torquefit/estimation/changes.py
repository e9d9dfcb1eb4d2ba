"""What differs between two fits by more than their posteriors allow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from torquefit.estimation.posterior import Posterior

SIGNIFICANT = 4.0
"""Standard errors. Some fifty quantities are tested at once, and their errors are estimates."""
_NEGLIGIBLE = 0.02
"""A smaller share of a quantity's size is no news, however well it is measured."""


@dataclass(frozen=True)
class Change:
    """One quantity in two models, with the standard error of its difference.

    `kind` is "payload", "friction", "inertia", "geometry" or "parameter". Only the difference of a
    payload or of the geometry is known, so its `before` is 0. `detail` is the speed of a friction,
    the link of a payload, or words for a parameter of the geometry.
    """

    kind: str
    name: str
    before: float
    after: float
    error: float
    unit: str
    detail: str = ""

    @property
    def significance(self) -> float:
        """The difference in standard errors; infinite if both values were stated."""
        difference, size = abs(self.after - self.before), max(abs(self.after), abs(self.before))
        if difference <= _NEGLIGIBLE * size + 1e-9:
            return 0.0
        return difference / self.error if self.error else np.inf


def parameter_changes(
    pairs: Mapping[str, tuple[float, float, str]], *posteriors: Posterior | None
) -> list[Change]:
    """For each name with its value before and after, and its unit. A term that a fit lacks is 0."""
    variances = np.zeros(len(pairs))
    for each in filter(None, posteriors):
        variances += each.covariance_of(list(pairs)).diagonal().clip(min=0)
    return [
        Change("parameter", name, float(before), float(after), float(np.sqrt(variance)), unit)
        for (name, (before, after, unit)), variance in zip(pairs.items(), variances, strict=True)
        if before or after
    ]
