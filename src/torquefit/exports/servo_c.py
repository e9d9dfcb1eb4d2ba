"""The whole servo model as C, with a Python function that applies it in a MuJoCo loop."""

import math
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torquefit.codegen.toolchain import find_compiler
from torquefit.exports.c_functions import SAMPLES
from torquefit.exports.c_package import CArray, CFunction, python_file, write_package
from torquefit.exports.drives import SHORTEST_STEP, ServoDrives
from torquefit.exports.provenance import Provenance
from torquefit.exports.servo_mjcf import files_of, on_stand, run_on
from torquefit.files import PathLike, write_text
from torquefit.logs.recording import Recording
from torquefit.models.servo import Command, Conditions, ServoModel, ServoState
from torquefit.robot.description import Robot
from torquefit.simulation import servo
from torquefit.simulation.loop import delayed

LOOP_FILE = "mujoco_servo.py"


def write_servo_c(
    model: ServoModel,
    folder: PathLike,
    *,
    prefix: str = "torquefit",
    real: str = "double",
    facts: Provenance | None = None,
) -> None:
    """Write `<prefix>_step`, and beside it the Python file that calls it."""
    drives, size = ServoDrives(model), len(model.joints)
    servos, further = drives.model.servos, [f"command_{key}" for key in drives.commands[1:]]
    queues = _empty_queues(drives)

    def step(
        _: Any, state: Any, command: Any, q: Any, qd: Any, load: Any, dt: Any, **more: Any
    ) -> Any:
        (queues, inner), sent = state, (command, *map(more.pop, further))
        queues, command = _late(drives, queues, sent, inner[-1], dt)
        inner, effort, position = drives.step(
            {}, inner, command, q, qd, load, Conditions(**more), dt
        )
        return (queues, inner), {**effort._asdict(), "position": position}

    inputs = _inputs(size, further)
    outputs = {
        "torque": "the motors' torque at the speed qd [Nm or N]",
        "damping": "by how much it falls for each unit of speed gained in the step",
        "friction": "the most torque that dry friction can oppose [Nm or N]",
        "position": "what the encoders read [rad or m]",
    }
    listed = {
        key: ", ".join(f"{x:.6g}" for x in getattr(servos, key)) for key in ("armature", "damping")
    }
    write_package(
        folder,
        [CFunction("step", "One step of a simulation.", step, inputs, outputs, stateful=True)],
        prefix=prefix,
        real=real,
        title="Position servos: from the commands to the torque and the friction at each joint.",
        notes=[
            f"Your simulator supplies the links. Give its joints the armature {listed['armature']} "
            f"and the viscous damping {listed['damping']}. {LOOP_FILE} does all this for MuJoCo."
        ],
        state=(queues, drives.initial_state()),
        facts=facts,
        constants={"joints": size},
        names={"joint": model.joints},
    )
    values = {
        key: getattr(servos, key).tolist() for key in ("armature", "damping", "creep", "zero")
    }
    text = python_file(
        LOOP_FILE,
        joints=ascii(list(model.joints)),
        prefix=prefix,
        real=real,
        further=drives.commands[1:],
        words=sum(each.size for each in queues) + len(ServoState._fields) * size + 8,
        **values,
    )
    write_text(Path(folder, LOOP_FILE), text)


