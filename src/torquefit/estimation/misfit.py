"""The misfit test: what a fit leaves, against the log's noise, in size and in structure.

A right model leaves noise, which follows no signal and averages out. So each residual is averaged
in bins of each signal, such as the speed, and the stretches of the logs are asked whether they
agree on those means. With S_bs the sum in bin b over stretch s, and n_b the bin's rows,

    T = Σ_b Σ_{s≠t} S_bs S_bt / n_b

estimates the sum of squares that follows the signal. It is zero on average for noise of any
colour, since no stretch is multiplied with itself, and its terms give its own variance.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.estimation.folds import evenly
from torquefit.logs.recording import Finding
from torquefit.numerics.arrays import Array, Float

_BINS, _STRETCHES = 16, 24
_SIGNIFICANT = 5.0
"""Deviations of T. Noise passes that once in 10,000 times, and some hundred signals are tried."""
_PATTERNS = 8.0
"""A misfit that follows a signal, or drifts, is one curve, and is worth about so many measurements
however long the log. What the fit has absorbed of it is taken to be like what it has left."""
_FEWEST_BLOCKS = 12
"""The variance of fewer means would itself be mostly noise."""
SLOW_SECONDS = 0.25
"""Noise is long forgotten after this time."""
_MOST_CELLS = 120_000
NEGLIGIBLE = 0.01
"""A misfit below this share of what was to be explained is no reason for doubt."""


@dataclass(frozen=True)
class Misfit:
    """What a fit leaves of each of its k `outputs`. Sizes are root-mean-square, in their units.

    Attributes:
        size: Of the residual, over so many `rows`.
        noise: Of its part that changes freely from row to row.
        systematic: Of its part that follows a signal, mostly the one named in `follows`.
        drift: Of its part that outlasts a quarter of a second, where the rows have a time step.
        scale: Of what was to be explained.
        redundancy: How many neighbouring rows are worth one measurement.
    """

    outputs: tuple[str, ...]
    rows: Float[Array, " k"]
    size: Float[Array, " k"]
    noise: Float[Array, " k"]
    systematic: Float[Array, " k"]
    follows: tuple[str, ...]
    drift: Float[Array, " k"]
    scale: Float[Array, " k"]
    redundancy: Float[Array, " k"]

    @property
    def inflation(self) -> Float[Array, " k"]:
        """The variance of a mean over the rows, in multiples of that for independent noise."""
        lasting = np.maximum(self.systematic, self.drift)
        share = np.square(lasting / np.maximum(self.size, np.finfo(float).tiny))
        return np.maximum(self.redundancy, share * self.rows / _PATTERNS)

    @property
    def weights(self) -> Float[Array, " k"]:
        """What a squared residual counts in the log-likelihood. Misfit leaves more to the prior."""
        return 1 / (np.maximum(self.size**2, np.finfo(float).tiny ** 0.5) * self.inflation)

    @property
    def is_noise(self) -> bool:
        """Whether nothing that matters follows a signal or drifts."""
        return bool(2 * np.mean(np.maximum(self.systematic, self.drift) / self.scale) < NEGLIGIBLE)

    def findings(self, source: str, remedy: str) -> Iterator[Finding]:
        """A warning where most of the residual follows a signal, and a note where some does."""
        shown = self.systematic > NEGLIGIBLE * self.scale
        ruling = shown & (2 * self.systematic**2 > self.size**2)
        if (chosen := ruling if ruling.any() else shown).any():
            worst = sorted(
                np.flatnonzero(chosen), key=lambda i: -self.systematic[i] / self.scale[i]
            )
            ratio = (self.size / np.maximum(self.noise, NEGLIGIBLE * self.size))[worst[0]]
            causes = [f"that of {self.outputs[i]} follows {self.follows[i]}" for i in worst[:3]]
            evidence = (
                f"The error is {'mostly' if ruling.any() else 'partly'} systematic, at up to "
                f"{ratio:.1f} times the noise: {'; '.join(causes)}. The model lacks an effect, "
                "and the error bars are wider for it."
            )
            joints = tuple(self.outputs[i] for i in worst)
            yield Finding(
                "misfit", "warning" if ruling.any() else "note", source, evidence, remedy, joints
            )

    def facts(self) -> dict[str, dict[str, Any]]:
        """For metrics.json, by output."""
        columns = {key: value for key, value in vars(self).items() if key != "outputs"}
        return {
            name: {key: column[index] for key, column in columns.items()}
            for index, name in enumerate(self.outputs)
        }


def misfit_of(
    outputs: Sequence[str],
    residual: Float[Array, "rows k"],
    signals: Mapping[str, np.ndarray],
    scale: Float[Array, " k"],
    *,
    direction: np.ndarray | None = None,
    in_time: bool = True,
    step: float | None = None,
) -> Misfit:
    """Test a residual, which is NaN where it is not scored. The logs stand one after the other.

    Args:
        signals: By words such as "its speed": (rows, k), or (rows,) for all outputs alike.
        direction: (rows, k) the sign of the motion. Friction turns with it, so the residual is
            tested both as it is and times this.
        in_time: Whether neighbouring rows are close in time, as measured poses are not.
        step: The time between rows, in s.
    """
    scored = ~np.isnan(residual)
    rows = np.maximum(scored.sum(axis=0), 1).astype(float)
    size = np.sqrt(np.nansum(residual**2, axis=0) / rows)
    sample = evenly(np.flatnonzero(scored.any(axis=1)), _MOST_CELLS // len(outputs))
    bins = {words: _bins(np.asarray(values)[sample]) for words, values in signals.items()}
    shares, follows = np.zeros(len(outputs)), []
    for index, left in enumerate(residual[sample].T):
        kept = ~np.isnan(left)
        own = {words: each[kept, index % each.shape[1]] for words, each in bins.items()}
        turns = [] if direction is None else [direction[sample, index][kept]]
        shares[index], words = _structure(left[kept], own, [np.ones(kept.sum()), *turns])
        follows.append(words)
    noise, alike = size * np.sqrt(1 - shares), np.ones(len(outputs))
    if in_time:
        bends = np.abs(np.diff(residual, 2, axis=0))
        # The mean size of a second difference of normal noise is √(12 / π) deviations.
        mean = np.nansum(bends, axis=0) / np.maximum(np.isfinite(bends).sum(axis=0), 1)
        noise = np.minimum(noise, mean / np.sqrt(12 / np.pi))
        alike = redundancy(np.nan_to_num(residual[scored.any(axis=1)]))
    drift = np.zeros(len(outputs)) if step is None else _drift(residual, step)
    systematic = size * np.sqrt(shares)
    return Misfit(
        tuple(outputs), rows, size, noise, systematic, tuple(follows), drift, scale, alike
    )


def redundancy(residual: Float[Array, "rows k"]) -> Float[Array, " k"]:
    """How many neighbouring rows are worth one measurement: the integrated autocorrelation time.

    The variance of a mean over b rows is redundancy · σ² / b, once b exceeds it.
    """
    blocks = 2 ** np.arange(max(1, 1 + int(np.log2(max(len(residual), 1) / _FEWEST_BLOCKS))))
    # The largest of several estimates is too large, by about half the deviation of each.
    spreads = (
        _spreads(residual, blocks) / (1 + np.sqrt(blocks / max(len(residual), 1) / 2))[:, None]
    )
    return np.maximum(spreads.max(axis=0) / np.maximum(spreads[0], np.finfo(float).tiny), 1.0)


def _spreads(residual: np.ndarray, blocks: Iterable[int]) -> np.ndarray:
    """For each length b of a block, b times the variance of the blocks' means."""
    sums = np.cumsum(residual, axis=0)
    return np.array([np.diff(sums[::block], axis=0).var(axis=0) / block for block in blocks])


