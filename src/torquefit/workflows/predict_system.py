"""`predict` for a learned system."""

import numpy as np
import polars as pl

from torquefit.errors import InputError, notice
from torquefit.logs.read import LogSource
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import SetupSource, load_setup
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.system import LearnedSystem
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.system_logs import read_log


@float64
def predict_system(
    stored: ModelFile,
    log: LogSource,
    *,
    warmup: int | None = None,
    one_step: bool = False,
    details: bool = False,
    setup: SetupSource = None,
) -> pl.DataFrame:
    """`time` and each output, in the log's units, with one row for each row of `log`.

    Args:
        warmup: The measured outputs of so many first rows set the initial state.
        one_step: Predict each row from all measured outputs before it.
        details: Add `<output>_spread`, the standard deviation among the ensemble's members.
    """
    model: LearnedSystem = stored.model
    warmup = warmup or 0
    if warmup < 0:
        raise InputError(f"--warmup is {warmup}. Give a number of rows, 0 or more.")
    inputs, outputs = model.inputs.names, model.outputs.names
    wanted = outputs if warmup or one_step else ()
    signals = read_log(log, (*inputs, *wanted), load_setup(setup, stored.setup), model.step)
    drive, measured = np.hsplit(signals.values, [len(inputs)])
    if not wanted:
        measured = np.full((len(drive), len(outputs)), np.nan)
        first = model.members[0]
        if isinstance(first, RecursiveModel) and first.known is None:
            notice(
                "The run starts from the average state of training. To start from the measured "
                f"outputs, give --warmup {model.warmup}."
            )
    elif np.isnan(measured if one_step else measured[:warmup]).all():
        raise InputError(
            f"{signals.source}: {', '.join(outputs)} has no value in the rows that are to set the "
            "state. Fill them in, or predict without --warmup and --one-step."
        )
    empty = np.isnan(drive)
    if empty.all(axis=0).any():
        raise InputError(
            f"{signals.source}: the input {inputs[empty.all(axis=0).argmax()]} is empty."
        )
    if empty.any():
        notice(f"{signals.source}: {empty.sum()} input cells are empty, and are interpolated.")
    prediction = model.predict(
        signals.time, drive, measured, warmup=warmup, one_step=one_step, source=signals.source
    )
    columns = {"time": signals.time if signals.stamps is None else signals.stamps}
    columns |= dict(zip(outputs, prediction.outputs.T, strict=True))
    if details:
        columns |= {f"{n}_spread": s for n, s in zip(outputs, prediction.spread.T, strict=True)}
    return pl.DataFrame(columns)
