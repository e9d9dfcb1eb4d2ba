"""A model as an MJCF and a MuJoCo engine plugin, which adds all that the file cannot hold.

The plugin gives each step a torque, and sets the bound of MuJoCo's own dry friction. So joints
stick as the model has them, and the friction follows their load, contacts included.
"""

import hashlib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import jax.numpy as jnp
import numpy as np

from torquefit.codegen.toolchain import compiled, find_compiler
from torquefit.errors import InputError, JobError
from torquefit.exports.c_check import self_test
from torquefit.exports.c_functions import SAMPLES
from torquefit.exports.c_package import (
    CArray,
    CFunction,
    package_files,
    templates_for,
    write_package,
)
from torquefit.exports.description import write_description
from torquefit.exports.drives import SHORTEST_STEP, Drives, ServoDrives, drives_of, learned_torque
from torquefit.exports.identified import FIRM, identified_robot, with_ranges
from torquefit.exports.new_mjcf import Extras
from torquefit.exports.provenance import Provenance
from torquefit.exports.servo_mjcf import with_copies
from torquefit.exports.stand import mujoco_release
from torquefit.exports.xml_edit import words
from torquefit.files import PathLike, atomic_folder
from torquefit.mechanics.friction import Friction
from torquefit.models.servo import Command, Conditions
from torquefit.robot.description import OURS, Robot
from torquefit.storage.model_file import ModelFile

LIBRARY = f"torquefit_plugin.{'dylib' if sys.platform == 'darwin' else 'so'}"
_PREFIX, _WRAPPER = "drives", "plugin.c"
FILES = ("robot.xml", LIBRARY, *(f"source/{name}" for name in (_WRAPPER, *package_files(_PREFIX))))
_TOKEN = 1e-6
"""The file's friction loss, which makes MuJoCo keep the constraint whose bound the plugin sets."""
_HALF_STEP, _EIGHTH = 0.001, np.pi / 4
_INPUTS = {"position": "pos", "speed": "vel", "torque": "ff"}


def write_plugin(stored: ModelFile, out: PathLike) -> list[str]:
    """Write the `FILES`, and return what they do not hold."""
    drives, robot = drives_of(stored, "mujoco"), stored.robot
    if robot is None:
        raise InputError("--to mujoco needs a model that was fitted with a robot description.")
    if isinstance(drives, ServoDrives):
        drives = ServoDrives(with_copies(drives.fitted, robot))
    if mujoco_release() < 4 or find_compiler() is None or sys.platform == "win32":
        raise InputError(
            "--to mujoco builds a library for the installed MuJoCo. That needs MuJoCo 4 or later "
            "(pip install 'torquefit[mjcf]'), a C compiler, and Linux or macOS."
        )
    with atomic_folder(out) as folder, tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        _write_step(stored, drives, folder / "source")
        self_test(folder / "source")
        name = _write_wrapper(drives, folder / "source")
        # A process keeps a library by its path, and the next export must not meet this one.
        _build(folder / "source", library := Path(scratch, LIBRARY))
        (folder / LIBRARY).write_bytes(library.read_bytes())
        meant, extras = _meant(drives, robot, name)
        write_description(
            meant, folder / FILES[0], "mjcf", tree=drives.links.tree, extras=extras, out=out
        )
    if isinstance(drives, ServoDrives):
        return ["the backlash in the encoders' readings"] * bool(drives.model.servos.backlash.any())
    return [
        *["joint elasticity"] * (drives.model.elasticity is not None),
        *["friction's change with temperature"] * drives.model.thermal,
        *["what the learned part takes from the jerk"] * ("qddd" in stored.model.inputs),
    ]


def _meant(drives: Drives, robot: Robot, plugin: str) -> tuple[Robot, Extras]:
    """The links with their rotors, springs and viscous friction, and the servos' linear part."""
    links, values, servos = drives.links, drives.values, {}
    firm = values.get("creep", 0.0) < 0.5
    friction = Friction.of(
        len(links.joints),
        viscous=values["damping"],
        coulomb=_TOKEN,
        sharpness=np.where(firm, FIRM, 1),
    )
    if isinstance(drives, ServoDrives):
        own, inputs = drives.model.servos, " ".join(map(_INPUTS.__getitem__, drives.commands))
        kind, more = ("position", {}) if inputs == "pos" else ("pid", {"input": inputs})
        robot = with_ranges(robot, drives.model.ranges)
        # The plugin replaces their force. MuJoCo still integrates their kv implicitly.
        for name, kp, kv in zip(links.joints, own.kp, own.kd + own.back_emf, strict=True):
            servos[name] = Element(kind, more, kp=words(kp), kv=words(kv + kp * _HALF_STEP))
    plain = replace(links, friction=friction, ripple=0 * links.ripple, counterbalances=())
    return identified_robot(plain, robot, "mjcf"), Extras(servos, plugin=plugin)


