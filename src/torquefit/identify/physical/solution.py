"""A finished physical fit, with all that is needed to judge it or to refit it with fewer terms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.estimation.runs import Run
from torquefit.identify.physical.estimator import Estimate, linear_only
from torquefit.identify.physical.linearise import Linearisation
from torquefit.models.physical import PhysicalModel


@dataclass(frozen=True)
class Solution:
    """The estimate, and what was fitted after it without changing it.

    Attributes:
        runs: The logs, weighted as the estimate saw them.
        strength: The prior's chosen strength; None if no body was free.
        tool: Whether the last link was held more loosely than the others.
        sliding: Whether the estimate rests on the rows of clear sliding alone.
        lead: How much earlier than the positions the torques were found to be, in s.
        ignored: (n,) the joints whose torque contradicts the others', and was left out.
        later: (P,) values that were fitted afterwards on all rows, and NaN elsewhere.
        order: (P,) where each value stands in the estimate. Dry friction that holds at rest is
            estimated as `coulomb`, and becomes `memory`.
    """

    linearisation: Linearisation
    estimate: Estimate
    runs: tuple[Run, ...]
    strength: float | None
    tool: bool
    sliding: bool
    lead: float
    ignored: np.ndarray
    later: np.ndarray
    order: np.ndarray

    def finished(self, values: np.ndarray) -> np.ndarray:
        """The model's values, (P,), for those of an estimate."""
        return np.where(np.isnan(self.later), values[self.order], self.later)

    @property
    def values(self) -> np.ndarray:
        """(P,) the result."""
        return self.finished(self.estimate.values)

    @cached_property
    def by_fold(self) -> np.ndarray:
        """(folds, P) the estimate's values without each fold."""
        return np.array(self.estimate.by_fold(free=linear_only(self.linearisation, self.estimate)))

    def model(self, values: np.ndarray) -> PhysicalModel:
        """The model at `values`; it asks for a temperature only if it uses one."""
        thermal = self.linearisation.parameters.using("temperature")
        return replace(self.linearisation.model_at(values), thermal=bool(values[thermal].any()))
