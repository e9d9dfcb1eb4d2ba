"""The defaults: choose a recipe on held-out rows, then train an ensemble of it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from torquefit.estimation.folds import FOLDS
from torquefit.numerics.workers import workers
from torquefit.progress import Progress
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.training.networks import widened
from torquefit.statespace.training.recipes import (
    filled,
    first_recipe,
    likely_hold,
    orders,
    variations,
)
from torquefit.statespace.training.run import Checkpoint
from torquefit.statespace.training.settings import Settings
from torquefit.statespace.training.task import Task, score_of
from torquefit.statespace.training.trials import (
    Recipe,
    Trainer,
    TrainingJob,
    Trial,
    joint_residuals,
)

BUDGET = 130.0
"""Nominal seconds of one core at an effort of 1."""
REPEATS = 3
"""How often each fold is tried where that is cheap."""
MOST_WORKERS = 7
"""Each takes some 300 MB, and a recipe has too few trials for more."""
SEARCH_SHARE = 0.55
NEAR, NEAR_IF_SCARCE = 1.1, 1.5
"""Held-out scores within this factor of the best are not told from it. On scarce data, a recipe's
own score varies by a fifth with the seed."""
GAIN, GAIN_IF_SHORT = 0.95, 0.85
"""A larger model must cut the score to this share. A smaller gain could be luck."""
STRAY = 1.5
"""A member that scores so many times worse than the others has found a poor local minimum."""


@dataclass(frozen=True)
class Candidate:
    """A recipe that was tried, with one or more trials for each of some folds."""

    trials: tuple[Trial, ...]

    @property
    def recipe(self) -> Recipe:
        return self.trials[0].recipe

    @cached_property
    def score(self) -> float:
        return score_of(*joint_residuals(self.trials))


class Search:
    """Whatever `settings` leaves open is chosen here. It can be cut short at any point."""

    def __init__(
        self, task: Task, settings: Settings, seed: int, checkpoint: Checkpoint, progress: Progress
    ) -> None:
        self.task, self.settings, self._checkpoint = task, settings, checkpoint
        self._outputs = task.series.outputs.shape[1]
        longest = int(task.series.records.lengths.max())
        usual = min(max(8, 3 * self._outputs), 32, max(2, longest // 40) * self._outputs)
        self._most = max(usual, settings.states or 0)
        budget = BUDGET * settings.effort
        self.trainer = Trainer(task, checkpoint, progress, budget, self._most)
        self._random = np.random.default_rng(seed)
        self.candidates: list[Candidate] = []
        self.best: Candidate | None = None
        self.baseline: RecursiveModel | None = None
        self.finals: list[Trial] = []
        self._rows, self._folds, self._linear_score = len(task.series), [0], np.inf

    def run(self) -> None:
        with workers(MOST_WORKERS, __name__) as self.trainer.workers:
            self._run()

    def _run(self) -> None:
        hold = self.settings.hold or likely_hold(self.task)
        order = self._linear_order(hold)
        base = first_recipe(self.trainer, self.settings, hold, order, self._linear_score)
        base = self._sized(base)
        self.trainer.stage = "Choosing the model"

        def best() -> Recipe:
            return self.best.recipe if self.best else base

        def varied() -> Iterator[Recipe]:
            changes = variations(self.task, self.settings, best, self._most, self._linear_score)
            return (replace(best(), **change) for change in changes)

        # Adam's few variations do not build on each other, so they train side by side.
        self._try(base, *(varied() if base.optimizer != "gauss-newton" else ()))
        before = None
        while before != best():  # A change that failed may succeed beside a later one.
            before = best()
            for recipe in varied():
                self._try(recipe)
        self.trainer.stage = "Training the ensemble"
        if not self._checkpoint.over:
            self._train_finals()

    def members(self) -> list[Trial]:
        """The trained models worth keeping."""
        if not self.finals:
            return list(self.best.trials) if self.best else []
        if self.settings.ensemble is not None and not self._checkpoint.over:
            return self.finals
        scores = [trial.score for trial in self.finals]
        limit = STRAY * (np.median(scores) if self.task.scarce else min(scores))
        return [trial for trial in self.finals if trial.score <= limit]

    def aggregate(self) -> str:
        """What does better on held-out rows; on scarce data, those would miss a stray member."""
        trials = self._held_out()
        if self.settings.aggregate or self.task.scarce or not trials:
            return self.settings.aggregate or "median"
        return min(("mean", "median"), key=lambda way: score_of(*joint_residuals(trials, way)))

    def account(self) -> dict[str, Any]:
        """What was tried and chosen, and the held-out errors, as plain data."""
        assert self.baseline is not None
        trials = self._held_out()
        folds = {trial.fold for trial in trials} or {0}
        linear = np.concatenate([self.task.free_run(self.baseline, fold) for fold in folds])
        errors = joint_residuals(trials, self.aggregate())[0] if trials else linear
        return {
            "held_out": {"nrmse": score_of(errors), "linear_nrmse": score_of(linear)},
            "settings": asdict(self.best.recipe if self.best else Recipe(model="linear")),
            "candidates": [
                {"settings": asdict(c.recipe), "score": c.score, "chosen": c is self.best}
                for c in self.candidates
            ],
        }

    def _held_out(self) -> list[Trial]:
        """The members; or, if they have seen all rows, their counterparts from the search."""
        members = self.members()
        if all(trial.fold is not None for trial in members):
            return members
        return [trial for candidate in self._near() for trial in candidate.trials]

    def _near(self) -> list[Candidate]:
        """The best candidate, and those that the data can hardly tell from it."""
        assert self.best is not None
        limit = (NEAR_IF_SCARCE if self.task.scarce else NEAR) * self.best.score
        ranked = sorted(self.candidates, key=lambda c: (c is not self.best, c.score))
        return [candidate for candidate in ranked if candidate.score <= limit][:15]

    def _seed(self) -> int:
        return int(self._random.integers(2**32))

    def _linear_order(self, hold: str) -> int:
        """The fewest states that come near the best linear score."""
        scores: dict[int, float] = {}
        for states in orders(self._outputs, self._most):
            model, scores[states] = self.trainer.linear.get("latent", states, hold)
            if scores[states] <= self._linear_score:
                self.baseline, self._linear_score = model, scores[states]
            order = min(n for n, score in scores.items() if score <= NEAR * self._linear_score)
            beyond = sum(n > order for n in scores)
            over_budget = self.trainer.spent > 0.2 * self.trainer.budget
            if beyond >= (1 if over_budget or self._outputs > 2 else 3) or self._checkpoint.over:
                break
        return order

    def _sized(self, recipe: Recipe) -> Recipe:
        """Set the iterations, rows and folds of a trial so that the search fits its budget."""
        trainer, task = self.trainer, self.task
        if recipe.optimizer != "gauss-newton":
            steps = trainer.budget / 9 / trainer.cost(replace(recipe, iterations=1), 0)
            return filled(
                recipe, {"iterations": int(np.clip(steps, 50, 3000 * recipe.effort + 50))}
            )
        share = SEARCH_SHARE * trainer.budget / (16 if task.scarce else 30)
        least = recipe.iterations or (40 if recipe.effort > 0.2 else 15)
        affordable = share / least / trainer.row_cost(recipe)
        # Beyond a few hundred paces, more iterations tell more about a recipe than more rows.
        useful = max(8000, 300 * task.pace) * max(recipe.effort, 1) ** 0.5
        self._rows = int(min(max(affordable, 4000), useful, len(task.series)))
        times = share / trainer.cost(replace(recipe, iterations=least), self._rows)
        if not task.scarce:
            return filled(recipe, {"iterations": int(least * np.clip(times, 1, 3))})
        # The first fold alone would favour the linear models, which it has chosen.
        folds = int(np.clip(times, 3 if recipe.effort > 0.2 else 1, FOLDS))
        self._folds = [*range(folds)] * (REPEATS if times >= 3 * FOLDS else 1)
        return filled(recipe, {"iterations": least})

    def _try(self, *recipes: Recipe) -> None:
        """Train each of `recipes` that is worth it on every fold, and keep the best."""
        chosen, planned = list[Recipe](), 0.0
        for recipe in recipes:
            if not (self.best or chosen) or self._worth_trying(recipe, planned):
                chosen.append(recipe)
                planned += len(self._folds) * self.trainer.cost(recipe, self._rows)
        jobs = [self._job(recipe, fold, self._rows) for recipe in chosen for fold in self._folds]
        count = len(self._folds)
        if len(chosen) == 1:
            tried = [self._raced(jobs)]
        else:
            trials = self.trainer.together(jobs)
            tried = [Candidate(tuple(trials[at : at + count])) for at in range(0, len(jobs), count)]
        for candidate in tried:
            if self.best is not None and self._checkpoint.over and len(jobs) > 1:
                return  # Some of its trials have not been trained.
            self.candidates.append(candidate)
            if self.best is None or candidate.score < self._bar(candidate.recipe, self.best):
                self.best = candidate

    def _raced(self, jobs: list[TrainingJob]) -> Candidate:
        """Repeat the folds only for a recipe that beats the best one's first run through them."""
        count = len(set(self._folds))
        first = Candidate(tuple(self.trainer.together(jobs[:count])))
        if self.best is not None and first.score > Candidate(self.best.trials[:count]).score:
            # Counted as done, so that the time saved is not spent on further recipes.
            self.trainer.spent += len(jobs[count:]) * self.trainer.cost(first.recipe, self._rows)
            return first
        return Candidate(first.trials + tuple(self.trainer.together(jobs[count:])))

    def _job(self, recipe: Recipe, fold: int | None, rows: int) -> TrainingJob:
        return TrainingJob(recipe, fold, self._seed(), rows)

    def _bar(self, recipe: Recipe, best: Candidate) -> float:
        """The score to beat."""
        smaller = self.trainer.size(recipe) < self.trainer.size(best.recipe)
        return best.score * (GAIN_IF_SHORT if self.task.short else 1.0 if smaller else GAIN)

    def _worth_trying(self, recipe: Recipe, planned: float) -> bool:
        trainer, best = self.trainer, self.best
        cost = planned + len(self._folds) * trainer.cost(recipe, self._rows)
        known = [self.settings, *(candidate.recipe for candidate in self.candidates)]
        asked = all(recipe.time_scale != each.time_scale for each in known)
        over_budget = trainer.spent + cost > SEARCH_SHARE * trainer.budget and not asked
        if over_budget or recipe in known or self._checkpoint.over:
            return False
        if best is None:
            return recipe.target is None  # The first may meet the target, and end the search.
        if best.score <= (recipe.target or 0):
            return False
        if recipe.structure == best.recipe.structure:
            return True
        # A structure in which even the linear part is far off is the wrong one.
        assert recipe.structure and recipe.states and recipe.hold
        linear = trainer.linear.get(recipe.structure, recipe.states, recipe.hold)[1]
        return linear <= max(2 * self._linear_score, 0.2)

    def _train_finals(self) -> None:
        assert self.best is not None
        trainer, task, best, near = self.trainer, self.task, self.best, self._near()
        wanted = self.settings.ensemble or (1 if self.settings.model == "linear" else None)
        adam = best.recipe.optimizer != "gauss-newton"
        if best.score <= (best.recipe.target or 0):
            self.finals = list(best.trials)
            return
        if adam:
            self.finals = [self._finished(c.trials[0]) for c in near[: 1 if wanted else None]]
        elif not task.scarce:
            self.finals = [self._polished(best.trials[0])]
        most = wanted or (5 if adam and task.short else 10 if adam else 30 if task.scarce else 5)
        # A polish takes whatever is left of the budget, so such members come one at a time.
        polished = not (adam or task.scarce) or best.recipe.optimizer == "adam+gauss-newton"
        while len(self.finals) < most and not self._checkpoint.over:
            jobs, spare = list[TrainingJob](), trainer.budget - trainer.spent
            for index in range(len(self.finals), len(self.finals) + 1 if polished else most):
                recipe = near[index % len(near)].recipe
                whole = task.scarce and self._rows > len(task.series) / 3
                rows = len(task.series) if whole else self._rows
                spare -= trainer.cost(recipe, rows)
                if wanted is None and index and spare < 0:
                    break
                fold = index % FOLDS if adam or task.scarce else 0
                jobs.append(self._job(recipe, None if trainer.blind(recipe) else fold, rows))
            if not jobs:
                return
            trials = [trial for trial in trainer.together(jobs) if len(trial.scores) > 1]
            finish = self._finished if adam or task.scarce else self._polished
            self.finals += map(finish, trials)
            if len(trials) < len(jobs):
                return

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
            member = widened(member, recipe.hidden[0], np.random.default_rng(self._seed()))
            recipe = replace(recipe, hidden=(2 * recipe.hidden[0],))
        iterations = 300 if recipe.optimizer == "gauss-newton" else 30
        iterations = min(self.settings.iterations or iterations, iterations)
        recipe = filled(replace(recipe, optimizer="gauss-newton"), {"patience": 6})
        seconds = max(trainer.budget - trainer.spent, 0.1 * trainer.budget)
        rows = int(max(seconds / iterations / trainer.row_cost(recipe), min(self._rows, 8000)))
        iterations = min(iterations, max(int(seconds / rows / trainer.row_cost(recipe)), 30))
        recipe = replace(recipe, iterations=iterations)
        return trainer.train(recipe, trial.fold, self._seed(), rows, start=member)
