"""The family `servo`: position servos fitted to commands and positions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from torquefit.control.tuning import LinearisedArm
from torquefit.estimation.posterior import Posterior
from torquefit.logs.recording import Recording
from torquefit.models.servo import KEYS, ServoModel, Servos
from torquefit.progress import Progress
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup
from torquefit.servo import search
from torquefit.servo.contact import contacts, without_contacts
from torquefit.servo.learned import with_learned_torque
from torquefit.servo.objective import Data, Errors, of_logs
from torquefit.servo.posterior import servo_posterior
from torquefit.servo.replay import Replay
from torquefit.servo.search import ServoSolution
from torquefit.servo.selection import with_needed_terms, with_rivals, with_terms
from torquefit.servo.space import BY_LOG, OF_LINKS, servo_space
from torquefit.servo.steps import MAX_STEPS
from torquefit.servo.terms import CORE, TERMS

Simulator = Callable[[Servos, Sequence[Recording], bool], Sequence[np.ndarray]]
"""From servos, runs and whether these start in motion, to each run's positions."""

_SEARCH_STEPS, _FINAL_STEPS = 120_000, 400_000
"""The most steps, times the number of joints, that are simulated while the terms are chosen, and
for the values. More data than that is sampled evenly, which hardly changes the result."""
_CHEAP = 10
"""Where so many iterations are affordable, the terms too are chosen with all couplings."""
_SPOILED = 0.7
"""The terms are chosen again if leaving out the contacts brings the errors below this share."""
_FEWEST_STEPS = 3000
"""A humanoid's many joints must not shrink the sample to a few seconds."""
_LIMITS = ("torque_limit", "voltage_limit", "torque_speed")
_RAMPS = ("target_speed", "target_acceleration", "integral_limit")
_ROUGH = 5.0
"""While the errors are so many times the noise, a small problem gets a second search."""
_COARSE = 0.3
"""The step is halved while that moves the simulation by more than this share of the errors."""


