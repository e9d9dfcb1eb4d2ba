"""`simulate`: controllers compared on a simulated robot."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.control.design import (
    Design,
    Designer,
    check_settings,
    flexible_joint_model,
    poses_along,
)
from torquefit.control.flexible_joints import FlexibleJointModel
from torquefit.errors import InputError, JobError, notice
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_folder, guarded
from torquefit.logs.write import table_appender
from torquefit.mechanics.tree import BASE, build_tree
from torquefit.motion.trajectory import read_trajectory
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, overall, silent
from torquefit.report.simulation import simulation_page, verdict
from torquefit.robot.flange import flange
from torquefit.robot.limits import joint_limits
from torquefit.robot.load import RobotSource
from torquefit.robot.setup.root import SetupSource
from torquefit.simulation.log import log_sink, log_stride
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.outcome import Performance, metrics_of, tables_of
from torquefit.simulation.plant import Plant
from torquefit.simulation.simulator import Simulator, same
from torquefit.simulation.spread import Spread
from torquefit.storage.model_file import ModelFile, ModelSource
from torquefit.tables import Table
from torquefit.workflows.controllers import Choice, choices, load_like, load_plant
from torquefit.workflows.mismatch import Mismatch, mismatched


@dataclass(frozen=True)
class SimulateResult:
    """All figures are simulated.

    Attributes:
        best: The controller with the smallest error among those asked for.
        log: That controller's log by column, if there was no `out` to stream it to.
        metrics: The content of metrics.json.
        verdict: The error to expect of `best`, in words.
    """

    best: str
    log: Mapping[str, np.ndarray] | None
    metrics: Mapping[str, Any]
    tables: tuple[Table, ...]
    verdict: str


@guarded
@float64
def simulate(
    plant: RobotSource | ModelSource,
    trajectory: Any,
    *,
    feedforward: ModelSource | Sequence[ModelSource] = (),
    feedback: str | Sequence[str] = (),
    model: RobotSource | ModelSource = None,
    setup: SetupSource = None,
    frame: str | None = None,
    rate: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> SimulateResult:
    """Follow a trajectory in closed loop, and compare controllers by joint and tool error.

    A controller that knows the plant exactly flatters itself. Where one does, all are also run on
    plants that differ from the model, and `metrics["mismatch"]` has their errors.

    Args:
        plant: The robot: a description, "kr300", or a model file with forward dynamics.
        trajectory: A file, a data frame or a `Trajectory`.
        feedforward: One or more of "none", "rigid", "flat" and model files; by default all that
            apply. Feedback alone always runs too, as the baseline.
        feedback: "conventional", "model-based", "linearising" or "none": one for all
            feed-forwards, or one for each. By default "flat" gets "model-based".
        model: What "rigid", "flat" and the gains know of the robot; by default the plant itself.
        setup: A setup file or mapping, with `[control]`, `[simulation]` and `[monitor]`.
        frame: The tool's link; by default the one that holds the payload.
        rate: Rows per second of the log; by default 250.
        seed: Of the sensors' noise, and of the plants that differ from the model.
        out: The folder for log.csv, metrics.json and report.html. With several controllers each
            has its log in a subfolder, and the best one's is also at the top.
        progress: Called with the stage and the fraction of the work that is done.

    Raises:
        JobError: No controller that was asked for reached the end. The files are still written.
    """
    claim_folder(out, ("metrics.json", "report.html", "log.csv"))
    stored, new_payload = load_plant(plant, setup)
    robot, settings, joints = stored.robot, stored.setup, stored.model.joints
    check_settings(settings, robot, stored.model)
    stride = log_stride(settings.control, rate)
    reference = read_trajectory(trajectory, robot, settings, joints)
    dynamics = flexible_joint_model(stored.model, settings)
    known = (
        dynamics
        if model is None
        else flexible_joint_model(load_like(model, stored, "--model"), settings)
    )
    wanted = choices(feedforward, feedback, stored, known)
    if len(asked := [choice for choice in wanted if choice.asked]) > 1:
        claim_folder(out, [f"{choice.folder}/log.csv" for choice in asked])
    loop = _closed_loop(Plant(dynamics, settings.simulation.integrator), stored, frame)
    ideal = any(_knows_plant(choice, known, dynamics) for choice in asked)
    plants = mismatched(loop, stored, seed, new_payload) if ideal else Mismatch(loop)
    simulator = Simulator(plants.nominal, reference, plants.others)

    progress = overall(progress, {"Choosing": 0.15, "Simulating": 0.25})
    progress("Choosing the gains", 0.0)
    limits = joint_limits(robot, settings, joints)
    designer = Designer(known, dynamics, poses_along(reference), settings, limits)
    designs = {c.name: designer.design(c.kind, c.feedback, c.dynamics) for c in wanted}
    for instability in dict.fromkeys(x.instability for x in designs.values() if x.instability):
        notice(instability)

    with ExitStack() as stack:
        folder = None
        if out is not None:
            folder = stack.enter_context(atomic_folder(out, whole=True))
        run, outcomes, logs = _Run(simulator, stride, seed, folder, progress), {}, {}
        for choice in wanted:
            outcomes[choice.name], logs[choice.name] = run(choice, designs[choice.name])
        best = min(asked, key=lambda choice: _rank(outcomes[choice.name]))
        spread = None if outcomes[best.name].ending else run.spread(designs, plants)
        facts = metrics_of(joints, loop.tool, designs, outcomes, best.name)
        metrics = plain(facts | {"mismatch": spread and spread.facts()})
        tables = tables_of(joints, loop, designs, outcomes)
        if folder:
            _place_log(folder, best, alone=len(asked) == 1)
            write_json(folder / "metrics.json", metrics)
            title = robot.name if robot else "the robot"
            page = simulation_page(title, loop, outcomes, best.name, tables, spread, ideal=ideal)
            page.write(folder / "report.html")
    _announce(asked, outcomes, best, out)
    headline, detail, _ = verdict(outcomes, best.name, spread, ideal)
    tables = (spread.table(), *tables) if spread else tables
    return SimulateResult(best.name, logs[best.name], metrics, tables, f"{headline} {detail}")


@dataclass(frozen=True)
class _Run:
    """Runs one controller, with its log going to `folder`, or to memory without one."""

    simulator: Simulator
    stride: int
    seed: int
    folder: Path | None
    progress: Progress

    def __call__(self, choice: Choice, design: Design) -> tuple[Performance, Any]:
        schedule = self.simulator.schedule

        def tell(stage: str) -> Callable[..., None]:
            return lambda block, *_: self.progress(stage, block.first / schedule.cycles)

        running = tell(f"Simulating {choice.name}")
        if not choice.asked:
            return self.simulator.run(design, self.seed, [running], settle=True), None
        checking = tell(f"Checking the trajectory for {choice.name}")
        foreseen = schedule.foresee(design.feedforward, design.monitor, checking)
        kept: list[Mapping[str, np.ndarray]] = []
        file = self.folder and table_appender(self.folder / choice.folder / "log.csv")
        with file or nullcontext(kept.append) as append:
            write = log_sink(self.simulator.loop, self.stride, self.seed, append)
            outcome = self.simulator.run(design, self.seed, [running, write], settle=True)
        log = kept and {name: np.concatenate([part[name] for part in kept]) for name in kept[0]}
        return replace(outcome, foreseen=foreseen), log or None

    def spread(self, designs: Mapping[str, Design], plants: Mismatch) -> Spread | None:
        """Every controller with feedback on each of the other plants, if there are any."""
        if not plants.others:
            return None
        closed = (name for name, x in designs.items() if x.controller.cascade.gains.velocity.any())
        runs: dict[str, list[Performance]] = {name: [] for name in closed}
        for done, (name, plant) in enumerate(pairs := list(product(runs, plants.others))):
            self.progress("Simulating plants that differ from the model", done / len(pairs))
            runs[name].append(self.simulator.run(designs[name], self.seed, variant=plant))
        return Spread.of(runs, plants.differ) if runs else None


def _knows_plant(choice: Choice, known: FlexibleJointModel, plant: FlexibleJointModel) -> bool:
    closed = choice.kind != "none" and choice.feedback != "none"
    return closed and same((choice.dynamics or known).model, plant.model)


def _closed_loop(plant: Plant, stored: ModelFile, frame: str | None) -> ClosedLoop:
    robot, setup, physical = stored.robot, stored.setup, stored.model.physical
    joints = stored.model.joints
    if physical:
        tree, tool = physical.tree, frame or physical.payload_link
    elif robot:
        tree = build_tree(robot, setup, joints)
        tool = frame or setup.payload.link or flange(robot, joints)
    else:
        if frame or setup.simulation.forces:
            raise InputError(
                "--frame and [[simulation.forces]] need a geometry, and this model was fitted "
                "without one. Fit it with a robot description."
            )
        return ClosedLoop(plant, setup)
    if tree.frame(tool)[0] == BASE:
        raise InputError(f"--frame: {tool!r} does not move. Name a link that does.")
    # An elastic plant sags by itself, so the calibration's compliance would count twice.
    kinematics = None if plant.dynamics.elasticity else stored.kinematics
    return ClosedLoop(plant, setup, tree, tool, kinematics=kinematics)


def _rank(outcome: Performance) -> tuple[float, float]:
    """Those that came furthest first, then by the tool's error where there is one."""
    return -outcome.ending.time if outcome.ending else -np.inf, outcome.error


def _place_log(folder: Path, best: Choice, alone: bool) -> None:
    move = os.replace if alone else shutil.copyfile
    move(folder / best.folder / "log.csv", folder / "log.csv")


def _announce(
    asked: Sequence[Choice], outcomes: Mapping[str, Performance], best: Choice, out: PathLike | None
) -> None:
    for choice in asked:
        outcome = outcomes[choice.name]
        if outcome.ending and choice is not best:
            notice(f"{choice.name}: {outcome.ending}")
    outcome = outcomes[best.name]
    for heading, faults in (
        ("On the trajectory alone", outcome.foreseen),
        ("In the run", outcome.faults),
    ):
        if faults:
            more = f" ({len(faults) - 1} more in the report)" if len(faults) > 1 else ""
            notice(f"{heading}, the monitor trips for {best.name}: {faults[0]}{more}.")
    if outcome.ending:
        report = f" See {Path(out) / 'report.html'}." if out else ""
        raise JobError(f"{best.name}: {outcome.ending}{report}")
