"""A finished physical fit, with all that is needed to judge it or to refit it with fewer terms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torquefit.estimation.posterior import Posterior, Value
from torquefit.estimation.runs import Run
from torquefit.identify.physical.errors import torque_posterior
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
        ignored: (n,) the joints whose torque contradicts the others', and was left out.
        candidates: (P,) the terms that were left out for want of evidence.
        rival: The values from the rows that the positions resolve, if those are not all.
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
    ignored: np.ndarray
    candidates: np.ndarray
    rival: np.ndarray | None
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

    @property
    def lead(self) -> float:
        """How much earlier than the positions the torques were found to be, in s."""
        return float(self.estimate.values[self.linearisation.parameters.having("timing")][0])

    @cached_property
    def posterior(self) -> Posterior:
        """Of the model's parameters, apart from those that were fitted afterwards."""
        names = np.array(self.linearisation.parameters.names)
        found = torque_posterior(
            self.linearisation, self.estimate, self.runs, self.candidates, self.rival
        )
        moved = dict(zip(names[self.order].tolist(), names.tolist(), strict=True))
        found = replace(found, names=tuple(moved.get(name, name) for name in found.names))
        return found.only(set(found.names) - set(names[~np.isnan(self.later)]))

    def value(self, combination: np.ndarray, unit: str) -> Value:
        """The sum of the parameters with the factors `combination`, (P,)."""
        parameters, used = self.linearisation.parameters, np.flatnonzero(combination)
        found = self.posterior.of({parameters.names[i]: combination[i] for i in used}, unit)
        apart = found.source == "fixed" and not np.isnan(self.later[used]).all()
        # Rounded, so that a zero which a rotation has blurred is shown as zero.
        start = round(float(combination @ parameters.values), 14) + 0.0
        source = "apart" if apart else found.source
        return found._replace(value=float(combination @ self.values), start=start, source=source)

    def model(self, values: np.ndarray) -> PhysicalModel:
        """The model at `values`; it asks for a temperature only if it uses one."""
        thermal = self.linearisation.parameters.using("temperature")
        return replace(self.linearisation.model_at(values), thermal=bool(values[thermal].any()))
