"""Training one model from a recipe, and what that costs."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from torquefit.errors import JobError
from torquefit.numerics.integrators import TABLEAUX
from torquefit.numerics.precision import float64
from torquefit.numerics.threads import thread_count
from torquefit.numerics.workers import MOST_SHARED_CELLS, Workers
from torquefit.progress import Progress, silent
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.system import Member
from torquefit.statespace.training.adam import adam_for, adam_for_forecast, plan
from torquefit.statespace.training.gauss_newton import Decay, GaussNewton
from torquefit.statespace.training.linear import LinearModels
from torquefit.statespace.training.networks import fit_encoder, with_networks
from torquefit.statespace.training.run import Checkpoint, Optimiser, State, optimise
from torquefit.statespace.training.settings import ADAPTIVE, LAGGED, Settings
from torquefit.statespace.training.task import Task, score_of

SHRINK, PRIOR = 0.1, 0.3
"""Adam's decoupled decay and Gauss-Newton's prior, at a `Recipe.decay_factor` of 1."""
COMPILATION = 1.2
"""Nominal seconds for the kernels of a new shape of model."""
_LEAST_STRIDE = 3
"""Merging fewer rows than this saves too little."""
_STORED_AS = {"decay_factor": "restraint"}
_NOT_STORED = (("scoring", "free-run"),)
"""How a checkpoint spells a recipe in the names of its runs. This is part of its format."""


@dataclass(frozen=True)
class Recipe(Settings):
    """Settings with their blanks filled.

    `decay_factor` scales the automatic weight decay. A `sketched` model starts from
    `LinearModels.sketch`, not from the best linear approximation. With `stops`, outputs that
    saturate are states that go no further; otherwise only their sensors saturate.
    """

    decay_factor: float = 1.0
    sketched: bool = False
    stops: bool = False


class TrainingJob(NamedTuple):
    """One model to train, without the rows of `fold`, on about so many `rows`."""

    recipe: Recipe
    fold: int | None
    seed: int
    rows: int


@dataclass(frozen=True)
class Trial:
    """A trained model, with its score at each check and its `Task.residuals`."""

    recipe: Recipe
    fold: int | None
    member: Member
    scores: np.ndarray
    residuals: tuple[np.ndarray, ...]

    @property
    def score(self) -> float:
        return score_of(*self.residuals)


def joint_residuals(trials: Sequence[Trial], aggregate: str = "median") -> list[np.ndarray]:
    """The held-out errors of `trials` as an ensemble: joined within each fold, then pooled."""
    join = np.median if aggregate == "median" else np.mean
    folds = [
        zip(*(trial.residuals for trial in trials if trial.fold == fold), strict=True)
        for fold in dict.fromkeys(trial.fold for trial in trials)
    ]
    return [
        np.concatenate([join(errors, axis=0) for errors in kind])
        for kind in zip(*folds, strict=True)
    ]


class Trainer:
    """Trains recipes. Work is counted in nominal seconds, never timed, so that seeds reproduce."""

    def __init__(
        self,
        task: Task,
        checkpoint: Checkpoint,
        progress: Progress,
        budget: float,
        most_states: int,
    ) -> None:
        self.task, self.checkpoint, self._progress = task, checkpoint, progress
        self.budget, self.spent, self.stage = budget, 0.0, "Linear models"
        self.workers = Workers()
        self._compiled: set[tuple] = set()
        self._lock, self._shown = threading.Lock(), 0.0
        self.linear = LinearModels(task, self._refine, most_states)
        self._inputs, self._outputs = task.series.inputs.shape[1], task.series.outputs.shape[1]

    def size(self, recipe: Recipe) -> int:
        """About how many parameters the recipe's model has."""
        states, hidden = recipe.states or 1, recipe.hidden or ()
        seen = states + (0 if recipe.input_affine else self._inputs)
        layers = np.array([seen, *hidden, states])
        network = int((layers[:-1] + 1) @ layers[1:]) if hidden else 0
        core = (states + self._outputs) * (states + self._inputs + 1)
        return core + network * (2 if recipe.output_network else 1)

    def row_cost(self, recipe: Recipe) -> float:
        """Nominal seconds for one row in one iteration."""
        size, states = self.size(recipe), recipe.states or 1
        integrator = recipe.integrator or "rk4"
        stages = 30 if integrator in ADAPTIVE else len(TABLEAUX[integrator].b)
        if recipe.optimizer != "gauss-newton":
            return stages * (0.5e-6 + 0.5e-9 * size)
        sensitivities = states * size * (states + 2 * stages)
        return 1.2e-6 + 0.25e-9 * sensitivities + 0.05e-9 * self._outputs * size**2

    def cost(self, recipe: Recipe, rows: int) -> float:
        """Nominal seconds to train `recipe`; Gauss-Newton would use up to `rows` rows."""
        iterations = recipe.iterations or 1
        if recipe.model in LAGGED:
            return iterations * 2e-4 * (recipe.horizon or 8) ** (recipe.model == "multi-model")
        if recipe.optimizer == "gauss-newton":
            return iterations * (1.5e-3 + min(rows, len(self.task.series)) * self.row_cost(recipe))
        (short, few), (long, many) = plan(self.task, recipe)
        return iterations * (0.3 * short * few + 0.7 * long * many) * self.row_cost(recipe)

    def blind(self, recipe: Recipe) -> bool:
        """Whether training ignores the held-out rows, so that the final models can do without.

        On scarce data, the best of a few noisy checks would flatter an erratic recipe.
        """
        rules = recipe.patience, recipe.rising, recipe.target
        return self.task.scarce and recipe.optimizer == "gauss-newton" and not any(rules)

    def linear_start(self, recipe: Recipe) -> RecursiveModel:
        assert recipe.structure and recipe.states and recipe.hold
        if recipe.sketched:
            return self.linear.sketch(recipe.states, recipe.hold)
        return self.linear.get(recipe.structure, recipe.states, recipe.hold)[0]

    def together(self, jobs: Sequence[TrainingJob]) -> list[Trial]:
        """Run `jobs` side by side. None depends on another, nor the work counted on their order."""
        for job in jobs:
            if job.recipe.model not in LAGGED:
                self.linear_start(job.recipe)  # Fitted once, before several ask for it.
        if len(jobs) <= 1 or thread_count() == 1:
            return [self.train(*job) for job in jobs]
        if all(job.recipe.optimizer == "gauss-newton" for job in jobs):
            return self._with_workers(jobs)
        with ThreadPoolExecutor(thread_count()) as pool:
            futures = [pool.submit(float64(self.train), *job) for job in jobs]
            try:
                wait(futures)
            except KeyboardInterrupt:
                self.checkpoint.interrupted = True
        return [future.result() for future in futures]

    def _with_workers(self, jobs: Sequence[TrainingJob]) -> list[Trial]:
        """Gauss-Newton takes many short steps in Python, which threads would only slow down.

        A worker returns a job's entry of the checkpoint, from which it is then resumed at its end.
        """

        large = self.task.series.outputs.size + self.task.series.inputs.size > MOST_SHARED_CELLS

        def keep(entries: dict[str, State]) -> None:
            for key, entry in entries.items():
                self.checkpoint.keep(key, entry)

        def offer(job: TrainingJob) -> Callable[[], None]:
            key = self._key(job.fold, _name(job.recipe, job.seed, job.rows, fresh=True))
            if self.checkpoint.over or key in self.checkpoint.runs or large:
                return lambda: None
            shared = (self.task, self.linear_start(job.recipe), self.checkpoint.deadline)
            return self.workers.prepare(keep, partial(_entries, *shared, job))

        offers, trials = [*map(offer, jobs[:-1]), lambda: None], list[Trial]()
        while len(trials) < len(jobs):
            index = len(jobs) - 1 - len(trials)  # The workers begin with the first.
            try:
                if not self.checkpoint.interrupted:
                    offers[index]()
                trials.append(self.train(*jobs[index]))
            except KeyboardInterrupt:
                if self.checkpoint.interrupted:
                    raise
                self.checkpoint.interrupted = True
        return trials[::-1]

    def train(
        self,
        recipe: Recipe,
        fold: int | None,
        seed: int,
        rows: int,
        start: RecursiveModel | None = None,
        linear: RecursiveModel | None = None,
    ) -> Trial:
        """Train from `linear`, by default the recipe's, or go on from `start` by Gauss-Newton."""
        rng, shrink = np.random.default_rng(seed), SHRINK * recipe.decay_factor
        optimiser: Optimiser
        if recipe.model in LAGGED:
            optimiser = adam_for_forecast(self.task, fold, recipe, shrink, seed)
        elif start is not None:
            optimiser = self._gauss_newton(recipe, fold, start, rows, fresh=False)
        else:
            linear = linear or self.linear_start(recipe)
            first = _stepped(
                with_networks(self.task, linear, recipe, rng), self.task, recipe.integrator
            )
            if recipe.stops:
                stops = tuple(map(tuple, self.task.limits.T.tolist()))
                first = replace(first, system=replace(first.system, stops=stops))
            if recipe.optimizer == "gauss-newton":
                optimiser = self._gauss_newton(recipe, fold, first, rows, fresh=True)
            else:
                optimiser = adam_for(self.task, fold, first, recipe, shrink, seed)
        name = _name(recipe, seed, rows, start is None)
        cost, blind = self.cost(recipe, rows), self.blind(recipe)
        member, scores = self._run(optimiser, recipe, fold, name, cost, blind)
        wanted = recipe.initial_state in ("encoder", "derivatives")
        if isinstance(member, RecursiveModel) and wanted and member.encoder is None:
            member = replace(member, encoder=fit_encoder(self.task, fold, member, recipe, rng))
        return Trial(recipe, fold, member, scores, self.task.residuals(member, fold))

    def _gauss_newton(
        self, recipe: Recipe, fold: int | None, start: RecursiveModel, rows: int, fresh: bool
    ) -> GaussNewton:
        spans = self.task.spans(fold, rows)
        longest = int(spans.lengths.max())
        # Errors add up in a model that integrates, so it begins on much shorter windows.
        slowest = np.abs(np.linalg.eigvals(start.system.core()[0])).min() * self.task.series.step
        paces = 0.5 if slowest * self.task.pace < 0.1 else 8
        shortest = int(max(paces * self.task.pace, 12 * start.system.states))
        horizons = [longest]
        if recipe.horizon is not None:
            horizons = [recipe.horizon + 1]
        elif longest > 2 * shortest:
            stages = 3 if longest > 30 * shortest else 2
            horizons = [int(h) for h in np.geomspace(shortest, longest, stages)][
                0 if fresh else -2 :
            ]
        decay = Decay(recipe.weight_decay, PRIOR * recipe.decay_factor)
        # A longer step than the fastest pole allows would make the integrator diverge.
        stride = int(min(self.task.oversampling, 1 / max(fastest_pole(start, self.task), 1e-3)))
        stride = stride if fresh and _LEAST_STRIDE <= stride <= min(horizons) / 12 else 1
        iterations = recipe.iterations or 1
        return GaussNewton(self.task, fold, start, spans, horizons, iterations, decay, stride)

    def _refine(self, guess: RecursiveModel, name: str) -> RecursiveModel:
        recipe = Recipe(states=guess.system.states, optimizer="gauss-newton", iterations=20)
        affordable = 0.01 * self.budget / self.row_cost(recipe)
        rows = int(np.clip(affordable / 20, 4000, 12_000))
        iterations = int(np.clip(affordable / rows, 10, 20))
        recipe = replace(recipe, decay_factor=1e-3, iterations=iterations)
        optimiser = self._gauss_newton(recipe, 0, guess, rows, fresh=True)
        member = self._run(optimiser, recipe, 0, f"{name}{rows}", self.cost(recipe, rows))[0]
        assert isinstance(member, RecursiveModel)
        return member

    def _key(self, fold: int | None, name: str) -> str:
        return hashlib.sha256(f"{self.task.fingerprint}{fold}{name}".encode()).hexdigest()[:20]

    def _run(
        self,
        optimiser: Optimiser,
        recipe: Recipe,
        fold: int | None,
        name: str,
        cost: float,
        blind: bool = False,
    ) -> tuple[Member, np.ndarray]:
        def tick(done: float) -> None:
            with self._lock:
                self._shown = max(self._shown, min((self.spent + done * cost) / self.budget, 0.99))
                self._progress(self.stage, self._shown)

        def score(member: Member) -> float:
            if blind:
                return score_of(self.task.free_run(member, fold, trained=True))
            return self.task.score(member, fold)

        member, scores = optimise(
            optimiser, score, recipe, self.checkpoint, self._key(fold, name), tick, blind
        )
        shape = jax.tree.structure(member), *map(np.shape, jax.tree.leaves(member))
        with self._lock:
            self.spent += 0.0 if shape in self._compiled else COMPILATION
            self._compiled.add(shape)
            self.spent += cost * (len(scores) - 1) / optimiser.checks
        if member is None:
            raise JobError(
                f"No model kept --stability {recipe.stability}. Try --barrier log, or a lower "
                "--learning-rate."
            )
        return member, scores


