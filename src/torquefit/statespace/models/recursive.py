"""A state-space network together with its way of finding a state to start from."""

import equinox as eqx
import numpy as np

from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.stored import stored
from torquefit.statespace.models.conditions import Witness
from torquefit.statespace.models.core import StateSpace
from torquefit.statespace.models.rollout import SIZES, rollout
from torquefit.statespace.models.series import Series, Windows
from torquefit.statespace.models.start import Encoder, StatePrior, fit_states, observe

MAX_FITTED_ROWS = 1000
"""Of a longer warm-up only the end is fitted; a model's drift would spoil a fit to all of it."""


@stored("recursive_model")
class RecursiveModel(eqx.Module):
    """Starts from `known` if there is one, else from the `encoder`, else from a fitted state.

    `drift` is the observer's process noise, per second. `witness` holds the matrices with which
    training kept a stability condition.
    """

    system: StateSpace
    prior: StatePrior
    encoder: Encoder | None = None
    known: Float[Array, " states"] | None = None
    drift: float = 0.0
    witness: Witness | None = None

    @property
    def hold(self) -> str:
        return self.system.hold

    @property
    def rest(self) -> Float[Array, "... states"]:
        """The state to start from when no output is known."""
        return np.asarray(self.prior.mean if self.known is None else self.known)

    def run(self, series: Series, windows: Windows, warmup: int) -> Float[Array, "rows outputs"]:
        """Free-run outputs at `windows.rows`. Only the first `warmup` outputs of each are read."""
        if self.known is not None or warmup == 0:
            return rollout(self.system, series, windows, np.tile(self.rest, (len(windows), 1)))[1]
        heads = windows.heads(warmup)
        if warmup > MAX_FITTED_ROWS or self.encoder is not None:
            return self._run_in_parts(series, windows, heads)
        starts = fit_states(self.system, self.prior, series, heads)
        return rollout(self.system, series, windows, starts)[1]

    def _run_in_parts(
        self, series: Series, windows: Windows, heads: Windows
    ) -> Float[Array, "rows outputs"]:
        """Begin the free run late in the warm-up; the rows before get a fit of their own."""
        if self.encoder is None:
            skipped = np.maximum(heads.lengths - MAX_FITTED_ROWS, 0)
            ends = Windows(heads.firsts + skipped, heads.lengths - skipped)
            starts = fit_states(self.system, self.prior, series, ends)
        else:
            skipped = heads.lengths - 1
            starts = self.encoder(series.only(heads), heads.firsts + skipped)
        early = fit_states(self.system, self.prior, series, heads.heads(MAX_FITTED_ROWS))
        outputs = np.empty((windows.lengths.sum(), self.system.outputs))
        outputs[Windows(windows.offsets, heads.lengths).rows] = rollout(
            self.system, series, heads, early
        )[1]
        rest = windows.lengths - skipped
        outputs[Windows(windows.offsets + skipped, rest).rows] = rollout(
            self.system, series, Windows(windows.firsts + skipped, rest), starts
        )[1]
        return outputs

    def one_step(self, series: Series) -> Float[Array, "rows outputs"]:
        """Each row's outputs from the measurements in the rows before it, for one record."""
        if self.encoder is None:
            return observe(self.system, self.prior, self.drift, series, series.records)
        first, causal = Windows(np.array([0]), np.array([1])), series.held_forward()
        outputs = [rollout(self.system, series, first, self.rest[None])[1]]
        for begin in range(0, len(series) - 1, SIZES[-2]):
            rows = np.arange(begin, min(begin + SIZES[-2], len(series) - 1))
            pairs = Windows(rows, np.full(len(rows), 2))
            outputs.append(rollout(self.system, series, pairs, self.encoder(causal, rows))[1][1::2])
        return np.concatenate(outputs)
