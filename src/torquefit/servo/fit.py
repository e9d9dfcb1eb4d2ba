"""The family `servo`: position servos fitted to commands and positions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torquefit.control.tuning import Linearisation
from torquefit.logs.recording import Recording
from torquefit.models.servo import ServoModel, Servos
from torquefit.progress import Progress
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup
from torquefit.servo import search
from torquefit.servo.contact import without_contacts
from torquefit.servo.learned import with_learned_torque
from torquefit.servo.objective import Data
from torquefit.servo.replay import Replay
from torquefit.servo.search import Solution
from torquefit.servo.space import DELAY, Knowledge

Simulator = Callable[[Servos, Sequence[Recording], bool], Sequence[np.ndarray]]
"""From servos, runs and whether these start in motion, to each run's positions."""

_SEARCH_STEPS, _FINAL_STEPS = 120_000, 400_000
"""The most steps, times the number of joints, that are simulated while the terms are chosen, and
for the values. More data than that is sampled evenly, which hardly changes the result."""
_CHEAP = 10
"""Where so many iterations are affordable, the terms too are chosen with all couplings."""
_SPOILED = 0.7
"""The terms are chosen again if leaving out the contacts brings the errors below this share."""
_FEWEST_STEPS = 10_000
"""A humanoid's many joints must not shrink the sample to a few seconds."""


@dataclass(frozen=True)
class ServoFit:
    """A fit in progress, on the training runs alone.

    Attributes:
        stated: The model that the description and the setup file give.
        sample: A part of the runs, for what needs many simulations.
    """

    stated: ServoModel
    solution: Solution
    sample: Data
    step: float
    links: Linearisation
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
    ) -> "ServoFit":
        """With the terms chosen, and their values near the end."""
        progress("Compiling the simulation", 0.0)
        known = Knowledge.of(stated, robot, setup, min(1 / run.rate for run in runs))
        replay, links = Replay(stated), search.linearised(stated, runs)
        budget = _budget(_SEARCH_STEPS, stated)
        first = search.sampled(replay, runs, stated.step, budget // 2)
        solution = search.first_fit(first, known, links, seed)
        step = search.step_for(solution.values, links)
        long = sum(np.ptp(run.time) for run in runs) > budget * step
        coarse = search.step_for(solution.values, links, coarse=2.0) if long else step
        sample = search.sampled(replay, runs, coarse, budget)
        exact = _affordable(sample) >= _CHEAP
        solution = search.select(solution.on(sample, exact).refitted(15), search.TERMS, progress)
        sample = without_contacts(sample, solution.values)
        before, solution = solution.problem.data.level(solution.error), solution.on(sample)
        if (sample.level(solution.error) / before).mean() < _SPOILED:
            # The errors of a contact have hidden small terms, and may have been given others.
            solution = search.select(solution.refitted(15), search.TERMS, progress)
        return cls(stated, solution, sample, step, links, seed)

    def refined(self, runs: Sequence[Recording], progress: Progress) -> "ServoFit":
        """With the values fitted to `runs`, at the full resolution and with all couplings."""
        progress("Refining the servos' values", 0.0)
        replay = self.sample.replay
        data = search.sampled(replay, runs, self.step, _budget(_FINAL_STEPS, self.stated))
        data = without_contacts(data, self.solution.values)
        solution = self.solution.on(data).refitted(6)
        progress("Refining the servos' values", 0.5)
        solution = solution.on(data, exact=True).refitted(_affordable(data))
        sample = search.sampled(
            replay, runs, self.sample.steps.step, _budget(_SEARCH_STEPS, self.stated)
        )
        sample = without_contacts(sample, solution.values)
        return replace(self, solution=search.without_idle_limits(solution), sample=sample)

    @property
    def model(self) -> ServoModel:
        """The model as it stands."""
        return replace(self.stated, servos=Servos(*self.solution.values), step=self.step)

    @property
    def weights(self) -> np.ndarray:
        """(n,) the usual size of each joint's gravity torque."""
        return np.abs(self.links.torque).mean(axis=0)

    def with_residual(self, progress: Progress) -> ServoModel:
        """The model with a learned torque, at the joints where that helps."""
        progress("Learning the residual", 0.0)
        return with_learned_torque(self.model, self.sample, self.weights, self.seed)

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
        `simulator` the errors are its own, and our replay gives only their derivatives.
        """
        start = self.reduced(**held) if near is None else self.solution
        values, known = start.values if near is None else near.values, start.problem.space.known
        kept = [t for t in self.solution.terms if t in terms and t != "mass"]
        if near is None:
            values = np.where(known.rows(*kept), self.solution.values, values)
        given = {key: np.full(values.shape[1], value) for key, value in held.items()}
        values, lower = replace(Servos(*values), **given).values, known.lower.copy()
        lower[DELAY] = lower[DELAY].clip(min=0.0)
        known = replace(known, lower=lower, fixed=known.fixed | known.rows(*held))
        data = self.sample

        def errors(values: np.ndarray) -> np.ndarray:
            assert simulator
            positions = simulator(Servos(*values), data.steps.runs, data.steps.moving)
            return data.misfit(np.concatenate(positions)[data.steps.picked])

        start = start.on(data, exact=_affordable(data) > 1)
        space = replace(start.problem.space, known=known)
        problem = replace(start.problem, space=space, simulator=simulator and errors)
        limited = {"torque_limit", "voltage_limit"} & {*self.solution.terms}
        kept += ["torque_limit"] * bool(limited)
        return Servos(*replace(start, problem=problem).refitted(iterations, values, kept).values)

    def reduced(self, near: Solution | None = None, **held: float) -> Solution:
        """The best servos with only the terms of a common simulator, and the `held` values.

        The links keep the whole model's masses, so that all results describe the same robot.
        `near` is an earlier result to start from.
        """
        space, whole = self.solution.problem.space, self.model.servos
        plain = replace(
            Servos(*space.known.stated),
            mass=whole.mass,
            **{k: getattr(whole, k) for k in search.CORE},
        )
        if not space.known.rows("kd").any():
            plain = replace(plain, kd=whole.kd)
        limited = {"torque_limit", "voltage_limit"} & {*self.solution.terms}
        plain = replace(
            plain,
            damping=whole.damping + whole.back_emf + whole.kd - plain.kd,
            torque_limit=np.minimum(whole.torque_limit, whole.stall_torque),
            delay=whole.delay.clip(min=0.0),
        )
        given = {key: np.full(len(whole.kp), value) for key, value in held.items()}
        # No simulator acts on a command before it is given.
        lower, fixed = space.known.lower.copy(), space.known.fixed | space.known.rows(*held)
        lower[DELAY] = lower[DELAY].clip(min=0.0)
        plain = replace(Servos(*near.values), **given) if near else replace(plain, **given)
        space = replace(space, known=replace(space.known, lower=lower, fixed=fixed))
        start = replace(self.solution, problem=replace(self.solution.problem, space=space))
        return start.on(self.sample, exact=_affordable(self.sample) > 1).refitted(
            15, plain.values, ["torque_limit"] if limited else []
        )


def _affordable(data: Data) -> int:
    """Iterations with all couplings. On long logs they cost more, and move the values less."""
    return int(np.clip(_SEARCH_STEPS * 4 // data.steps.rows.start[:, 0].size - 3, 1, 20))


def _budget(steps: int, model: ServoModel) -> int:
    return max(steps // len(model.joints), _FEWEST_STEPS * steps // _SEARCH_STEPS)
