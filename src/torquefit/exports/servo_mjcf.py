"""A servo robot as MJCF, fitted and scored in MuJoCo itself.

One file has no state, so that it is right after any reset, and in MJX. Where MuJoCo can hold more
of the servos, a second file does, with a loader that starts its states.
"""

import runpy
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from torquefit.exports.c_package import python_file
from torquefit.exports.description import write_description, written
from torquefit.exports.identified import FIRM, drives_for, identified_robot, with_ranges
from torquefit.exports.new_mjcf import Extras, actuator, general
from torquefit.exports.springs import has_crank, rubbing
from torquefit.exports.stand import Stand, has_mujoco, held_positions, mujoco_release, quietly
from torquefit.exports.xml_edit import words
from torquefit.files import PathLike, write_text
from torquefit.logs.recording import Recording
from torquefit.mechanics.friction import Friction
from torquefit.models.nominal import nominal_model
from torquefit.models.servo import UNLIMITED, Command, Conditions, ServoModel, Servos
from torquefit.robot import description
from torquefit.robot.description import Actuator, Format, Robot
from torquefit.robot.setup.root import load_setup
from torquefit.servo.fit import ServoFit
from torquefit.servo.pendulum import payload_of
from torquefit.servo.stated import torque_range
from torquefit.servo.steps import commands_of, conditions_of, first_state

PORTABLE, FULL = "mujoco", "mujoco_full"
"""The keys of the two files' servos in `ServoModel.reduced`."""
PORTABLE_TERMS = (
    "mass",
    "spring",
    "torque_limit",
    "kd",
    "gravity_compensation",
    "command_offset",
    "back_emf",
    "angle_friction",
)
FULL_TERMS = (
    *PORTABLE_TERMS,
    "ki",
    "integral_limit",
    "target_speed",
    "feedforward",
    "torque_speed",
)
_WITHOUT_PID = {"ki": 0.0, "feedforward": 0.0} | dict.fromkeys(
    ("target_speed", "saturation_torque", "no_load_speed"), UNLIMITED
)
_STATELESS = {"delay": 0.0, **_WITHOUT_PID}
_SHORTEST_DELAY = 0.002
"""In s. MuJoCo's usual step resolves no less."""
_START, _ITERATIONS = 15, 3
"""In our own plant, and then in MuJoCo, where each takes seconds."""

Advance = Callable[[Command, Conditions | None, int], None]
"""From the command, and the conditions unless they are constant: so many steps of MuJoCo."""


def companions(path: PathLike) -> tuple[Path, Path]:
    """The full file that goes with the portable one at `path`, and its loader."""
    stem = f"{Path(path).stem}_full"
    return Path(path).with_name(f"{stem}.xml"), Path(path).with_name(f"{stem}.py")


def files_of(model: ServoModel) -> tuple[Servos, Servos | None]:
    """The servos of the portable file, and those of the full one if it holds more."""
    own = model.reduced[PORTABLE]
    if own.delay.max() >= _SHORTEST_DELAY:  # A model file of version 2 has one fit for both.
        return _without_delay(own), own
    return own, model.reduced.get(FULL)


def write_servo_files(
    model: ServoModel, robot: Robot, path: PathLike, out: PathLike | None = None
) -> None:
    """Write the portable file to `path`, and its `companions` if they hold more."""
    model = with_copies(model, robot)
    (portable, full), (second, loader) = files_of(model), companions(path)
    for servos, target in ((portable, path), (full, second)):
        if servos is not None:
            meant, extras = _meant(model, servos, robot, servos is full)
            write_description(
                meant, target, "mjcf", tree=model.described.tree, extras=extras, out=out
            )
    if full is not None:
        write_text(loader, _loader(second.name, full, extras))


def with_copies(model: ServoModel, robot: Robot) -> ServoModel:
    """With the joints that were not logged, but have a servo identical to one that was."""
    if not model.copies:
        return model
    old, (copies, originals) = model.described, zip(*model.copies, strict=True)
    held = held_positions(robot, old.tree).items()
    locks = {name: {"lock": x} for name, x in held if name in robot.movable and name not in copies}
    links = nominal_model(robot, load_setup({"joints": locks}), (*model.joints, *copies))
    links = replace(
        links.with_payload_on(old.payload_link), payload=old.payload, gravity=old.gravity
    )
    columns = np.array([model.joints.index(name) for name in (*model.joints, *originals)])
    carriers = np.array([old.tree.frame(robot.joints[name].child)[0] for name in links.joints])

    def widened(servos: Servos) -> Servos:
        own, logged = Servos(*servos.values[:, columns]), np.arange(len(columns)) < len(old.joints)
        mass = np.append(servos.mass[list(old.tree.coordinates)], 0.0)[carriers]
        shifts = {key: getattr(own, key) * logged for key in ("zero", "command_offset", "spring")}
        return replace(own, mass=mass, **shifts)

    learned = model.learned and replace(
        model.learned,
        **{k: x[..., columns] for k, x in vars(model.learned).items() if k != "hidden"},
    )
    reduced = {key: widened(servos) for key, servos in model.reduced.items()}
    logged = {"gain": model.gain[columns], "voltage": model.voltage[columns]}
    return replace(
        model,
        described=links,
        servos=widened(model.servos),
        reduced=reduced,
        learned=learned,
        copies=(),
        **logged,
    )


