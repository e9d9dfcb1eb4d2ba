"""Reading the named columns of a log for a learned system."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torquefit.errors import notice
from torquefit.logs.lines import Lacking, with_keys
from torquefit.logs.read import LogSource, read_signals
from torquefit.logs.recording import Signals
from torquefit.robot.setup.root import Setup


def read_log(source: LogSource, columns: Sequence[str], setup: Setup, step: float = 1.0) -> Signals:
    """`columns` of `source`. If it has no time at all, its rows are taken `step` seconds apart."""
    try:
        log = read_signals(source, columns, setup=setup)
        return log if setup.log.clock == "logged" else replace(log, time=_unrounded(log.time))
    except Lacking as error:
        if error.what != "time":
            raise
    log = read_signals(source, columns, setup=with_rate(setup, 1 / step))
    notice(f"{log.source}: has no time column, so its rows are taken to be {step:g} s apart.")
    return log


def _unrounded(time: np.ndarray) -> np.ndarray:
    """The even clock behind `time`, if the stamps differ from one only by their rounding.

    At 50 kHz, six decimals would pass for a jitter of 5% and spoil a precise model.
    """
    if len(time) < 20:
        return time
    index = np.arange(len(time))
    step, first = np.polyfit(index, time, 1)
    error, last = np.abs(first + step * index - time).max(), time[-20:]
    digits = 10.0 ** (np.floor(np.log10(0.6 * step)) - np.arange(6))
    grains = [d for d in digits if np.allclose(last / d, np.rint(last / d), rtol=0, atol=1e-3)]
    if np.array_equal(last, last.astype(np.float32)):
        grains.append(np.spacing(np.float32(np.abs(time).max())))
    return first + step * index if 1e-6 * step < error < 0.75 * max(grains, default=0) else time


def with_rate(setup: Setup, rate: float) -> Setup:
    """`setup` for logs that are sampled at `rate` Hz."""
    return with_keys(setup, {"log": {"rate": rate}})
