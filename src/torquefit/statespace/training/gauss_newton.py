"""Levenberg-Marquardt on the simulation error, over ever longer windows."""

from dataclasses import dataclass, replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import scipy.fft

from torquefit.estimation.levenberg_marquardt import Quadratic, levenberg_marquardt
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.series import Windows
from torquefit.statespace.models.start import fit_states
from torquefit.statespace.training.parameters import Parameters
from torquefit.statespace.training.run import State
from torquefit.statespace.training.shooting import Shooting
from torquefit.statespace.training.task import Task

STEPS_PER_CHECK = 5
_FINE_SHARE = 0.25
"""Of the checks, the last so many use every row, where the others may use merged rows."""
_CONVERGED = 2e-4
"""A stage ends when its steps remove less than this share of the cost, on average."""
_DAMPING = 1e-2
"""Where each stage begins."""
_STIFFEST, _RIGID = 100, 1e60
"""An initial state is damped by its window's rows, up to the first; a pinned one by the second."""


@dataclass(frozen=True)
class Decay:
    """A `fixed` λ in MSE + λ‖w‖², or else a prior on the weights with the strength `prior`."""

    fixed: float | None = None
    prior: float = 0.0


class GaussNewton:
    """Trains `start` on `spans`, cut into windows of each of the `horizons` in turn.

    All but the last steps merge `stride` rows into one. The model runs in continuous time, so it
    needs little correction at the log's own rate.
    """

    def __init__(
        self,
        task: Task,
        fold: int | None,
        start: RecursiveModel,
        spans: Windows,
        horizons: list[int],
        iterations: int,
        decay: Decay,
        stride: int = 1,
    ) -> None:
        self._task, self._start, self._decay = task, start, decay
        self._series = task.training(fold)
        self._parameters = Parameters(start.system, lambda path: "log_time_scale" not in path)
        self._shares = self._parameters.each(
            lambda path: 0.01 if "network" not in path else 1.0 if "weights" in path else 0.1
        )
        self._stages = [
            Shooting(self._series, spans.split(horizon), self._parameters, task.limits)
            for horizon in horizons
        ]
        self.checks = max(-(-iterations // STEPS_PER_CHECK), 1)
        self._iterations, self._stride = iterations, stride
        self._rough_checks = int((1 - _FINE_SHARE) * self.checks) if stride > 1 else 0
        self._rough: dict[int, Shooting] = {}

    def begin(self) -> State:
        vector = self._parameters.initial
        with np.errstate(all="ignore"):
            state = self._enter(0, vector, self._warmed_up(0, vector))
        return state | {"rough": np.array(self._rough_checks > 0)}

    def member(self, state: State) -> RecursiveModel:
        with np.errstate(all="ignore"):
            states, errors = self._stages[int(state["stage"])].simulate(
                state["vector"], state["starts"]
            )
        prior = self._start.prior.refitted(states, errors, self._task.warmup)
        system = self._parameters.tree(state["vector"])
        return RecursiveModel(system, prior, known=self._start.known)

    def advance(self, state: State, check: int) -> State | None:
        # The short horizons share the first two fifths of the run.
        last = len(self._stages) - 1
        due = min(last, int(check / self.checks / 0.4 * last))
        with np.errstate(all="ignore"):
            stage, rough = int(state["stage"]), bool(state.get("rough", False))
            if stage < last and (state["converged"] or stage < due):
                states, _ = self._stages[stage].simulate(state["vector"], state["starts"])
                starts = states[self._stages[stage + 1].windows.offsets]
                state = self._enter(stage + 1, state["vector"], starts)
            elif state["converged"] and not rough:
                return None
            settled = bool(state["converged"])
            if rough and (settled or check >= self._rough_checks):
                rough, state = False, state | {"damping": np.minimum(state["damping"], _DAMPING)}
            return self._descend(state | {"rough": np.array(rough)}, check * STEPS_PER_CHECK)

    def _shooting(self, stage: int, rough: bool) -> Shooting:
        fine = self._stages[stage]
        if rough and stage not in self._rough:
            series = self._series.coarsened(fine.windows, self._stride, self._start.hold)
            self._rough[stage] = replace(fine, series=series, windows=series.records)
        return self._rough[stage] if rough else fine

    def _enter(self, stage: int, vector: np.ndarray, starts: np.ndarray) -> State:
        if self._start.system.drifting:
            starts = np.where(self._pinned(stage), self._warmed_up(stage, vector), starts)
        starts[self._known(stage)] = self._start.rest
        numbers = {"stage": stage, "damping": _DAMPING, "converged": False}
        return {"vector": vector, "starts": starts} | {k: np.array(v) for k, v in numbers.items()}

    def _warmed_up(self, stage: int, vector: np.ndarray) -> np.ndarray:
        """Each window's first state, as a free run would find it."""
        system = self._parameters.tree(vector)
        heads = self._stages[stage].windows.heads(max(self._task.warmup, 4 * system.states))
        return fit_states(system, self._start.prior, self._task.series, heads)

    def _known(self, stage: int) -> np.ndarray:
        """The windows that begin a record whose initial state is known."""
        first = np.isin(self._stages[stage].windows.firsts, self._series.records.firsts)
        return first & (self._start.known is not None)

    def _pinned(self, stage: int) -> np.ndarray:
        """The initial states (windows, states) that training may not move.

        In the end, pure integrators and their velocities start as they would in a free run. Left
        free, they would hide a lasting offset.
        """
        system, last = self._start.system, stage == len(self._stages) - 1
        return self._known(stage)[:, None] | (np.arange(system.states) < 2 * system.unseen * last)

    def _weights(self, errors: np.ndarray, vector: np.ndarray, done: int) -> np.ndarray:
        """The weight of each θ² in the cost.

        The prior is Cauchy's, which spares the large weights of a sharp corner. It is set against
        the number of independent errors, and grows from nothing while the network takes shape.
        """
        if self._decay.fixed is not None:
            return self._decay.fixed * np.isfinite(errors).sum() * self._shares
        errors = np.nan_to_num(errors)
        length = scipy.fft.prev_fast_len(min(len(errors), 32768), real=True)
        power = np.abs(np.fft.rfft(errors[:length], axis=0)) ** 2
        independent = np.sum(power.sum(axis=0) ** 2 / ((power**2).sum(axis=0) + 1e-300)) * 2
        independent = max(independent * len(errors) / length, 10)
        ramp = min(1.0, 0.05 * 1.25 ** min(done, 20))
        strength = ramp * self._decay.prior * np.sum(errors**2) / independent
        return strength * self._shares / (1 + vector**2 / 4)

    def _descend(self, state: State, done: int) -> State:
        stage, size, iterations = int(state["stage"]), len(state["vector"]), count(done)
        shooting, pinned = self._shooting(stage, bool(state["rough"])), self._pinned(stage)
        lengths = np.minimum(shooting.windows.lengths, _STIFFEST)[:, None]
        stiffness = np.where(pinned, _RIGID, lengths)

        def parts(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return x[:size], x[size:].reshape(pinned.shape)

        def linearise(x: np.ndarray, errors: np.ndarray) -> Quadratic:
            weights = self._weights(errors, x[:size], next(iterations))
            normal = shooting.normal(*parts(x))

            def step(damping: np.ndarray) -> np.ndarray:
                diagonal, holding = weights + damping * len(errors), (damping + 1e-10) * stiffness
                return np.append(*normal.step(diagonal, weights * x[:size], holding))

            return Quadratic(step, lambda x, errors: np.nansum(errors**2) + weights @ x[:size] ** 2)

        found = levenberg_marquardt(
            SimpleNamespace(
                residual=lambda x: shooting.simulate(*parts(x))[1], linearise=linearise
            ),
            np.append(state["vector"], state["starts"]),
            min(STEPS_PER_CHECK, self._iterations - done),
            damping=float(state["damping"]),
            factors=(1 / 4, 3),
            tries=16,
        )
        vector, starts = parts(found.x)
        gain = np.nansum(1 - found.costs[:, 1] / found.costs[:, 0])
        numbers = {"damping": found.damping[0], "converged": gain < _CONVERGED * STEPS_PER_CHECK}
        return (
            state
            | {"vector": vector, "starts": starts}
            | {k: np.array(v) for k, v in numbers.items()}
        )