def _name(recipe: Recipe, seed: int, rows: int, fresh: bool) -> str:
    """What tells a run from the others of its fold."""
    named = asdict(replace(recipe, time_limit=None))
    named = {_STORED_AS.get(k, k): v for k, v in named.items() if (k, v) not in _NOT_STORED}
    return repr((named, seed, rows, fresh))


@float64
def _entries(
    task: Task, linear: RecursiveModel, deadline: float, job: TrainingJob
) -> dict[str, State]:
    """The checkpoint of `job` alone."""
    checkpoint = Checkpoint()
    checkpoint.deadline = deadline
    Trainer(task, checkpoint, silent, 1.0, 1).train(*job, linear=linear)
    return checkpoint.runs


def fastest_pole(member: RecursiveModel, task: Task) -> float:
    """The largest |λ|·h of the linear core."""
    return float(np.abs(np.linalg.eigvals(member.system.core()[0])).max()) * task.series.step


def _stepped(member: RecursiveModel, task: Task, integrator: str | None) -> RecursiveModel:
    """`member` with enough substeps for a low-order method to be stable on its core."""
    if integrator not in ("euler", "midpoint", "heun"):
        return member
    substeps = int(np.clip(np.ceil(fastest_pole(member, task) / 1.5), 1, 4))
    return replace(member, system=replace(member.system, substeps=substeps))
