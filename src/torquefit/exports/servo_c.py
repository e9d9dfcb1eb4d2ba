"""The whole servo model as C, with a Python function that applies it in a MuJoCo loop."""

import math
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from torquefit.codegen.toolchain import find_compiler
from torquefit.exports.c_functions import SAMPLES
from torquefit.exports.c_package import CArray, CFunction, python_file, write_package
from torquefit.exports.drives import SHORTEST_STEP, ServoDrives
from torquefit.exports.facts import Facts
from torquefit.exports.servo_mjcf import files_of, on_stand, run_on
from torquefit.files import PathLike, write_text
from torquefit.logs.recording import Recording
from torquefit.models.servo import Command, Conditions, ServoModel, ServoState
from torquefit.robot.description import Robot
from torquefit.simulation.loop import delayed

LOOP_FILE = "mujoco_servo.py"


def write_servo_c(
    model: ServoModel,
    folder: PathLike,
    *,
    prefix: str = "torquefit",
    real: str = "double",
    facts: Facts | None = None,
) -> None:
    """Write `<prefix>_step`, and beside it the Python file that calls it."""
    drives, size = ServoDrives(model), len(model.joints)
    servos, further = drives.model.servos, [f"command_{key}" for key in drives.commands[1:]]
    length = math.ceil(servos.delay.max() / SHORTEST_STEP) + 2

    def step(
        _: Any, state: Any, command: Any, q: Any, qd: Any, load: Any, dt: Any, **more: Any
    ) -> Any:
        (queues, inner), sent = state, (command, *map(more.pop, further))
        queues = [
            jnp.where(inner[-1] > 0, jnp.concatenate([new[None], queue[:-1]]), new)
            for new, queue in zip(sent, queues, strict=True)
        ]
        late = (delayed(queue, jnp.minimum(servos.delay / dt, length - 1)) for queue in queues)
        command = Command(**dict(zip(drives.commands, late, strict=True)))
        inner, effort, position = drives.step(
            {}, inner, command, q, qd, load, Conditions(**more), dt
        )
        return (queues, inner), {**effort._asdict(), "position": position}

    wave = np.sin(np.arange(SAMPLES)[:, None] / 3 + np.arange(size))
    inputs = {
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
        state=([np.zeros((length, size))] * len(drives.commands), drives.initial_state()),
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
        words=len(drives.commands) * length * size + len(ServoState._fields) * size + 8,
        **values,
    )
    write_text(Path(folder, LOOP_FILE), text)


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
