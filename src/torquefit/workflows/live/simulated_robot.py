"""A simulated robot that keeps moving under its drives while its gearboxes warm up."""

from dataclasses import replace
from itertools import compress

import numpy as np

from torquefit.errors import JobError, notice
from torquefit.estimation.closed_loop.drive import with_drive
from torquefit.estimation.closed_loop.replay import DriveCommand, LoopReplay
from torquefit.logs.conditioning import Conditioning, steps
from torquefit.models.base import Predictor
from torquefit.models.facts import Facts
from torquefit.models.physical import PhysicalModel
from torquefit.motion.fourier import FourierMotion, RestBasis
from torquefit.motion.limits import planning_limits
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup
from torquefit.storage.model_file import ModelFile

RATE = 250.0
_PERIOD, _HARMONICS, _PERIODS = 10.0, 6, 3
_CHUNK = 0.2
_TORQUE_NOISE, _POSITION_NOISE, _SPEED_NOISE = 0.05, 1e-6, 1e-3
"""The first is a share of each joint's torque; the others are in rad and rad/s."""


class SimulatedRobot:
    """Drives random motions, at half of its limits, in closed loop.

    Its friction falls evenly by the share `drift` in `drift_time` seconds, then stays.

    Attributes:
        stored: The cold robot with its gains, as a model file.
        time: In s, of the next row.
    """

    def __init__(
        self,
        robot: Robot | None,
        setup: Setup,
        model: PhysicalModel,
        *,
        drift: float = 0.3,
        drift_time: float = 300.0,
        time: float = 0.0,
        seed: int = 0,
    ) -> None:
        self._drift, self._drift_time = drift, drift_time
        self._rng = np.random.default_rng(seed)
        limits = planning_limits(robot, setup, model.joints, bounded=True)
        middle, reach = (limits.upper + limits.lower) / 2, (limits.upper - limits.lower) / 2
        basis, self._motions = RestBasis(_PERIOD, _HARMONICS), []
        grid = np.linspace(0, _PERIOD, 200)
        for _ in range(_PERIODS):
            coefficients = self._rng.normal(size=(basis.size, len(middle)))
            peaks = np.abs(basis.at(grid)[:3] @ coefficients).max(axis=1)
            room = np.min([reach, limits.velocity, limits.acceleration] / peaks, axis=0)
            self._motions.append(
                FourierMotion(model.joints, basis, middle, coefficients * room / 2)
            )
        motion = (
            self._motions[0].at(grid)._replace(temperature=np.full((len(grid), len(middle)), 25.0))
        )
        size = Predictor(model)(motion, steps(grid)).std(axis=0)
        model = _with_some_friction(model, size, motion.qd.std(axis=0))
        self._noise = np.stack(
            [0 * size + _POSITION_NOISE, 0 * size + _SPEED_NOISE, _TORQUE_NOISE * size]
        )

        integrating = setup.control.model_copy(
            update={"integral_time": setup.control.integral_time or 0.1}
        )
        self._parameters = parameters = with_drive(
            model, integrating, motion.rows(np.s_[::10]), {}
        )[0]
        self._warming = (
            parameters.having("friction") & parameters.linear & ~parameters.having("offset")
        )
        self._warming &= parameters.values != 0
        self._loop, self._state = LoopReplay(model, parameters, self._warming, setup.control), None
        settings = self._loop.settings
        self._stride = max(1, round(1 / (RATE * settings.step)))
        whole = self._stride * settings.steps
        self._steps = whole * max(1, round(_CHUNK / (whole * settings.step)))
        self._count = round(time / settings.step)
        gains = compress(
            zip(parameters.names, parameters.values, strict=True), parameters.having("controller")
        )
        about = Facts(closed_loop={"controller": dict(gains), "feedforward": "none"})
        self.stored = ModelFile(model, "physical", robot, setup, Conditioning(10.0), about)

    @property
    def time(self) -> float:
        return self._count * self._loop.settings.step

    def friction_share(self, time: float) -> float:
        """The friction at `time` over the cold robot's."""
        return 1 - self._drift * min(time / self._drift_time, 1.0)

    def advance(self) -> dict[str, np.ndarray]:
        """The next 0.2 s: `time`, (rows,), and `q`, `qd`, `tau` and `ref`, (rows, n)."""
        times = (self._count + np.arange(self._steps)) * self._loop.settings.step
        self._count += self._steps
        turn = (times // _PERIOD).astype(int) % _PERIODS
        parts = [self._motions[index].at(times[turn == index])[:3] for index in dict.fromkeys(turn)]
        reference = np.concatenate(parts, axis=1).swapaxes(0, 1)
        values = self._parameters.values * np.where(
            self._warming, self.friction_share(times.mean()), 1
        )
        cycles = reference[:: self._loop.settings.steps]
        command = DriveCommand(cycles, np.zeros_like(cycles[:, 0]))
        self._state, signals = self._loop.run(values, command, self._state)
        if not np.abs(signals[:, 0]).max() < 1e3:
            raise JobError("The simulated loop is unstable. Lower the gains under [control].")
        logged = signals[:: self._stride]
        q, qd, tau = (logged + self._noise * self._rng.normal(size=logged.shape)).swapaxes(0, 1)
        rows = slice(None, None, self._stride)
        return {"time": times[rows], "q": q, "qd": qd, "tau": tau, "ref": reference[rows, 0]}


def _with_some_friction(
    model: PhysicalModel, torque: np.ndarray, speed: np.ndarray
) -> PhysicalModel:
    """`model`, with a fifth of `torque` as Coulomb and as viscous friction where it has none."""
    friction = model.friction
    smooth = (friction.viscous == 0) & (friction.coulomb + friction.memory == 0)
    if smooth.any():
        notice(
            f"No friction is stated for {', '.join(compress(model.joints, smooth))}; made some up."
        )
    added = smooth * torque / 5
    rough = replace(
        friction, coulomb=friction.coulomb + added, viscous=friction.viscous + added / speed
    )
    return replace(model, friction=rough)