@dataclass(frozen=True)
class ServoFit:
    """A fit in progress, on the training runs alone.

    Attributes:
        stated: The model that the description and the setup file give.
        sample: A part of the runs, for what needs many simulations.
    """

    stated: ServoModel
    solution: ServoSolution
    sample: Data
    step: float
    links: LinearisedArm
    seed: int

    @classmethod
    def chosen(
        cls,
        stated: ServoModel,
        robot: Robot,
        setup: Setup,
        runs: Sequence[Recording],
        seed: int,
        progress: Progress,
        logs: Sequence[str] = (),
        terms: Sequence[str] = tuple(TERMS),
    ) -> "ServoFit":
        """With those of `terms` that the runs show, and their values near the end.

        `logs` names all that `refined` may be given; by default those of `runs`.
        """
        progress("Compiling the simulation", 0.0)
        logs = list(dict.fromkeys([*logs, *(run.source for run in runs)]))
        replay, links = Replay(stated), search.linearised(stated, runs)
        usual, period = search.usual_gain(stated.servos, links, runs), min(1 / r.rate for r in runs)
        space = servo_space(stated, robot, setup, logs, period, usual)
        having, budget = space.parameters.having, _budget(_SEARCH_STEPS, stated)
        first = search.sampled(replay, runs, logs, stated.step, budget // 2)
        # A term that is bounded away from its stated value is there.
        required = first.parts(space.values).model != stated.servos.values
        required = np.pad(required.ravel(), (0, len(space.values) - required.size)) & ~having("kd")
        required |= having("kd") & (("ref_qd" in stated.commands) | (space.values > 0))
        required |= having("gravity_compensation") & (space.values > 0)
        required |= having("back_emf") & (first.steps.rows.conditions.enabled == 0).any()
        solution = search.first_fit(first.positions_only(), space, required, links, seed)

        step = search.step_for(solution.servos, links)
        long = sum(np.ptp(run.time) for run in runs) > budget * step
        coarse = search.step_for(solution.servos, links, coarse=2.0) if long else step
        sample = search.sampled(replay, runs, logs, coarse, budget)
        exact = _affordable(sample) >= _CHEAP
        terms = [t for t in terms if not (having(t) & required).any() and _applies(t, solution)]
        report = partial(progress, "Choosing the servos' terms")
        solution = with_terms(_with_torques(solution, sample, exact).refitted(15), terms, report)
        before = solution.data.level(solution.error)
        solution = solution.on(without_contacts(solution), exact)
        if (solution.data.level(solution.error) / before).mean() < _SPOILED:
            # The errors of a contact have hidden small terms, and may have been given others.
            solution = with_terms(solution.refitted(15), terms, report)
        rough = np.median(solution.misfit.size / (solution.misfit.noise + 1e-12)) > _ROUGH
        if rough and _affordable(sample) >= 2 * _CHEAP:
            solution = with_rivals(solution, terms, seed)
        # Where these differ, no log is the usual one, and the model lies in the middle.
        drifting = [key for key in ("delay_by_log", "friction_by_log") if key in solution.terms]
        if drifting:
            solution = solution.refitted(3, free=solution.free | solution.fittable(*drifting))
        return cls(stated, solution, solution.data, step, links, seed)

    def refined(self, runs: Sequence[Recording], progress: Progress) -> "ServoFit":
        """With the values fitted to `runs`, at the full resolution and with all couplings."""
        progress("Refining the servos' values", 0.0)
        budget, step = _budget(_FINAL_STEPS, self.stated), self.step
        solution = self._on(self.solution, runs, step, budget)
        seconds = solution.data.steps.rows.dt.sum()
        while step / 2 >= max(search.STEP_RANGE[0], seconds / budget):
            finer = self._on(solution, runs, step / 2, budget)
            if len(finer.error) != len(solution.error) or _alike(finer, solution):
                break
            solution, step = finer, step / 2
        solution = solution.refitted(6)
        solution = with_needed_terms(solution) if step < self.step else solution
        progress("Refining the servos' values", 0.5)
        solution = solution.on(solution.data, exact=True).refitted(_affordable(solution.data))
        solution = _centred(solution)
        budget = _budget(_SEARCH_STEPS, self.stated)
        sample = self._on(solution, runs, self.sample.steps.step, budget).data
        fit = replace(self, solution=solution, sample=sample, step=step)
        # The description knows a link better than a fit that does not determine it, and a limit
        # that the logs do not show is a guess, which would harm faster motions.
        guesses = solution.free & solution.fittable(*OF_LINKS, *_LIMITS, *_RAMPS)
        if guesses.any() and fit.posterior:
            vague = guesses & np.isin(solution.stated.parameters.names, fit.posterior.undetermined)
            for term in (*_LIMITS, *_RAMPS):
                vague[solution.fittable(term)] &= _idle(solution, vague, term)
            fit = replace(fit, solution=solution.without(vague, 2)) if vague.any() else fit
        return fit

    @property
    def model(self) -> ServoModel:
        """The model as it stands."""
        return replace(self.stated, servos=self.solution.servos, step=self.step)

    @property
    def uses_torques(self) -> bool:
        """Whether logged torques are a second measurement."""
        return self.sample.measured.shape[1] > self.sample.joints

    @property
    def delays_by_log(self) -> dict[str, float]:
        """By how much each log's delay exceeds the model's, in s."""
        data = self.solution.data
        return dict(zip(data.logs, data.parts(self.solution.values).logs[0].tolist(), strict=True))

    @cached_property
    def posterior(self) -> Posterior | None:
        """Of the model's values; None if none was fitted."""
        return servo_posterior(self.solution) if self.solution.free.any() else None

    def with_residual(self, progress: Progress) -> ServoModel:
        """The model with a learned torque, at the joints where that helps."""
        progress("Learning the residual", 0.0)
        loads = np.abs(self.links.torque).mean(axis=0)
        return with_learned_torque(self.model, self.sample.positions_only(), loads, self.seed)

    def left_out(self, runs: Sequence[Recording]) -> list[np.ndarray]:
        """For each of the whole `runs`, (rows, n) the cells that count as contact."""
        whole = search.sampled(self.sample.replay, runs, self.sample.logs, self.step, MAX_STEPS)
        found = contacts(self.solution.on(whole.positions_only()))
        rows = np.arange(sum(map(len, runs)))
        found = found[np.searchsorted(whole.steps.picked, rows, "right") - 1]
        return np.split(found, np.cumsum([*map(len, runs)])[:-1])

    def predict(self, model: ServoModel, runs: Sequence[Recording]) -> list[np.ndarray]:
        """`Replay.predict`, without compiling again where that can be spared."""
        return (Replay(model) if model.learned else self.sample.replay).predict(model, runs)

    def plain(
        self,
        terms: Collection[str] = (),
        near: Servos | None = None,
        simulator: Simulator | None = None,
        iterations: int = 15,
        **held: float,
    ) -> Servos:
        """The best servos for a simulator that has only the plain terms and these `terms`.

        The `held` values are not fitted, and `near` is an earlier result to start from. With a
        `simulator` the errors are its own, and our replay gives only their derivatives. The links
        keep the whole model's masses and springs, so that all results describe the same robot.
        """
        whole, data, space = self.solution, self.sample.positions_only(), self.solution.stated
        having, servos = space.parameters.having, whole.servos
        free = whole.free & having(*CORE, "kd", *terms) & ~having("mass", "spring", *held)
        free &= ~having("kd") | ("ref_qd" in self.stated.commands)
        limited = whole.free & having("torque_limit", "voltage_limit")
        index = space.parameters.index
        free |= whole.fittable("torque_limit") & np.isin(index, index[limited])
        kept = (whole.free & having(*CORE, "kd", "mass", "spring", *terms)) & ~of_logs(space)
        parts = data.parts(np.asarray(np.where(kept, whole.values, space.values)))
        start = near or replace(
            Servos(*parts.model),
            damping=servos.damping + servos.back_emf * ("back_emf" not in terms),
            torque_limit=np.minimum(servos.torque_limit, servos.stall_torque),
        )
        # No simulator acts on a command before it is given.
        start = replace(start, delay=start.delay.clip(min=0.0))
        start = replace(start, **{key: np.full(data.joints, x) for key, x in held.items()})
        space = replace(space, lower=np.where(having("delay"), space.lower.clip(0), space.lower))

        def errors(values: np.ndarray) -> Errors:
            assert simulator
            found = simulator(Servos(*data.parts(values).model), data.steps.runs, data.steps.moving)
            return data.error_of(np.concatenate(found)[data.steps.picked])

        coupled = whole.problem.linked if _affordable(data) > 1 else np.eye(data.joints, dtype=bool)
        problem = replace(whole.problem, data=data, coupled=coupled, simulator=simulator and errors)
        values = parts._replace(model=start.values).flat
        return ServoSolution(problem, whole.error, space).refitted(iterations, values, free).servos

    def _on(
        self, solution: ServoSolution, runs: Sequence[Recording], step: float, budget: int
    ) -> ServoSolution:
        """On a sample of `runs`, without its contacts, and with torques only if they were used."""
        data = search.sampled(self.sample.replay, runs, self.sample.logs, step, budget)
        data = replace(data, measured=data.measured[:, : self.sample.measured.shape[1]])
        solution = solution.on(data)
        return solution.on(without_contacts(solution))


def _idle(solution: ServoSolution, vague: np.ndarray, term: str) -> np.ndarray:
    """For each parameter of `term`: whether its joint does as well without the `vague` ones."""
    own = solution.fittable(term)
    if not (own & vague).any():
        return vague[own]
    lost = -solution.gain(solution.without(own & vague, 0).error) * solution.independent
    return lost[solution.stated.parameters.index[solution.stated.tie][own]] < 1


def _applies(term: str, solution: ServoSolution) -> bool:
    """A value can differ between logs if there are several, and if it may be fitted at all."""
    key = term.removesuffix("_by_log")
    return key == term or (np.ptp(solution.data.log_of) > 0 and solution.fittable(key).any())


def _with_torques(solution: ServoSolution, data: Data, exact: bool) -> ServoSolution:
    """On `data`, with its torques if they have the shape of the simulated ones.

    They then give each fitted kp its size. Where kp is stated, their own size may be off.
    """
    solution = solution.on(data.positions_only(), exact)
    if not (logged := data.measured[:, data.joints :]).size:
        return solution
    simulated, logged = np.where(np.isnan(logged), 0, solution.motion[2]), np.nan_to_num(logged)
    products = [
        np.sum(a * b, axis=0) for a, b in ((simulated, logged), (simulated,) * 2, (logged,) * 2)
    ]
    if not (2 * products[0] * np.abs(products[0]) > products[1] * products[2])[data.excited].all():
        return solution
    space, having = solution.stated, solution.stated.parameters.having
    known, values = ~solution.free[having("kp")], solution.values.copy()
    factors = np.where(known | ~data.excited, 1.0, products[0] / np.maximum(products[1], 1e-300))
    scaled = solution.free & (having("kp") | (space.per >= 0))
    values[scaled] *= factors[space.parameters.index[space.tie][scaled]]
    free = solution.free | solution.fittable("logged_torque")
    free[having("logged_torque_gain")] &= known
    return solution.on(data, exact).refitted(0, values, free)


def _centred(solution: ServoSolution) -> ServoSolution:
    """The same motion, with the model at those of the logs' own values that serve all logs best.

    A new log's own are not known, and a mean would be swayed by logs that hardly show theirs.
    """
    data, space, values = solution.data, solution.stated, solution.values.copy()
    fitted, seen = data.parts(solution.free).logs, np.unique(data.log_of)

    def moved(values: np.ndarray, row: int, by: float) -> np.ndarray:
        parts = data.parts(values := values.copy())
        own = parts.model[KEYS.index(BY_LOG[row])]
        own[:] = own + by if BY_LOG[row] == "delay" else own * np.exp(by)
        parts.logs[row] -= by
        return values

    def allowed(values: np.ndarray) -> bool:
        kept = solution.free | of_logs(space) | (values == solution.values)
        return bool((kept & (values == values.clip(space.lower, space.upper))).all())

    for row in np.tile(np.flatnonzero(fitted.any(axis=1)), 2):
        own = data.parts(values).logs[row, seen]
        tried = np.array([moved(values, row, by) for by in np.linspace(own.min(), own.max(), 16)])
        tried = np.array([*filter(allowed, tried)] or [values])
        errors = data.errors(np.where(of_logs(space), 0.0, tried))
        values = tried[np.argmin([data.variance(each)[: data.joints].mean() for each in errors])]
    return solution.refitted(0, values) if fitted.any() else solution


def _alike(finer: ServoSolution, solution: ServoSolution) -> bool:
    moved = solution.data.level(finer.error - solution.error) / finer.data.level(finer.error)
    return bool(moved[: solution.data.joints].mean() < _COARSE)


def _affordable(data: Data) -> int:
    """Iterations with all couplings. On long logs they cost more, and move the values less."""
    return int(np.clip(_SEARCH_STEPS * 4 // data.steps.rows.start[:, 0].size - 3, 1, 20))


def _budget(steps: int, model: ServoModel) -> int:
    return max(steps // len(model.joints), _FEWEST_STEPS * steps // _SEARCH_STEPS)