def _write_step(stored: ModelFile, drives: Drives, folder: Path) -> None:
    """One function, from what MuJoCo did in the last step to what it is to do in this one."""
    links, size, is_servo = drives.links, len(drives.links.joints), isinstance(drives, ServoDrives)
    coupling = np.eye(size) if is_servo else links.coupling
    viscous = coupling.T * np.maximum(drives.values["damping"], 0) @ coupling
    rotors = coupling.T * links.rotor @ coupling
    learns = not is_servo and stored.model is not links
    zero = drives.values.get("zero", np.zeros(size))
    # Like robot.xml, the file takes the description's angles where the encoders' are far from them.
    turn = np.round(zero / _EIGHTH) * _EIGHTH * ~links.tree.prismatic
    zero = zero - turn

    def step(
        _: Any,
        state: Any,
        commands: Any,
        q: Any,
        qd: Any,
        applied: Any,
        held: Any,
        gain: Any,
        voltage: Any,
        kv: Any,
        dt: Any,
    ) -> Any:
        inner, learned, (last_qd, last_force, started) = state
        qdd = started * (qd - last_qd) / dt
        # What the drives gave and did not use themselves went into the links and their contacts.
        load = applied + last_force + held @ coupling - viscous @ qd - rotors @ qdd - dt * kv * qdd
        command = Command(0 * q)._replace(
            **dict(zip(drives.commands if is_servo else (), commands, strict=False))
        )
        command = command._replace(position=command.position - turn)
        conditions = Conditions(gain, voltage, jnp.sign(gain))
        # MuJoCo's speed is half a step older than its position, so the model's step begins there.
        begun = q - dt / 2 * qd * is_servo
        # MuJoCo's angle is the encoder's, so its links weigh otherwise than the model's.
        turned = links.gravity_torque(q + zero) - links.gravity_torque(q) if zero.any() else 0.0
        inner, effort, _ = drives.step(
            {}, inner, command, begun + zero, qd, started * load + turned, conditions, dt
        )
        # MuJoCo damps with the speed at the step's end, and the model with the mean.
        force = effort.torque - turned + dt * ((kv - effort.damping / 2) * qdd + viscous @ qdd / 2)
        if learns:
            learned, more = learned_torque(stored.model, learned, q, qd, qdd, dt)
            force -= more
        return (inner, learned, (qd, force, jnp.ones(()))), {
            "force": force,
            "bound": effort.friction,
        }

    wave = np.sin(np.arange(SAMPLES)[:, None] / 3 + np.arange(size))
    centre = 0.0 if is_servo or stored.model.typical_pose is None else stored.model.typical_pose
    inputs = {
        "commands": CArray(
            "the servos' delayed controls, a row for each kind",
            0.1 * np.stack([wave] * len(drives.commands), 1),
        ),
        "q": CArray("positions", centre + 0.09 * np.roll(wave, 1, axis=0)),
        "qd": CArray("speeds", 0.1 * np.roll(wave, -4, axis=0)),
        "applied": CArray("the motors' torque in the last step; 0 for servos", 0.1 * wave),
        "held": CArray("each drive's dry friction in the last step", -0.01 * wave),
        "gain": CArray("each servo's gain over the fitted one; 0 for torque off", 1 + 0.1 * wave),
        "voltage": CArray("the supply voltage over that of the logs", 1 - 0.1 * wave),
        "kv": CArray("the damping that the simulator adds implicitly", 0.01 + 0 * wave),
        "dt": CArray("the step", np.full(SAMPLES, 0.002)),
    }
    outputs = {"force": "for each joint", "bound": "of each drive's dry friction"}
    memories = (stored.model.initial_state(), links.initial_state()) if learns else ()
    write_package(
        folder,
        [CFunction("step", "One step of the simulation.", step, inputs, outputs, stateful=True)],
        prefix=_PREFIX,
        title=f"The drives of a robot, in SI units, for {_WRAPPER}.",
        facts=Provenance.of(stored),
        state=(drives.initial_state(), memories, (np.zeros(size), np.zeros(size), np.zeros(()))),
        constants={"joints": size},
        names={"joint": links.joints},
    )


def _write_wrapper(drives: Drives, folder: Path) -> str:
    """Returns the plugin's name, which differs with anything in it."""
    links, is_servo = drives.links, isinstance(drives, ServoDrives)
    delay = drives.values.get("delay", np.zeros(len(links.joints)))
    coupled = (links.coupling != np.eye(len(delay))).any(axis=1) & (not is_servo)
    text = (
        templates_for("double")
        .get_template(f"{_WRAPPER}.jinja")
        .render(
            servo=is_servo,
            kinds=len(drives.commands),
            kp=drives.values.get("kp", delay),
            delay=delay,
            length=int(delay.max() / SHORTEST_STEP) + 3,
            tendons=[
                f"{OURS}drive {x}" * int(on) for x, on in zip(links.joints, coupled, strict=True)
            ],
        )
    )
    digest = hashlib.sha256(text.encode() + (folder / f"{_PREFIX}.c").read_bytes()).hexdigest()
    name = f"torquefit.{digest[:12]}"
    (folder / _WRAPPER).write_text(text.replace("PLUGIN_NAME", name, 1), "ascii", newline="\n")
    return name


def _build(source: Path, library: Path) -> None:
    """Compile, and load the result here so that the MJCF can be read back."""
    import mujoco

    home = Path(mujoco.__file__).parent
    link = (
        ["-undefined", "dynamic_lookup"]
        if sys.platform == "darwin"
        else [*map(str, home.glob("libmujoco.so*"))][:1]
    )
    flags = (
        "-std=c11",
        "-O2",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        "-fno-math-errno",
        f"-I{home / 'include'}",
    )
    command = [
        *(find_compiler() or ()),
        *flags,
        _WRAPPER,
        f"{_PREFIX}.c",
        "-o",
        str(library),
        *link,
        "-lm",
    ]
    done = compiled(command, source)
    if done.returncode:
        raise JobError(f"The plugin could not be built.\n{done.stderr.strip()[:2000]}")
    mujoco.mj_loadPluginLibrary(str(library))