def servo_robot(model: ServoModel, servos: Servos, robot: Robot, format: Format) -> Robot:
    """`robot` with the links, armature, damping and dry friction of `servos`."""
    friction = Friction.of(
        len(model.joints),
        viscous=servos.damping,
        coulomb=servos.friction,
        sharpness=np.where(servos.creep < 0.5, FIRM, 1.0),
    )
    links = replace(replace(model, servos=servos).mechanics(), friction=friction)
    return identified_robot(links, robot, format)


def commanded(robot: Robot, runs: Sequence[Recording]) -> Robot:
    """`robot` without the limits on position commands that the real servos were sent beyond."""
    commands, drives = np.concatenate([commands_of(run).position for run in runs]), {}
    for name, sent in zip(runs[0].joints, commands.T, strict=True):
        drive = robot.joints[name].drive
        own = drive.actuator or Actuator("motor")
        if own.kind == "position" and (np.clip(sent, *own.command) != sent).any():
            drives[name] = replace(drive, actuator=replace(own, command=description.UNLIMITED))
    return robot.edited(drives=drives)


def _meant(model: ServoModel, servos: Servos, robot: Robot, full: bool) -> tuple[Robot, Extras]:
    robot, inputs = with_ranges(robot, model.ranges), ["pos"]
    if full and _has_pid():
        inputs += ["vel"] * bool("ref_qd" in model.commands or servos.feedforward.any())
        inputs += ["ff"] * ("ref_tau" in model.commands)
    if "vel" in inputs and "ref_qd" not in model.commands:  # One gain acts on both speeds.
        kd = np.minimum(servos.feedforward, servos.kd + servos.damping)
        servos = replace(servos, kd=kd, damping=servos.damping + servos.kd - kd)
    servos = servos if full and _has_pid() else _holding(servos, _WITHOUT_PID)
    servos, tree = servos if full else _holding(servos, {"delay": 0.0}), model.described.tree
    elements = {
        name: _actuator(robot.joints[name], Servos(*values), inputs)
        for name, values in zip(model.joints, servos.values.T, strict=True)
    }
    # The drives compensate the described weight, whatever the links' true one.
    shares = (servos.gravity_compensation.mean() / (1 + servos.mass))[np.array(tree.coordinates)]
    extras = Extras(elements, dict(zip(tree.bodies, shares, strict=True)))
    robot = servo_robot(model, servos, robot, "mjcf")
    for name, size, *turn in zip(
        model.joints, servos.friction, servos.friction_cos, servos.friction_sin, strict=True
    ):
        if any(turn) and has_crank(robot, tree, name):
            constant, tendon = rubbing(robot, tree, name, partial(_friction, size, *turn))
            drives = drives_for(
                robot,
                name,
                replace(robot.total_drive(name), friction=constant, firm=tendon.drive.firm),
            )
            robot = replace(robot.edited(drives=drives), tendons=(*robot.tendons, tendon))
    return robot, extras


def _friction(size: float, cosine: float, sine: float, q: np.ndarray) -> np.ndarray:
    return size * np.maximum(1 + cosine * np.cos(q) + sine * np.sin(q), 0)


