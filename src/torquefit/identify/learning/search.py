"""The defaults: choose a recipe on held-out rows, then train an ensemble of it."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from torquefit.identify.learning.networks import widened
from torquefit.identify.learning.recipes import (
    filled,
    first_recipe,
    likely_hold,
    orders,
    variations,
)
from torquefit.identify.learning.run import Journal
from torquefit.identify.learning.settings import Settings
from torquefit.identify.learning.task import FOLDS, Task
from torquefit.identify.learning.trials import Recipe, Trainer, Trial
from torquefit.models.statespace.recursive import RecursiveModel
from torquefit.progress import Progress

BUDGET = 90.0
"""Nominal seconds of one core at an effort of 1."""
SEARCH_SHARE = 0.55


@dataclass(frozen=True)
class Candidate:
    """A recipe that was tried, with one trial for each fold."""

    trials: tuple[Trial, ...]

    @property
    def recipe(self) -> Recipe:
        return self.trials[0].recipe

    @property
    def score(self) -> float:
        if len(self.trials) == 1:
            return self.trials[0].score
        # The best of a few noisy checks on a few rows would flatter an erratic recipe.
        return float(np.mean([np.median(trial.scores[-3:]) for trial in self.trials]))


class Search:
    """Whatever `settings` leaves open is chosen here. It can be cut short at any point."""

    def __init__(
        self, task: Task, settings: Settings, seed: int, journal: Journal, progress: Progress
    ) -> None:
        self.task, self.settings, self._journal = task, settings, journal
        self._outputs = task.series.outputs.shape[1]
        longest = int(task.series.records.lengths.max())
        usual = min(max(8, 3 * self._outputs), 32, max(2, longest // 40) * self._outputs)
        self._most = max(usual, settings.states or 0)
        self.trainer = Trainer(task, journal, progress, BUDGET * settings.effort, self._most)
        self._seeds = map(int, np.random.SeedSequence(seed).generate_state(4096))
        self.candidates: list[Candidate] = []
        self.best: Candidate | None = None
        self.baseline: RecursiveModel | None = None
        self.finals: list[Trial] = []
        self._rows, self._folds = len(task.series), 1

    def run(self) -> None:
        hold = self.settings.hold or likely_hold(self.task)
        base = self._sized(
            first_recipe(self.trainer, self.settings, hold, *self._linear_order(hold))
        )
        self.trainer.stage = "Choosing the model"
        self._try(base)

        def best() -> Recipe:
            return self.best.recipe if self.best else base

        for changes in variations(self.task, self.settings, best, self._most):
            self._try(replace(best(), **changes))
        self.trainer.stage = "Training the ensemble"
        if not self._journal.over:
            self._train_finals()

    def members(self) -> list[Trial]:
        """The trained models worth keeping."""
        if not self.finals:
            return list(self.best.trials) if self.best else []
        if self.settings.ensemble is not None and not self._journal.over:
            return self.finals
        scores = [trial.score for trial in self.finals]
        limit = 1.5 * (np.median(scores) if self.task.short else min(scores))
        return [trial for trial in self.finals if trial.score <= limit]

    def account(self) -> dict[str, Any]:
        """What was tried and chosen, and the held-out errors, as plain data."""
        assert self.baseline is not None
        linear = self.task.free_run(self.baseline, 0)
        trials = self.best.trials if self.best else ()
        errors = [self.task.free_run(trial.member, trial.fold) for trial in trials] or [linear]
        return {
            "held_out": {"nrmse": float(np.mean(errors)), "linear_nrmse": linear},
            "settings": asdict(self.best.recipe if self.best else Recipe(model="linear")),
            "candidates": [
                {"settings": asdict(c.recipe), "score": c.score, "chosen": c is self.best}
                for c in self.candidates
            ],
        }

    def _linear_order(self, hold: str) -> tuple[int, float]:
        """The fewest states that come near the best linear score, and that score."""
        scores: dict[int, float] = {}
        for states in orders(self._outputs, self._most):
            model, scores[states] = self.trainer.linear.get("latent", states, hold)
            if scores[states] <= min(scores.values()):
                self.baseline = model
            order = min(n for n, score in scores.items() if score <= 1.1 * min(scores.values()))
            beyond = sum(n > order for n in scores)
            dear = self.trainer.spent > 0.2 * self.trainer.budget
            if beyond >= (1 if dear or self._outputs > 2 else 3) or self._journal.over:
                break
        return order, min(scores.values())

    def _sized(self, recipe: Recipe) -> Recipe:
        """Set the iterations, rows and folds of a trial so that the search fits its budget."""
        trainer, task = self.trainer, self.task
        if recipe.optimizer != "gauss-newton":
            steps = trainer.budget / 9 / trainer.cost(replace(recipe, iterations=1), 0)
            return filled(
                recipe, {"iterations": int(np.clip(steps, 50, 3000 * recipe.effort + 50))}
            )
        recipe = filled(recipe, {"iterations": 40 if recipe.effort > 0.2 else 15})
        share = SEARCH_SHARE * trainer.budget / 24
        affordable = share / (recipe.iterations or 1) / trainer.row_cost(recipe)
        self._rows = int(min(max(affordable, 4000), len(task.series)))
        if task.short:
            self._folds = int(np.clip(share / trainer.cost(recipe, self._rows), 1, FOLDS))
        return recipe

    def _try(self, recipe: Recipe) -> None:
        trainer = self.trainer
        cost = self._folds * trainer.cost(recipe, self._rows)
        asked = self.best is not None and recipe.time_scale != self.best.recipe.time_scale
        dear = trainer.spent + cost > SEARCH_SHARE * trainer.budget and not asked
        met = self.best is not None and self.best.score <= (recipe.target or 0)
        tried = any(recipe == candidate.recipe for candidate in self.candidates)
        if self.best is not None and (dear or tried or met or self._journal.over):
            return
        trials = [
            trainer.train(recipe, fold, next(self._seeds), self._rows)
            for fold in range(self._folds)
        ]
        self.candidates.append(candidate := Candidate(tuple(trials)))
        gain = 0.1 if self.task.short else 0.05  # Less than this could be luck.
        if self.best is None or candidate.score < (1 - gain) * self.best.score:
            self.best = candidate

    def _train_finals(self) -> None:
        assert self.best is not None
        trainer, task, best = self.trainer, self.task, self.best
        wanted = self.settings.ensemble or (1 if self.settings.model == "linear" else None)
        near = sorted(self.candidates, key=lambda c: (c is not best, c.score))
        near = [c for c in near if c.score <= (1.3 if task.short else 1.1) * best.score][:10]
        adam = best.recipe.optimizer != "gauss-newton"
        if best.score <= (best.recipe.target or 0):
            self.finals = [best.trials[0]]
            return
        if adam:
            self.finals = [self._finished(c.trials[0]) for c in near[: 1 if wanted else None]]
        elif not task.short:
            self.finals = [self._polished(best.trials[0])]
        most = wanted or (5 if adam and task.short else 10 if adam else 30 if task.short else 5)
        for index in range(len(self.finals), most):
            recipe = best.recipe if adam else near[index % len(near)].recipe
            spare = trainer.budget - trainer.spent - trainer.cost(recipe, self._rows)
            if self._journal.over or (wanted is None and self.finals and spare < 0):
                return
            fold = index % FOLDS if adam else None if task.short else 0
            trial = trainer.train(recipe, fold, next(self._seeds), self._rows)
            self.finals.append(
                self._finished(trial) if adam else trial if task.short else self._polished(trial)
            )

    def _finished(self, trial: Trial) -> Trial:
        """A Gauss-Newton finish, if asked for. It keeps Adam's model unless it scores better."""
        if trial.recipe.optimizer != "adam+gauss-newton":
            return trial
        return self._polished(replace(trial, recipe=replace(trial.recipe, iterations=None)))

    def _polished(self, trial: Trial) -> Trial:
        """Go on by Gauss-Newton, on as many rows as is affordable, and with a wider network."""
        trainer, member, recipe = self.trainer, trial.member, trial.recipe
        assert isinstance(member, RecursiveModel)
        if self.settings.hidden is None and recipe.hidden and recipe.optimizer == "gauss-newton":
            member = widened(member, recipe.hidden[0], np.random.default_rng(next(self._seeds)))
            recipe = replace(recipe, hidden=(2 * recipe.hidden[0],))
        iterations = 200 if recipe.optimizer == "gauss-newton" else 30
        iterations = min(self.settings.iterations or iterations, iterations)
        recipe = replace(recipe, optimizer="gauss-newton", iterations=iterations)
        seconds = max(trainer.budget - trainer.spent, 0.1 * trainer.budget)
        rows = int(max(seconds / iterations / trainer.row_cost(recipe), min(self._rows, 8000)))
        recipe = filled(recipe, {"patience": 6})
        return trainer.train(recipe, trial.fold, next(self._seeds), rows, start=member)
