"""Faults in one channel that can be read in only one way: spikes, wrapped angles and signs.

Drives send a negative number wrapped around, or as a magnitude beside a sign bit.
"""

from collections.abc import Iterator

import numpy as np

from torquefit.numerics.arrays import JointRows

ABSURD = 1e12  # No position, speed or torque in SI is this large; such a cell is a garbled one.
_BLOCK = 2**15  # Rows per pass, few enough to stay in the cache.
_REACH = 8  # Rows on each side that show how much the signal usually bends.
_WIDEST = 3  # Rows. A longer excursion could be real motion or a real torque.
_FLOOR = 0.02  # Of the channel's range: a smaller spike does no harm.
_PLAIN, _SMALL = 8, 50  # Usual bends that a large spike exceeds, and that a small one must.
_NOISE = 4  # Median bends, which are 6.6 standard deviations of white noise.
_OUTSIDE = 2.0  # Ranges from a torque's middle: no real acceleration takes it so far.
_TURN = (1.6 * np.pi, 2.02 * np.pi)  # A wrap is a full turn, less the motion in one step.
_BITS = {"wrap": (8, 12, 16, 24, 32), "sign_bit": (7, 10, 11, 15, 31)}  # Those of drives in use.
_JUMP = 0.6  # Of the level: a step this large is a change of sign, which decoding must remove.
_SMOOTH = 0.35  # Of the level: no step is this large once the values are decoded.
_NEAR_ZERO = 0.05  # Of the level: a signal that changes sign comes this close to zero.
_FEWEST = 10  # Negative values. Fewer are spikes.


