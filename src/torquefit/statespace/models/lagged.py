"""Discrete-time networks on past rows: the static MLP, NARX, and direct multi-step forecasts."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from torquefit.codegen import native
from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.stored import stored
from torquefit.statespace.models.core import AffineNetwork
from torquefit.statespace.models.series import Series, Windows


@stored("lagged_model")
class LaggedModel(eqx.Module):
    """The next `horizon` rows of y from the last `lag` rows of y and u and the coming inputs.

    No lag gives thesis (5.56), and a horizon of 1 gives NARX. Of the direct forecasts of sec.
    3.5.5, the multi-output model has one map for all rows, and the multi-model one for each.
    Beyond the horizon, a forecast starts from the forecast before it.
    """

    maps: tuple[AffineNetwork, ...]
    lag: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    hold = "constant"

    def forecast(
        self,
        outputs: Float[Array, "*batch lag outputs"],
        inputs: Float[Array, "*batch rows inputs"],
    ) -> Float[Array, "*batch horizon outputs"]:
        """`inputs` has the `lag` rows of `outputs`, and then those of the horizon."""
        batch = inputs.shape[:-2]
        values = jnp.concatenate([outputs.reshape(*batch, -1), inputs.reshape(*batch, -1)], -1)
        # A multi-model's map is too narrow to read the inputs after its own row.
        parts = [each(values[..., : each.matrix.shape[1]]) for each in self.maps]
        return jnp.concatenate(parts, axis=-1).reshape(*batch, self.horizon, -1)

    def remember(
        self, past: Float[Array, "lag outputs"], new: Float[Array, "rows outputs"]
    ) -> Float[Array, "lag outputs"]:
        """The last `lag` rows of `past` followed by `new`."""
        return jnp.concatenate([past, new])[len(new) :]

    def run(self, series: Series, windows: Windows, warmup: int) -> np.ndarray:
        """Free-run outputs at `windows.rows`. Only the first `warmup` outputs of each are read."""
        parts = []
        for rows in windows.slices():
            inputs, measured = series.inputs[rows], series.outputs[rows][:warmup]
            early = self._blocks(inputs[:warmup], measured, 0, None) if warmup else measured
            past = np.where(np.isnan(measured), early, measured)
            late = self._blocks(inputs, np.full_like(series.outputs[rows], np.nan), len(past), past)
            parts += [early, late]
        return np.concatenate(parts)

    def one_step(self, series: Series) -> np.ndarray:
        """Each block of `horizon` rows from the measurements before it, for one record."""
        return self._blocks(series.inputs, series.outputs, 0, None)

    def _blocks(
        self, inputs: np.ndarray, measured: np.ndarray, first: int, past: np.ndarray | None
    ) -> np.ndarray:
        """Forecasts from row `first` on. Measurements, where there are any, replace them."""
        count, width = len(inputs) - first, measured.shape[1]
        if count == 0:
            return np.empty((0, width))
        past = np.zeros((1, width)) if past is None or not len(past) else past
        past = past[np.clip(np.arange(len(past) - self.lag, len(past)), 0, None)]
        begins = np.arange(first, len(inputs), self.horizon)[:, None]
        rows = np.clip(begins + np.arange(-self.lag, self.horizon), 0, len(inputs) - 1)
        _, forecasts = _run(self, past, (inputs[rows], measured[rows[:, self.lag :]]))
        return forecasts.reshape(-1, width)[:count]


def _block(model: LaggedModel, past: Float[Array, "lag outputs"], row: tuple) -> tuple:
    inputs, measured = row
    forecast = model.forecast(past, inputs)
    return model.remember(past, jnp.where(jnp.isnan(measured), forecast, measured)), forecast


_run = native.scan_rows(_block)
