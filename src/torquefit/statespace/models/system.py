"""A learned system as a model file holds it: an ensemble, in the units of the log."""

from collections.abc import Sequence
from dataclasses import dataclass

import equinox as eqx
import jax
import numpy as np

from torquefit.errors import InputError, notice
from torquefit.numerics.arrays import Array, Float
from torquefit.numerics.stored import stored
from torquefit.statespace.models.core import DIVERGED
from torquefit.statespace.models.lagged import LaggedModel
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.series import Series, bridge

Member = RecursiveModel | LaggedModel

MAX_STEP_RATIO = 1000
"""A longer step is a wrong unit or a gap, and would take too many substeps."""
STEP_TOLERANCE = 0.02
"""How far a discrete-time model's step may be from the log's, as a share."""


@stored("channels")
class Channels(eqx.Module):
    """Named signals and their z-scores. `limits` is where a sensor saturates, or ±inf."""

    names: tuple[str, ...] = eqx.field(static=True)
    mean: Float[Array, " channels"]
    scale: Float[Array, " channels"]
    limits: Float[Array, "2 channels"]

    def scaled(self, values: Float[Array, "*batch channels"]) -> Float[Array, "*batch channels"]:
        return (values - self.mean) / self.scale

    def unscaled(self, values: Float[Array, "*batch channels"]) -> Float[Array, "*batch channels"]:
        return (self.mean + self.scale * values).clip(self.limits[0], self.limits[1])


@dataclass(frozen=True)
class Prediction:
    """The outputs, and the standard deviation among the members."""

    outputs: Float[Array, "rows outputs"]
    spread: Float[Array, "rows outputs"]


@stored("learned_system")
class LearnedSystem(eqx.Module):
    """`members`, joined by their `aggregate`, "mean" or "median".

    `step` is the time between rows in training, in s, and `warmup` the number of rows from which
    the initial state was found when the model was scored.
    """

    inputs: Channels
    outputs: Channels
    members: tuple[Member, ...]
    step: float = eqx.field(static=True)
    warmup: int = eqx.field(static=True)
    aggregate: str = eqx.field(static=True, default="median")

    def __repr__(self) -> str:
        names = f"inputs={self.inputs.names}, outputs={self.outputs.names}"
        return f"LearnedSystem({names}, members={len(self.members)})"

    @property
    def size(self) -> int:
        """The number of parameters in all members."""
        parts = [m.system if isinstance(m, RecursiveModel) else m for m in self.members]
        return sum(np.size(leaf) for leaf in jax.tree.leaves(parts))

    def predict(
        self,
        time: np.ndarray,
        inputs: np.ndarray,
        measured: np.ndarray,
        *,
        warmup: int = 0,
        one_step: bool = False,
        source: str = "the log",
    ) -> Prediction:
        """A free run from the first `warmup` rows of `measured`, or one step ahead from all."""
        check_steps(time, self.step, isinstance(self.members[0], LaggedModel), source)
        series = as_series([(time, inputs, measured)], self.inputs, self.outputs)
        if not one_step:
            series = series.hiding(np.arange(len(series)) >= warmup)
        runs = []
        for member in self.members:
            finer, places = series, np.arange(len(series))
            if isinstance(member, RecursiveModel):
                finer, places = series.refined(self.step, member.hold)
            known = int(places[min(warmup, len(places)) - 1]) + 1 if warmup else 0
            with np.errstate(all="ignore"):
                run = (
                    member.one_step(finer) if one_step else member.run(finer, finer.records, known)
                )
                runs.append(self.outputs.unscaled(run[places]))
        return self._join(runs, source)

    def _join(self, runs: list[np.ndarray], source: str) -> Prediction:
        reach = DIVERGED * self.outputs.scale
        sound = [run for run in runs if (np.abs(run - self.outputs.mean) < reach).all()]
        if len(sound) < len(runs):
            left = "they are left out" if sound else "the prediction is of no use from there on"
            notice(
                f"{source}: {len(runs) - len(sound)} of {len(runs)} models diverge, and {left}. "
                "The inputs may lie outside the training range; `--stability sector` prevents it."
            )
        stack = np.array(sound or runs)
        with np.errstate(all="ignore"):
            joined = np.median(stack, axis=0) if self.aggregate == "median" else stack.mean(axis=0)
            return Prediction(joined, stack.std(axis=0))


def check_steps(time: np.ndarray, step: float, discrete: bool, source: str) -> None:
    """Refuse a clock that a model whose training rows were `step` seconds apart cannot follow."""
    steps = np.diff(time)
    if not len(steps):
        return
    usual = float(np.median(steps))
    if discrete and abs(usual / step - 1) > STEP_TOLERANCE:
        raise InputError(
            f"{source}: rows are {usual:.4g} s apart, but this discrete-time model holds only "
            f"for {step:.4g} s. Resample the log, or learn a state-space model."
        )
    if steps.max() > MAX_STEP_RATIO * step:
        raise InputError(
            f"{source}: row {steps.argmax() + 2} comes {steps.max():.4g} s after the one "
            f"before, over {MAX_STEP_RATIO} times the model's step of {step:.4g} s. "
            "Check the unit of the time column, or split the log at the gap."
        )


def as_series(
    records: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]],
    inputs: Channels,
    outputs: Channels,
) -> Series:
    """Records of (time, u, y) in the log's units, z-scored. Missing inputs are bridged."""
    filled = [bridge(time, inputs.scaled(u)) for time, u, _ in records]
    return Series(
        np.concatenate(filled),
        np.concatenate([outputs.scaled(y) for _, _, y in records]),
        np.concatenate([np.diff(time, append=time[-1]) for time, _, _ in records]),
    )
