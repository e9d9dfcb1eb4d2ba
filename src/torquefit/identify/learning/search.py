"""The defaults: choose a recipe on held-out rows, then train an ensemble of it."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from torquefit.identify.learning.linear import least_states
from torquefit.identify.learning.networks import widened
from torquefit.identify.learning.run import Journal
from torquefit.identify.learning.settings import LAGGED, Settings
from torquefit.identify.learning.task import FOLDS, Task
from torquefit.identify.learning.trials import Recipe, Trainer, Trial, fastest_pole
from torquefit.models.statespace.recursive import RecursiveModel
from torquefit.progress import Progress

BUDGET = 90.0
"""Nominal seconds of one core at an effort of 1."""
SEARCH_SHARE = 0.55
LARGE = 600
"""Parameters beyond which Adam gets further than Gauss-Newton in the same time."""
GAIN = 0.95
"""A change of recipe must bring the score down to this share."""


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
        base = self._first_recipe()
        self.trainer.stage = "Choosing the model"
        for changes in itertools.chain([{}], self._changes(base)):
            self._try(replace(self.best.recipe if self.best else base, **changes))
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

    def _first_recipe(self) -> Recipe:
        """The order from linear models, and from that the size, the optimiser and the step."""
        given, task, linear = self.settings, self.task, self.trainer.linear
        hold = given.hold or _likely_hold(task)
        scores: dict[int, float] = {}
        for order in _orders(self._outputs, self._most):
            scores[order] = linear.get("latent", order, hold)[1]
            order = min(n for n, score in scores.items() if score <= 1.1 * min(scores.values()))
            self.baseline = linear.get("latent", min(scores, key=scores.__getitem__), hold)[0]
            if (
                sum(n > order for n in scores) >= (3 if self._outputs <= 2 else 1)
                or self._journal.over
            ):
                break
        recipe = Recipe(**asdict(given))
        if given.model in LAGGED:
            lag = max(2, -(-order // self._outputs))
            open_ = {"hidden": (32,), "activation": "tanh", "lag": lag, "optimizer": "adam"}
            return _filled(recipe, open_ | {"iterations": int(np.ceil(3000 * given.effort))})
        structure = given.structure or ("outputs" if given.known_state else "latent")
        states = given.states or max(
            order, least_states(structure, self._outputs), len(given.known_state or ())
        )
        if given.states is None and given.model != "linear":
            states = max(states, 2)
        recipe = _filled(recipe, {"structure": structure, "states": states, "hold": hold})
        large = self.trainer.size(_filled(recipe, {"hidden": (max(8, 2 * states),)})) > LARGE
        adam = given.optimizer not in (None, "gauss-newton") or bool(given.needs_adam)
        adam = adam or (given.optimizer is None and large and given.model != "linear")
        fastest = fastest_pole(linear.get(structure, states, hold)[0], task)
        calm = "euler" if adam and large else "heun"
        open_ = {
            "optimizer": "adam" if adam else "gauss-newton",
            "integrator": calm if fastest < 0.3 or (large and task.pace > 6) else "rk4",
            "hidden": (max(32, 4 * states),) if adam and large else (max(8, min(2 * states, 12)),),
            # On little data, straight pieces extrapolate more safely than curves.
            "activation": "leaky_relu" if task.short else "tanh",
            "output_network": False,
            "input_affine": False,
        }
        recipe = _filled(recipe, open_)
        if given.model == "linear":
            recipe = replace(recipe, hidden=())
        if given.horizon is not None and given.horizon < 8 and given.initial_state == "fitted":
            recipe = replace(recipe, initial_state="encoder")
        return self._sized(recipe)

    def _sized(self, recipe: Recipe) -> Recipe:
        """Set the iterations, rows and folds of a trial so that the search fits its budget."""
        trainer, task = self.trainer, self.task
        if recipe.optimizer != "gauss-newton":
            steps = trainer.budget / 9 / trainer.cost(replace(recipe, iterations=1), 0)
            return _filled(
                recipe, {"iterations": int(np.clip(steps, 50, 3000 * recipe.effort + 50))}
            )
        recipe = _filled(recipe, {"iterations": 40 if recipe.effort > 0.2 else 15})
        share = SEARCH_SHARE * trainer.budget / 24
        affordable = share / (recipe.iterations or 1) / trainer.row_cost(recipe)
        self._rows = int(min(max(affordable, 4000), len(task.series)))
        if task.short:
            self._folds = int(np.clip(share / trainer.cost(recipe, self._rows), 1, FOLDS))
        return recipe

    def _changes(self, base: Recipe) -> Iterator[dict[str, Any]]:
        """What to vary next in the best recipe so far; the likeliest gains come first."""
        given, count = self.settings, self._outputs

        def now() -> Recipe:
            return self.best.recipe if self.best else base

        def vary(name: str, *values: Any) -> Iterator[dict[str, Any]]:
            if getattr(given, name, None) is None:
                yield from ({name: value} for value in values)

        if given.model in LAGGED:
            lags = () if given.model == "mlp" else (2 * (base.lag or 1), 4 * (base.lag or 1))
            yield from vary("lag", *lags)
            yield from vary("restraint", 10.0, 0.1) if given.weight_decay is None else ()
            return
        if given.normalization == "cross-validated":
            usual = self.task.pace * self.task.series.step
            yield from vary("time_scale", *(usual * 3.0 ** np.arange(-3, 3)).tolist())
        restraints = () if given.weight_decay is not None else (0.1, 5.0)
        if base.optimizer != "gauss-newton":
            yield from vary("restraint", *restraints[::-1])
            return
        smooth = self.task.pace >= 3 and given.structure is None and not given.output_network
        if smooth and count <= (base.states or 1) and base.structure == "latent":
            yield {"structure": "outputs"}
        states = given.states or 2 * count
        if smooth and 2 * count <= states:
            yield from ({"structure": s, "states": states} for s in ("second-order", "integrating"))
        if given.model == "linear":
            return
        yield from vary("input_affine", True)
        if self.task.pace < 12:
            yield from vary("hold", "linear" if base.hold == "constant" else "constant")
        if given.states is None:
            first = now().states or 1
            for states in range(first + 1, self._most + 1):
                if states > (now().states or 1) + 2:
                    break
                yield {"states": states}
        yield from vary("activation", "tanh", "softplus", "leaky_relu")
        if now().structure == "latent":
            yield from vary("output_network", True)
        yield from vary("restraint", *restraints)
        yield from vary("input_affine", False, True)
        if self.task.short and base.hidden:
            yield from vary("hidden", (2 * base.hidden[0],))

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
        if self.best is None or candidate.score < GAIN * self.best.score:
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
        most = wanted or (5 if adam and task.short else 8 if adam else 30 if task.short else 5)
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
        recipe = _filled(recipe, {"patience": 12})
        return trainer.train(recipe, trial.fold, next(self._seeds), rows, start=member)


def _filled(recipe: Recipe, values: dict[str, Any]) -> Recipe:
    """`recipe` with those of `values` that it leaves open."""
    return replace(recipe, **{k: v for k, v in values.items() if getattr(recipe, k) is None})


def _orders(outputs: int, most: int) -> list[int]:
    if outputs <= 2:
        return list(range(outputs, most + 1))
    return sorted({min(round(outputs * times), most) for times in (1, 2, 3)})


def _likely_hold(task: Task) -> str:
    """Inputs that move smoothly were sampled from a smooth signal; others came from a hold."""
    changes = np.diff(task.series.inputs[:100_000], axis=0)
    stepped = np.mean(changes == 0) > 0.3 or np.mean(changes**2) > 1.5
    return "constant" if stepped or task.pace >= 12 else "linear"