def _drift(residual: Float[Array, "rows k"], step: float) -> Float[Array, " k"]:
    """What the means over `SLOW_SECONDS` have beyond those over an eighth of it, and chance.

    Noise is forgotten within the shorter time, and so averages out between the two.
    """
    long = max(round(SLOW_SECONDS / step), 4)
    if (count := len(residual) // long) < _FEWEST_BLOCKS:
        return np.zeros(residual.shape[1])
    quick, slow = _spreads(np.nan_to_num(residual), (max(long // 8, 1), long))
    excess = np.maximum(slow - quick * (1 + 2 * np.sqrt(2 / count)), 0) / long
    return np.sqrt(excess / np.maximum(np.isfinite(residual).mean(axis=0), 1 / len(residual)))


def _bins(values: np.ndarray) -> np.ndarray:
    """(rows, k or 1) the quantile of each value within its column, from 0 to `_BINS` − 1."""
    columns = np.nan_to_num(values.reshape(len(values), -1).T)
    edges = np.quantile(columns, np.arange(1, _BINS) / _BINS, axis=1).T
    return np.column_stack([e.searchsorted(c) for e, c in zip(edges, columns, strict=True)])


def _structure(
    residual: np.ndarray, bins: Mapping[str, np.ndarray], factors: Sequence[np.ndarray]
) -> tuple[float, str]:
    """The share of one output's squares that follows signals, and the signal that explains most.

    The strongest signal is taken out first, so that one which only resembles it counts nothing.
    """
    if len(residual) < _STRETCHES or not (total := residual @ residual):
        return 0.0, ""
    stretch = np.arange(len(residual)) * _STRETCHES // len(residual)
    tests = [(words, own, factor) for words, own in bins.items() for factor in factors]
    explained, first = 0.0, ""
    while tests:
        found = [(*_agreement(residual * t[2], t[1], stretch), t) for t in tests]
        found = sorted((each for each in found if each[0]), key=lambda each: -each[0])
        if not found:
            break
        squares, means, (words, own, factor) = found[0]
        explained, first = explained + squares, first or words
        residual, tests = residual - means[own] * factor, [each[2] for each in found[1:]]
    return min(explained / total, 1.0), first


def _agreement(residual: np.ndarray, bins: np.ndarray, stretch: np.ndarray) -> tuple[float, Any]:
    """T, or 0 if noise could have given it, and the mean in each bin."""
    cells, shape = stretch * _BINS + bins, (_STRETCHES, _BINS)
    sums = np.bincount(cells, residual - residual.mean(), np.prod(shape)).reshape(shape)
    counts = np.maximum(np.bincount(bins, minlength=_BINS), 1)
    products = sums / counts @ sums.T
    np.fill_diagonal(products, 0.0)
    squares, deviation = products.sum(), np.sqrt(2 * np.square(products).sum())
    return float(squares * (squares > _SIGNIFICANT * deviation)), sums.sum(axis=0) / counts