def write_servo_robot_c(
    model: ServoModel, folder: PathLike, *, prefix: str, real: str, facts: Provenance
) -> None:
    """Write `<prefix>_advance`, which simulates the links too, as `predict` does."""
    drives, rest = ServoDrives(model), np.zeros(len(model.joints))
    model, further = drives.model, [f"command_{key}" for key in drives.commands[1:]]

    def advance(_: Any, state: Any, command: Any, start: Any, dt: Any, **more: Any) -> Any:
        (queues, robot, started), sent = state, (command, *map(more.pop, further))
        queues, late = _late(drives, queues, sent, started, dt)
        first = drives.first({}, late, command + start, rest, Conditions(**more), dt)
        after = servo.advance(model, robot, late, Conditions(**more), dt)
        robot = jax.tree.map(lambda new, old: jnp.where(started > 0, new, old), after, first)
        outputs = {"q": model.servos.reading(robot.servos, robot.q), "qd": robot.qd}
        return (queues, robot, jnp.ones(())), outputs | {"load": robot.load}

    inputs = {
        key: x for key, x in _inputs(len(rest), further).items() if key not in ("q", "qd", "load")
    }
    inputs["start"] = CArray(
        "the first positions less the first commands", np.zeros((SAMPLES, len(rest)))
    )
    outputs = {
        "q": "what the encoders read",
        "qd": "the speeds",
        "load": "the torque that the links take",
    }
    write_package(
        folder,
        [
            CFunction(
                "advance",
                "A step; the first call only starts.",
                advance,
                inputs,
                outputs,
                stateful=True,
            )
        ],
        prefix=prefix,
        real=real,
        title="A robot with position servos: from the commands to what its encoders read.",
        facts=facts,
        state=(
            _empty_queues(drives),
            jax.tree.map(np.asarray, servo.start(model, rest, rest, rest)),
            np.zeros(()),
        ),
        constants={"joints": len(rest)},
        names={"joint": model.joints},
    )


def _empty_queues(drives: ServoDrives) -> list[np.ndarray]:
    delay = drives.model.servos.delay
    return [np.zeros((math.ceil(delay.max() / SHORTEST_STEP) + 2, len(delay)))] * len(
        drives.commands
    )


def _late(
    drives: ServoDrives, queues: Any, sent: Any, started: Any, dt: Any
) -> tuple[Any, Command]:
    """The queues with what is `sent`, and the command that acts. The first fills them."""
    queues = [
        jnp.where(started > 0, jnp.concatenate([new[None], queue[:-1]]), new)
        for new, queue in zip(sent, queues, strict=True)
    ]
    steps = jnp.minimum(drives.model.servos.delay / dt, len(queues[0]) - 1)
    return queues, Command(
        **{k: delayed(x, steps) for k, x in zip(drives.commands, queues, strict=True)}
    )


def _inputs(size: int, further: Sequence[str]) -> dict[str, CArray]:
    wave = np.sin(np.arange(SAMPLES)[:, None] / 3 + np.arange(size))
    return {
        "command": CArray("the commanded positions [rad or m]", 0.1 * wave),
        **{name: CArray(f"the commanded {name[8:]}s [SI]", 0.1 * wave[::-1]) for name in further},
        "q": CArray("the simulated joint positions [rad or m]", 0.09 * np.roll(wave, 1, axis=0)),
        "qd": CArray("the simulated joint speeds [rad/s or m/s]", np.roll(wave, -4, axis=0)),
        "load": CArray("the torque that the links took in the last step [Nm or N]", 0.1 * wave),
        "gain": CArray("each servo's gain over that of the logs; usually 1", 1 + 0.1 * wave),
        "voltage": CArray("the supply voltage over that of the logs; usually 1", 1 - 0.1 * wave),
        "enabled": CArray("1 where the torque is on, and 0 where it is off", 1.0 * (wave < 0.9)),
        "dt": CArray(
            f"the step [s], constant and at least {SHORTEST_STEP:g}", np.full(SAMPLES, 0.002)
        ),
    }


def replayed_in_loop(
    model: ServoModel, robot: Robot, folder: Path, runs: Sequence[Recording]
) -> list[np.ndarray]:
    """Each run's positions when the Python file in `folder` drives MuJoCo."""
    import mujoco

    stand = on_stand(model, files_of(model)[0], robot, full=False)[0]
    plant, data, module = stand.model, stand.data, runpy.run_path(str(folder / LOOP_FILE))
    library, found = module["build"](find_compiler()), []
    for run in runs:
        apply = module["attach"](plant, data, library)

        def advance(command: Any, conditions: Any, steps: int, apply: Any = apply) -> None:
            further = {key: getattr(command, key) for key in ServoDrives(model).commands[1:]}
            for _ in range(steps):
                apply(command.position, *conditions or (), **further)
                mujoco.mj_step(plant, data)

        zero = model.servos.zero
        found.append(run_on(stand, model, run, advance, offset=zero) - zero)
    return found