def _actuator(joint: description.Joint, own: Any, inputs: list[str]) -> Element:
    """The simplest of <position>, <pid> and <dcmotor> that holds the one servo `own`."""
    stated, limit = joint.drive.actuator or Actuator("motor"), float(own.torque_limit)
    keeps = limit >= UNLIMITED or limit == np.abs(torque_range(stated)).max()
    reach = np.clip([joint.lower, joint.upper], *stated.command)
    # The model clips no command, so only a limit as wide as the joint's range stays.
    wide = stated.kind == "position" and np.allclose(reach, [joint.lower, joint.upper], atol=1e-3)
    element = actuator(
        Actuator(
            "position",
            *(float(own.kp), kv := float(own.kd + own.back_emf)),
            torque_range(stated) if keeps else (-limit, limit),
            stated.command if wide else description.UNLIMITED,
            float(own.delay) if own.delay >= _SHORTEST_DELAY else 0.0,
        )
    )
    slew = own.target_speed * (own.target_speed < UNLIMITED)
    windup = own.integral_limit / own.ki if own.ki and own.integral_limit < UNLIMITED else 0.0
    values = element.attrib | {"input": " ".join(inputs)}
    if own.no_load_speed < UNLIMITED:
        # With K = 1, the voltage limit is the speed without load, and R sets the stall torque.
        law = words(own.kp, own.ki, kv, slew, windup, own.no_load_speed)
        values |= {
            "motorconst": "1",
            "resistance": words(own.no_load_speed / own.saturation_torque),
        }
        values |= {"controller": law, "saturation": words(limit * (limit < UNLIMITED))}
        others = ("kp", "kv", "forcelimited", "forcerange")
        return Element("dcmotor", {key: x for key, x in values.items() if key not in others})
    if own.ki or slew or len(inputs) > 1:
        element = Element("pid", values, ki=words(own.ki), imax=words(windup), slewmax=words(slew))
    # MuJoCo's integrator would work against an offset.
    return (
        general(element, own.kp * own.command_offset)
        if own.command_offset and not own.ki
        else element
    )


def _has_pid() -> bool:
    """Whether the installed MuJoCo has <pid> and <dcmotor> with delayed inputs."""
    return mujoco_release() >= 4


def _inputs(extras: Extras) -> list[str]:
    """The controls of each servo, which are the same for all."""
    return next(iter(extras.servos.values())).get("input", "pos").split()


def _loader(name: str, servos: Servos, extras: Extras) -> str:
    first = next(iter(extras.servos.values()))
    plain = not any("input" in each.attrib for each in extras.servos.values())
    delay = float(servos.delay.max()) * ("delay" in first.attrib)
    return python_file(
        "robot_full.py",
        name=name,
        delay=delay,
        plain=plain,
        inputs=_inputs(extras),
    )


def _without_delay(servos: Servos) -> Servos:
    """To second order in s, e^(−ds) kp / (M s² + B s + kp) is a servo with more of M and B."""
    delay, kp = servos.delay, servos.kp
    armature = servos.armature + (servos.damping + servos.kd) * delay + kp * delay**2 / 2
    return replace(servos, armature=armature, damping=servos.damping + kp * delay, delay=0 * delay)


def fitted_for_mujoco(
    fit: ServoFit, robot: Robot, again: ServoModel | None = None
) -> dict[str, Servos]:
    """By key, the servos with which each file follows the training logs best in MuJoCo.

    Our plant gives the derivatives. The errors are MuJoCo's own, so the minimum is that of the
    written file. With the result of a fit to fewer logs as `again`, one iteration is enough.
    """
    model = fit.model
    sample: list[Any] = []
    terms: tuple[str, ...] = FULL_TERMS if _has_pid() else PORTABLE_TERMS
    if (model.servos.stall_torque < UNLIMITED).any():  # It acts beyond that limit, as damping does.
        terms = tuple(term for term in terms if term != "back_emf")
    held = {"creep": float(model.servos.creep.mean() >= 0.5)} | ({} if _has_pid() else _WITHOUT_PID)

    def polished(start: Servos, key: str, held: dict[str, float]) -> Servos:
        def simulator(servos: Servos, runs: Sequence[Recording], moving: bool) -> list[np.ndarray]:
            sample[:] = runs, moving
            return replayed(model, servos, robot, runs, key == FULL, moving)

        if not has_mujoco():
            return start
        if again and key in again.reduced:
            start = replace(again.reduced[key], mass=start.mass, spring=start.spring)
        return fit.plain(terms, start, simulator, 1 if again else _ITERATIONS, **held)

    whole = model.servos
    if (whole.feedforward < whole.kp * (whole.delay + _SHORTEST_DELAY)).all():
        held["feedforward"] = 0.0  # So small a lead is only a shorter delay.
    full, found = fit.plain(terms, None, None, _START, **held), {}
    if full.delay.max() < _SHORTEST_DELAY:
        full = _holding(_without_delay(full), held := held | {"delay": 0.0})
    sent = _has_pid() and bool(model.commands or full.feedforward.any())
    if sent or (_holding(full, _STATELESS).values != full.values).any():
        found[FULL] = full = polished(full, FULL, held)
    portable = _holding(full, _STATELESS)
    if not sent:  # No value can make up for a command that does not arrive.
        start = (
            fit.plain(terms, _without_delay(full), None, _START, **held | _STATELESS)
            if found
            else full
        )
        portable = polished(start, PORTABLE, held | _STATELESS)

    def error(servos: Servos) -> float:
        runs, moving = sample
        positions = zip(replayed(model, servos, robot, runs, False, moving), runs, strict=True)
        return np.nanmean(np.concatenate([abs(q - run.q)[run.usable] for q, run in positions]))

    stated = _holding(fit.stated.servos, _STATELESS | {"creep": 1.0})
    if sample and stated.kp.all():  # No file is worse than the one that came in.
        portable = min(portable, stated, key=error)
    return {PORTABLE: portable} | found


