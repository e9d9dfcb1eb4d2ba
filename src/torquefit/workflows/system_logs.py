"""Reading the named columns of a log for a learned system."""

from collections.abc import Sequence

from torquefit.errors import InputError, notice
from torquefit.logs.read import LogSource, read_signals
from torquefit.logs.recording import Signals
from torquefit.robot.setup.root import Setup, load_setup


def read_log(source: LogSource, columns: Sequence[str], setup: Setup, step: float = 1.0) -> Signals:
    """`columns` of `source`. If it has no time at all, its rows are taken `step` seconds apart."""
    try:
        return read_signals(source, columns, setup=setup)
    except InputError as error:
        if "has no time column" not in str(error):
            raise
    log = read_signals(source, columns, setup=with_rate(setup, 1 / step))
    notice(f"{log.source}: has no time column, so its rows are taken to be {step:g} s apart.")
    return log


def with_rate(setup: Setup, rate: float) -> Setup:
    """`setup` for logs that are sampled at `rate` Hz."""
    stated = setup.stated()
    return load_setup({**stated, "log": {**stated.get("log", {}), "rate": rate}})
