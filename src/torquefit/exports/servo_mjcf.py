"""A servo robot as an MJCF, fitted and scored in MuJoCo itself."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.exports.description import in_mujoco
from torquefit.exports.identified import identified_robot
from torquefit.logs.recording import Recording
from torquefit.mechanics.friction import Friction
from torquefit.models.servo import UNLIMITED, Conditions, ServoModel, Servos
from torquefit.robot.description import Actuator, Format, Robot
from torquefit.robot.mjcf_drives import main_actuator
from torquefit.servo.fit import ServoFit
from torquefit.servo.pendulum import payload_of
from torquefit.servo.search import Solution
from torquefit.servo.stated import torque_range
from torquefit.servo.steps import conditions_of, first_state, held

_SHORTEST_DELAY = 0.002
"""In s. MuJoCo's usual step resolves no less, and a file without a delay opens in any release."""
_ITERATIONS = 3
"""The start is near the minimum already, and each iteration takes seconds."""

Advance = Callable[[np.ndarray, Any, int], None]
"""From the command, and the `Conditions` unless they are constant: so many steps of MuJoCo."""


def has_mujoco() -> bool:
    """Whether the extra is installed."""
    return importlib.util.find_spec("mujoco") is not None


def servo_robot(model: ServoModel, servos: Servos, robot: Robot, format: Format = "mjcf") -> Robot:
    """`robot` with the plain terms of `servos` as its drives and position actuators."""
    friction = Friction.of(len(model.joints), viscous=servos.damping, coulomb=servos.friction)
    links = replace(replace(model, servos=servos).mechanics(), friction=friction)
    robot, drives = identified_robot(links, robot, format), {}
    for index, name in enumerate(model.joints):
        drive, limit = robot.joints[name].drive, float(servos.torque_limit[index])
        stated = drive.actuator or Actuator("motor")
        keeps = limit >= UNLIMITED or limit == np.abs(torque_range(stated)).max()
        actuator = Actuator(
            "position",
            float(servos.kp[index]),
            float(servos.kd[index]),
            torque_range(stated) if keeps else (-limit, limit),
            stated.command if stated.kind == "position" else Actuator("position").command,
            delay=float(servos.delay[index]) if servos.delay[index] >= _SHORTEST_DELAY else 0.0,
        )
        drives[name] = replace(drive, actuator=actuator)
    return robot.edited(drives=drives)


def fitted_for_mujoco(
    fit: ServoFit, plain: Solution, robot: Robot, again: Servos | None = None
) -> Servos:
    """The servos with which MuJoCo's own friction and integrator follow the training logs best.

    Our plant imitates that friction, and gives the derivatives. The errors are MuJoCo's own, so
    the minimum is that of the written file. `plain` is the fit for a simulator whose joints stick.
    With the result of a fit to fewer logs as `again`, one iteration from there is enough.
    """
    solution, model = fit.reduced(plain, creep=1.0), fit.model
    if Servos(*solution.values).delay.max() < _SHORTEST_DELAY:
        # Fitted again, as the file will have none.
        solution = fit.reduced(solution, creep=1.0, delay=0.0)
    if not has_mujoco() or not solution.problem.space.free.any():
        return Servos(*solution.values)
    data = solution.problem.data

    def errors(values: np.ndarray) -> np.ndarray:
        positions = replayed(
            model, Servos(*values), robot, data.steps.runs, moving=data.steps.moving
        )
        return data.misfit(np.concatenate(positions)[data.steps.picked])

    space = solution.problem.space
    if again is not None:
        space = replace(space, values=np.where(space.free, again.values, space.values))
    problem = replace(solution.problem, space=space, simulator=errors)
    return Servos(*problem.solved(_ITERATIONS if again is None else 1)[0].space.values)


def replayed(
    model: ServoModel, servos: Servos, robot: Robot, runs: Sequence[Recording], moving: bool = False
) -> list[np.ndarray]:
    """Each run's positions when MuJoCo simulates the file that holds `servos`."""
    import mujoco

    written = servo_robot(model, servos, robot)
    plant = in_mujoco(written, model.described.tree)
    own = np.array([main_actuator(plant, plant.joint(name).id) for name in model.joints])
    gains, biases = plant.actuator_gainprm[own], plant.actuator_biasprm[own]
    gear, data = plant.actuator_gear[own, 0], mujoco.MjData(plant)

    def advance(command: np.ndarray, conditions: Conditions | None, steps: int) -> None:
        if conditions:  # Whoever uses the file has to scale its gains in the same way.
            share = (conditions.gain * conditions.enabled)[:, None]
            plant.actuator_gainprm[own], plant.actuator_biasprm[own] = gains * share, biases * share
        data.ctrl[own] = gear * command
        mujoco.mj_step(plant, data, steps)

    return [run_in_mujoco(plant, data, model, written, run, advance, moving) for run in runs]


def run_in_mujoco(
    plant: Any,
    data: Any,
    model: ServoModel,
    robot: Robot,
    run: Recording,
    advance: Advance,
    moving: bool = False,
    offset: Any = 0.0,
) -> np.ndarray:
    """The joints' positions at the rows of `run`. They start `offset` above its first one."""
    import mujoco

    logged, commands = np.stack(conditions_of(run, model), axis=1), held(run.channels["ref"])
    varies = bool(np.ptp(logged, axis=0).any())
    joints, dt = [plant.joint(name) for name in model.joints], plant.opt.timestep
    position = np.array([joint.qposadr[0] for joint in joints])
    speed = np.array([joint.dofadr[0] for joint in joints])
    start = first_state(run, moving) + np.outer([1, 0], offset)
    if (payload := payload_of(run, model)) is not None:
        _hang(plant, data, model.mechanics().inertia[0] + payload)

    mujoco.mj_resetData(plant, data)
    for _ in range(2 + int(np.max(getattr(plant, "actuator_delay", 0.0), initial=0.0) / dt)):
        _place(data, model, robot, start)
        advance(commands[0], Conditions(*logged[0]), 1)  # Fills the delay with the first command.
    _place(data, model, robot, start)
    done = np.ceil((run.time - run.time[0]) / dt - 1e-6).astype(int)
    q, qd = np.empty((2, len(run), len(joints)))
    for row, steps in enumerate(np.diff(done, append=done[-1]).tolist()):
        q[row], qd[row] = data.qpos[position], data.qvel[speed]
        if steps:
            advance(commands[row], Conditions(*logged[row]) if varies else None, steps)
    return q - qd * (done * dt - (run.time - run.time[0]))[:, None]


def _place(data: Any, model: ServoModel, robot: Robot, start: np.ndarray) -> None:
    """Set the logged joints, and those that mimic them, to a position and a speed, (2, n)."""
    for joint in (each for each in robot.joints.values() if each.moves):
        leader = robot.leader(joint)
        if leader.joint in model.joints:
            q, qd = leader.multiplier * start[:, model.joints.index(leader.joint)]
            data.joint(joint.name).qpos, data.joint(joint.name).qvel = q + leader.offset, qd


def _hang(plant: Any, data: Any, pendulum: np.ndarray) -> None:
    """Give the last body a test bench's pendulum, (10,)."""
    import mujoco

    mass, moment, inertia = pendulum[0], pendulum[3], pendulum[4]
    plant.body_mass[-1], plant.body_ipos[-1] = mass, (0, 0, moment / mass)
    plant.body_inertia[-1] = max(inertia - moment**2 / mass, 1e-6 * inertia)
    mujoco.mj_setConst(plant, data)