def _holding(servos: Servos, values: dict[str, float]) -> Servos:
    return replace(servos, **{key: np.full(len(servos.kp), x) for key, x in values.items()})


def on_stand(model: ServoModel, servos: Servos, robot: Robot, full: bool) -> tuple[Stand, Extras]:
    """The file that holds `servos`, written and read back."""
    meant, extras = _meant(model, servos, robot, full)
    return written(meant, "mjcf", model.described.tree, extras).read_back, extras


def replayed(
    model: ServoModel,
    servos: Servos,
    robot: Robot,
    runs: Sequence[Recording],
    full: bool,
    moving: bool = False,
) -> list[np.ndarray]:
    """Each run's positions when the portable or the `full` file is driven as the manual says."""
    import mujoco

    stand, extras = on_stand(model, servos, robot, full)
    plant, data, own = stand.model, stand.data, stand.drives.argmax(axis=1)
    inputs = _inputs(extras)
    controls = stand.controls() + np.arange(len(inputs))[:, None]
    sent = [("pos", "vel", "ff").index(name) for name in inputs]
    gains, biases = plant.actuator_gainprm[own], plant.actuator_biasprm[own]
    is_motor = np.array([each.tag == "dcmotor" for each in extras.servos.values()])
    scaled = np.where(is_motor[:, None], np.isin(np.arange(gains.shape[1]), (4, 5, 6)), True)
    start = None
    if full:
        with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
            (loader := Path(scratch, "loader.py")).write_text(_loader("", servos, extras), "utf-8")
            start = runpy.run_path(str(loader))["start"]

    def advance(command: Command, conditions: Conditions | None, steps: int) -> None:
        if conditions:  # Whoever changes the real gains scales the file's in the same way.
            share = (conditions.gain * conditions.enabled)[:, None]
            plant.actuator_gainprm[own] = gains * np.where(scaled, share, 1)
            plant.actuator_biasprm[own] = biases * share
            unscaled = servos.back_emf * (conditions.enabled - share[:, 0])
            plant.actuator_biasprm[own, 2] -= unscaled * ~is_motor
        data.ctrl[controls] = [command[index] for index in sent]
        if start and not data.time:
            start(plant, data)
        mujoco.mj_step(plant, data, steps)

    return [run_on(stand, model, run, advance, moving) for run in runs]


def run_on(
    stand: Stand,
    model: ServoModel,
    run: Recording,
    advance: Advance,
    moving: bool = False,
    offset: Any = 0.0,
) -> np.ndarray:
    """The joints' positions at the rows of `run`. They start `offset` above its first one."""
    import mujoco

    plant, data, dt = stand.model, stand.data, stand.model.opt.timestep
    logged, commands = np.stack(conditions_of(run, model), axis=1), commands_of(run)
    if "ref_qd" not in model.commands and len(run) > 1:
        commands = commands._replace(speed=np.gradient(commands.position, run.time, axis=0))
    varies = bool(np.ptp(logged, axis=0).any())
    if (payload := payload_of(run, model)) is not None:
        _hang(plant, data, model.mechanics().inertia[0] + payload)
    mujoco.mj_resetData(plant, data)
    stand.place(*first_state(run, moving) + np.outer([1, 0], offset))
    done = np.ceil((run.time - run.time[0]) / dt - 1e-6).astype(int)
    q, qd = np.empty((2, len(run), len(model.joints)))
    rows = zip(np.diff(done, append=done[-1]).tolist(), np.stack(commands, axis=1), strict=True)
    with quietly():
        for row, (steps, command) in enumerate(rows):
            q[row], qd[row] = data.qpos[stand.dofs], data.qvel[stand.dofs]
            if steps:
                conditions = Conditions(*logged[row]) if varies or not data.time else None
                advance(Command(*command), conditions, steps)
    return q - qd * (done * dt - (run.time - run.time[0]))[:, None]


def _hang(plant: Any, data: Any, pendulum: np.ndarray) -> None:
    """Give the last body a test bench's pendulum, (10,)."""
    import mujoco

    mass, moment, inertia = pendulum[0], pendulum[3], pendulum[4]
    plant.body_mass[-1], plant.body_ipos[-1] = mass, (0, 0, moment / mass)
    plant.body_inertia[-1] = max(inertia - moment**2 / mass, 1e-6 * inertia)
    mujoco.mj_setConst(plant, data)
