"""The normal equations of any fit, kept apart by output and by fold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torquefit.estimation.arrowhead import Arrowhead
from torquefit.estimation.linear import FoldSums, in_pieces
from torquefit.numerics.arrays import Array, Float, Int


@dataclass(frozen=True)
class Normal:
    """Sums of J = ∂predicted/∂x and r = measured − predicted, for each fold and each of k outputs.

    So any weighting, folds and parameters can be solved and scored without another pass.

    Attributes:
        values: (P,) the coordinates about which the model was linearised.
        columns: For each output, the parameters that it depends on; `sums` has its [J r].
        counts: (folds, k) how many rows count.
        drives: Groups of parameters that share no output with another group.
    """

    values: np.ndarray
    columns: Sequence[np.ndarray]
    sums: Sequence[FoldSums]
    counts: np.ndarray
    drives: Sequence[np.ndarray] = ()
    _systems: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        values: Float[Array, " p"],
        jacobians: Iterable[tuple[np.ndarray, np.ndarray]],
        residual: Float[Array, "rows k"],
        fold: Int[Array, " rows"],
    ) -> "Normal":
        """From each output's columns and its J, (rows, columns). A NaN residual does not count."""
        folds, columns, sums = int(fold.max()) + 1, [], []
        for (own, jacobian), left in zip(jacobians, residual.T, strict=True):
            columns.append(own)
            sums.append(FoldSums.empty(folds, len(own)))
            for each, rows in in_pieces(np.where(np.isnan(left), -1, fold), len(fold)):
                if each >= 0:
                    sums[-1].add(each, np.column_stack([jacobian[rows], left[rows]]))
        counts = [np.bincount(fold, ~np.isnan(left), folds) for left in residual.T]
        return cls(values, columns, sums, np.transpose(counts))

    def system(
        self, weights: Float[Array, " k"], without: int | None = None
    ) -> tuple[Float[Array, "p p"], Float[Array, " p"]]:
        """Σ w JᵀJ and Σ w Jᵀr over all folds but `without`."""
        size = len(self.values)
        gram, slope = np.zeros((size, size)), np.zeros(size)
        for weight, columns, sums in zip(weights, self.columns, self.sums, strict=True):
            total = weight * sums.total(without)
            gram[np.ix_(columns, columns)] += total[:-1, :-1]
            slope[columns] += total[:-1, -1]
        return gram, slope

    def arrowhead(self, weights: np.ndarray, without: int | None = None) -> tuple[Arrowhead, Any]:
        """`system` with its zeros known. It is kept, as cross-validation asks for it many times."""
        if self._systems.get("weights") != weights.tobytes():
            self._systems.clear()
            self._systems["weights"] = weights.tobytes()
        if without not in self._systems:
            gram, slope = self.system(weights, without)
            self._systems[without] = Arrowhead.of(gram, self.drives), slope
        return self._systems[without]

    def squares(self, values: np.ndarray | None = None) -> Float[Array, "folds k"]:
        """The sum of squared residuals at `values`, by the linearised model."""
        step = np.zeros_like(self.values) if values is None else values - self.values
        pairs = zip(self.sums, self.columns, strict=True)
        return np.stack([sums.squares(step[columns]) for sums, columns in pairs], axis=1)

    @property
    def rows(self) -> Float[Array, " k"]:
        """How many rows count for each output, or 1 for none."""
        return np.maximum(self.counts.sum(axis=0), 1)

    def variance(self, values: np.ndarray | None = None) -> Float[Array, " k"]:
        """The mean squared residual at `values`."""
        return self.squares(values).sum(axis=0) / self.rows
