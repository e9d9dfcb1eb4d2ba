"""A prediction beside what its log measured."""

from typing import NamedTuple

import numpy as np
import polars as pl

from torquefit.errors import InputError
from torquefit.estimation.runs import usable_rows
from torquefit.identify.scoring import joint_mean
from torquefit.logs.read import LogSource, logged_channels, read_recording
from torquefit.numerics.metrics import nrmse, rmse
from torquefit.robot.setup.root import SetupSource, load_setup
from torquefit.statespace.models.system import LearnedSystem
from torquefit.storage.model_file import ModelFile
from torquefit.tables import Table
from torquefit.workflows.sources import remembered
from torquefit.workflows.system_logs import read_log


class Measured(NamedTuple):
    """The outputs `names` along `time`, each (rows, outputs). `measured` is NaN if not scored."""

    names: tuple[str, ...]
    time: np.ndarray
    predicted: np.ndarray
    measured: np.ndarray

    @property
    def rmse(self) -> np.ndarray:
        return rmse(self.predicted, self.measured)

    @property
    def nrmse(self) -> np.ndarray:
        return nrmse(self.predicted, self.measured)

    def table(self) -> Table:
        """The errors by output."""
        rows = [*zip(self.names, self.rmse, self.nrmse, strict=True)]
        note = "NRMSE is the RMSE over the standard deviation of the measurement in this log."
        mean = ("mean", None, joint_mean(self.nrmse))
        return Table("Error on this log", ("Output", "RMSE", "NRMSE"), [*rows, mean], note)


def beside_measurement(
    stored: ModelFile, log: LogSource, frame: pl.DataFrame, setup: SetupSource, warmup: int | None
) -> Measured | None:
    """`frame`, as `predict` gave it for `log`, with the measured outputs, if there are any."""
    settings, model = load_setup(setup, remembered(stored)), stored.model
    try:
        if isinstance(model, LearnedSystem):
            names = model.outputs.names
            measured = read_log(log, names, settings, model.step).values.copy()
            measured[: warmup or 0] = np.nan
        else:
            channel = "tau" if stored.gives_torque else "q"
            names = tuple(f"{channel}_{joint}" for joint in model.joints)
            if names[0] not in frame or channel not in logged_channels(log, stored.robot, settings):
                return None
            need = ("q", channel)
            recording = read_recording(log, stored.robot, settings, need=need, joints=model.joints)
            use = usable_rows(recording) if stored.gives_torque else recording.usable
            measured = np.where(use[:, None], recording.channels[channel], np.nan)
    except InputError:  # The prediction did not need these columns, and stands without them.
        return None
    predicted = frame.select(pl.col(list(names))).to_numpy()
    if len(measured) != len(predicted):
        return None
    measured[np.isnan(predicted)] = np.nan
    if np.isfinite(measured).any(axis=1).sum() < 2:
        return None
    return Measured(names, frame["time"].to_numpy(), predicted, measured)