def screen(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """The rows that bend far more than usual or are rare zeros, and whether all cells are plain.

    This is the only pass that a clean channel costs.
    """
    suspects, plain = [np.zeros(0, int)], True
    scratch = np.empty((2, min(len(values), _BLOCK + 2)))
    for start in range(0, len(values), _BLOCK):
        block = values[max(0, start - 2) : start + _BLOCK]
        if len(block) < 2 * _REACH:
            plain &= bool((np.abs(block) < ABSURD).all())
            continue
        with np.errstate(all="ignore"):
            step = np.subtract(block[1:], block[:-1], out=scratch[0, : len(block) - 1])
            bend = np.subtract(step[1:], step[:-1], out=scratch[1, : len(block) - 2])
        largest = max(bend.max(), -bend.min())
        plain &= bool(largest < ABSURD and abs(block[0]) < ABSURD)
        sample = np.sort(np.fmax(np.abs(bend[:: 1 + len(bend) // 1000]), 0))
        limit = 2.5 * sample[int(0.95 * len(sample))]
        if 0 < np.count_nonzero(zeros := block[1:-1] == 0) < len(block) / 50:
            suspects.append(np.flatnonzero(zeros) + max(0, start - 2) + 1)
        if not largest <= limit:
            suspects.append(np.flatnonzero(np.abs(bend) > limit) + max(0, start - 2) + 1)
    return np.concatenate(suspects), plain


def resolution(values: np.ndarray) -> float:
    """The least distance between two levels of a channel; 0 if it has fewer than three."""
    sample = values[:: 1 + len(values) // 20_000]
    levels = np.unique(sample[np.isfinite(sample)])
    return float(np.diff(levels).min()) if len(levels) > 2 else 0.0


def spikes(values: np.ndarray, suspects: np.ndarray, *, steps: bool, pulses: bool) -> np.ndarray:
    """Runs of up to three rows that leave the signal and come straight back to it.

    A run is a spike if it lies much further from the line between its neighbours than the signal
    bends anywhere near it once the run is put on that line. A step or a kink fails that test.

    A torque `steps` when its joint starts, which may be in the first row, and in a slow log it
    `pulses` for one row. There, only a zero or a value far outside its range is a spike.
    """
    if not len(suspects):
        return suspects
    rows = len(values)
    sample = values[:: 1 + rows // 2000]
    known = sample[np.isfinite(sample)]
    low, high = np.percentile(known, [2, 98]) if len(known) else (0.0, 0.0)
    tick = resolution(values)
    floor = max(_FLOOR * (high - low), 2.5 * tick, 2e-3)
    noise = _NOISE * _median_bend(values)

    def implausible(
        rows: np.ndarray, centre: float = (low + high) / 2, span: float = high - low
    ) -> np.ndarray:
        return rows[(values[rows] == 0) | (np.abs(values[rows] - centre) > _OUTSIDE * span)]

    ends = _at_ends(values, floor)
    found = [implausible(ends) if steps else ends]
    for width in range(1, _WIDEST + 1):
        starts = suspects[suspects + width < rows]
        window = starts[:, None] + np.arange(-_REACH, width + _REACH)
        around = np.where((window >= 0) & (window < rows), values[window % rows], np.nan)
        run = slice(_REACH, _REACH + width)
        before, after = around[:, [_REACH - 1]], around[:, [_REACH + width]]
        line = before + (after - before) * np.arange(1, width + 1) / (width + 1)
        distance = np.abs(around[:, run] - line).min(1)
        zero = (around[:, run] == 0).all(1)  # A lost packet, which needs less proof.
        around[:, run] = line
        bends = np.nan_to_num(np.abs(np.diff(around, 2, axis=1)))
        # The larger of the closest bends and the quieter side: a second spike may be near.
        sides = np.minimum(bends[:, : _REACH - 1].max(1), bends[:, -_REACH + 1 :].max(1))
        usual = np.maximum(sides, bends[:, _REACH - 3 : _REACH + width + 1].max(1))
        # The noise of a coarse sensor meets zero now and then, also between quiet rows.
        lost = np.maximum(2 * usual + floor, noise)
        far = distance > np.where(zero, lost, _PLAIN * usual + 10 * floor)
        far |= (distance > _SMALL * np.maximum(usual, tick)) & (distance > floor)
        # A torque that ripples bends a lot, yet stays clear of zero.
        low, high = np.fmin.reduce(around, 1), np.fmax.reduce(around, 1)
        far |= zero & (np.maximum(low, -high) > high - low + floor)
        found.append((starts[far, None] + np.arange(width)).ravel())
    spiked = np.unique(np.concatenate(found))
    return implausible(spiked) if pulses else spiked


def _median_bend(values: np.ndarray) -> float:
    """The median size of the second difference, over a spread of the rows."""
    rows = np.arange(1, len(values) - 1, 1 + len(values) // 2000)
    bends = np.abs(values[rows + 1] - 2 * values[rows] + values[rows - 1])
    known = bends[np.isfinite(bends)]
    return float(np.median(known)) if len(known) else 0.0


def _at_ends(values: np.ndarray, floor: float) -> np.ndarray:
    """The first or last row, if far from where its neighbours point: often a row of zeros."""
    ends = []
    for row, inward in ((0, values[:_REACH]), (len(values) - 1, values[: -_REACH - 1 : -1])):
        bends = np.abs(np.diff(inward, 2))
        if bends[0] > 20 * bends[1:].max() + 10 * floor:
            ends.append(row)
    return np.array(ends, int)


def unwrap(angles: np.ndarray, suspects: np.ndarray, lower: float, upper: float) -> np.ndarray:
    """Undo, in place, the jumps of an angle that is kept within one turn; return their rows.

    The first value stays, unless a whole turn from it keeps the angle within the joint's limits.
    """
    if not len(suspects) or not (np.abs(angles[suspects] - angles[suspects - 1]) > np.pi).any():
        return np.zeros(0, int)
    rows = np.flatnonzero(np.isfinite(angles))
    steps = np.diff(angles[rows])
    jumps = np.flatnonzero((np.abs(steps) > _TURN[0]) & (np.abs(steps) < _TURN[1]))
    # Degrees taken for radians also move by 2π in a step, but they do not stay within it.
    if not len(jumps) or np.ptp(np.percentile(angles[rows], [0.5, 99.5])) > _TURN[1]:
        return np.zeros(0, int)
    turns = np.zeros(len(angles))
    turns[rows[jumps + 1]] = -np.sign(steps[jumps])
    angles += 2 * np.pi * np.cumsum(turns)
    low, high = np.nanmin(angles), np.nanmax(angles)
    fitting = (
        turn for turn in (0, -2 * np.pi, 2 * np.pi) if lower <= low + turn <= high + turn <= upper
    )
    angles += next(fitting, 0)
    return rows[jumps + 1]


def decoded(values: np.ndarray, how: str, level: float) -> np.ndarray:
    """Signed values. With "wrap", −x was logged as level − x; with "sign_bit", as level + x."""
    if how == "wrap":
        return np.where(values >= level / 2, values - level, values)
    return np.where(values >= level, level - values, values)


def _levels(values: np.ndarray, how: str) -> Iterator[float]:
    """Powers of two in the log's own counts, or in counts that were scaled before logging."""
    levels = np.unique(values[np.isfinite(values)])
    gaps = np.diff(levels)
    tick = resolution(levels)
    if tick:  # Many gaps together give the count's size in spite of rounding.
        close = gaps[gaps < 8 * tick]
        tick = float(close.sum() / np.round(close / tick).sum())
    exact = [10.0**-digits for digits in range(5) if tick > 0.99 * 10.0**-digits]
    for size in (*exact, tick):
        yield from (float(f"{size * 2**bits:.10g}") for bits in _BITS[how] if size)


def find_encoding(values: JointRows) -> tuple[str, float, np.ndarray] | None:
    """How the negative `values` were logged, if not as such: a key, its level, and the joints."""
    sample = values[: 2**18]
    sample = sample[np.isfinite(sample).all(1)]
    if len(sample) < 20 or sample.min() < 0:
        return None
    top, largest_step = sample.max(), np.abs(np.diff(sample, axis=0)).max()
    best = None
    for how in _BITS:
        for level in _levels(sample, how):
            if not (level / 2 <= top < level if how == "wrap" else level <= top < 2 * level):
                continue
            signed = decoded(sample, how, level)
            steps = np.abs(np.diff(signed, axis=0))
            crosses = largest_step > _JUMP * level and np.abs(signed).min() < _NEAR_ZERO * level
            # A joint that only ever pulls one way has no jump, but 65,000 mA speaks for itself.
            rim = how == "wrap" and level in (2**16, 2**32)
            rim = rim and np.abs(signed).max() < _SMOOTH * level and not np.any(sample % 1)
            often = np.sum(signed != sample) >= _FEWEST
            if (crosses or rim) and often and steps.max() < _SMOOTH * level:
                found = (float(steps.sum()), how, level, (signed != sample).any(0))
                best = min(best or found, found, key=lambda each: each[0])
    return best[1:] if best else None
