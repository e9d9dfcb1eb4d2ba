"""A model's controller as a C package: feed-forward, feedback and monitor."""

import functools
from typing import Any

import equinox as eqx
import jax
import numpy as np

from torquefit.control.cascade import Gains
from torquefit.control.controller import Reading
from torquefit.control.design import (
    POSES,
    Design,
    Designer,
    check_settings,
    flexible_joint_model,
    natural_kind,
    poses_along,
)
from torquefit.control.monitor import CHECKS
from torquefit.errors import InputError, notice
from torquefit.exports.c_functions import SAMPLES
from torquefit.exports.c_model import payload_function, payload_setting
from torquefit.exports.c_package import CArray, CFunction, CSetting, write_package
from torquefit.exports.provenance import Provenance
from torquefit.files import PathLike
from torquefit.logs.motion import Motion
from torquefit.logs.recording import DERIVATIVES
from torquefit.models.base import TorqueModel
from torquefit.motion.limits import one_turn
from torquefit.motion.trajectory import read_trajectory
from torquefit.numerics.precision import float64
from torquefit.robot.limits import Limits, joint_limits
from torquefit.storage.model_file import ModelFile

GAINS = {
    "position_gain": "K_P of each joint [1/s]",
    "velocity_gain": "K_V of each joint, link side [Nm s/rad; 1/s for exact linearisation]",
    "integral_rate": "1 / integral time of each velocity loop [1/s]; 0 for none",
}


@float64
def write_controller(
    stored: ModelFile,
    folder: PathLike,
    *,
    prefix: str = "torquefit",
    real: str = "double",
    feedforward: str | None = None,
    feedback: str | None = None,
    trajectory: Any = None,
) -> Design:
    """Write the controller that `simulate` runs with this model and its `[control]` section.

    Args:
        feedforward: "none", "rigid" or "flat"; by default "flat" if the model has a stiffness.
        feedback: As in `simulate`.
        trajectory: The motion for which the gains are chosen; by default poses all over the range.
    """
    model, setup = stored.model, stored.setup
    check_settings(setup, stored.robot, model)
    dynamics, limits = (
        flexible_joint_model(model, setup),
        joint_limits(stored.robot, setup, model.joints),
    )
    poses = _poses(model, limits)
    if trajectory is not None:
        poses = poses_along(read_trajectory(trajectory, stored.robot, setup, model.joints))
    designer = Designer(dynamics, dynamics, poses, setup, limits)
    design = designer.design(natural_kind(dynamics, feedforward), feedback)
    if design.instability:
        raise InputError(f"No controller is written. {design.instability}")
    gains = design.controller.cascade.gains
    if design.margins and not setup.control.velocity_gain:
        notice(
            "The gains were chosen on the model alone. A real arm has resonances that it lacks: "
            "set the delay under [control], start with lower gains, and raise them with care."
        )
    functions, pairs = _functions(design, poses.q[0]), zip(GAINS.items(), gains, strict=True)
    settings = {name: CSetting(doc, value, 0.8 * value) for (name, doc), value in pairs}
    if model.physical is not None:
        functions.append(payload_function())
        settings["payload"] = payload_setting(model.physical, prefix)
    write_package(
        folder,
        functions,
        prefix=prefix,
        real=real,
        title=f"Controller for {stored.robot.name if stored.robot else 'a robot'}",
        notes=_notes(design, prefix),
        facts=Provenance.of(stored),
        state=_start(design),
        settings=settings,
        constants={
            "JOINTS": len(model.joints),
            "POSITION_CYCLE": setup.control.position_cycle,
            "VELOCITY_CYCLE": setup.control.step,
            "VELOCITY_STEPS": setup.control.steps,
            **{f"FAULT_{name.upper()}": 1 << bit for bit, name in enumerate(CHECKS)},
        },
        names={"joint": model.joints},
    )
    return design


def _start(design: Design) -> dict[str, Any]:
    rest = np.zeros(len(design.controller.offset))
    return {
        "feedforward": design.feedforward.start(),
        "setpoint": design.feedforward.blank(),
        "controller": design.controller.start(),
        "wanted": rest,
        "monitor": design.monitor.start(),
    }


def _functions(design: Design, pose: np.ndarray) -> list[CFunction]:
    def loaded(part: Any, settings: dict[str, Any]) -> Any:
        """`part` with the present payload in each of its models."""
        is_model = lambda each: isinstance(each, TorqueModel)  # noqa: E731
        carrying = lambda x: x.with_payload(settings["payload"]) if is_model(x) else x  # noqa: E731
        return jax.tree.map(carrying, part, is_leaf=is_model) if "payload" in settings else part

    def tuned(settings: dict[str, Any]) -> Any:
        gains = Gains(*(settings[name] for name in GAINS))
        return eqx.tree_at(
            lambda each: each.cascade.gains, loaded(design.controller, settings), gains
        )

    def feedforward(settings: Any, state: dict[str, Any], **reference: Any) -> Any:
        after, setpoint = loaded(design.feedforward, settings).step(
            state["feedforward"], Motion(**reference)
        )
        outputs = {"tau": setpoint.tau, "position": setpoint.position, "speed": setpoint.speed}
        return state | {"feedforward": after, "setpoint": setpoint}, outputs

    def position(settings: Any, state: dict[str, Any], **reading: Any) -> Any:
        after = tuned(settings).position_step(
            state["controller"], state["setpoint"], Reading(**reading)
        )
        return state | {"controller": after}, {"speed": after.speed}

    def velocity(settings: Any, state: dict[str, Any], motor_qd: Any) -> Any:
        after, tau, wanted = tuned(settings).velocity_step(state["controller"], motor_qd)
        return state | {"controller": after, "wanted": wanted}, {"tau": tau}

    def monitor(settings: Any, state: dict[str, Any], **reading: Any) -> Any:
        signals = (state["setpoint"], Reading(**reading), state["wanted"])
        after, faults = loaded(design.monitor, settings).step(state["monitor"], *signals)
        return state | {"monitor": after}, {"faults": faults}

    time = design.feedforward.settings.position_cycle * np.arange(SAMPLES)[:, None]
    phase = 3 * time + np.arange(len(pose))
    waves = [0.05 * 3**k * np.sin(phase + k * np.pi / 2) + (k == 0) * pose for k in range(5)]
    units = ("rad", "rad/s", "rad/s^2", "rad/s^3", "rad/s^4")
    reference = {
        name: CArray(f"the present reference [{unit}]", wave)
        for name, unit, wave in zip(DERIVATIVES, units, waves, strict=True)
    }
    reading = {
        "link_q": CArray("link encoders [rad]; pass motor_q where there is none", waves[0] - 1e-4),
        "motor_q": CArray("motor encoders over the gear ratio [rad]", waves[0] + 1e-4),
        "motor_qd": CArray("motor speeds over the gear ratio [rad/s]", 1.01 * waves[1]),
    }
    unchecked = {name: CArray(x.doc, x.samples, checked=False) for name, x in reading.items()}
    targets = {
        "tau": "feed-forward torque, link side [Nm]",
        "position": "target of each position loop [rad]",
        "speed": "motor reference speed over the gear ratio [rad/s]",
    }
    command, torque = {"speed": "speed command [rad/s]"}, {"tau": "torque to apply, link side [Nm]"}
    speed, faults = {"motor_qd": reading["motor_qd"]}, {"faults": "by joint; 0 if all is well"}
    function = functools.partial(CFunction, stateful=True)
    return [
        function("feedforward", "The feed-forward.", feedforward, reference, targets),
        function("position", "The position loop.", position, reading, command),
        function("velocity", "The velocity loop, with the torque limits.", velocity, speed, torque),
        function("monitor", "The checks of one position cycle.", monitor, unchecked, faults),
    ]


def _notes(design: Design, prefix: str) -> list[str]:
    feedforward, upper = design.feedforward, prefix.upper()
    feedback = "model-based" if feedforward.model_based else "conventional"
    feedback = "exact linearisation" if design.controller.linearising else feedback
    moves = design.controller.cascade.gains.velocity.any()
    return [
        f"Feed-forward: {feedforward.kind}, {1e3 * feedforward.lead:g} ms ahead. "
        f"Feedback: {feedback if moves else 'none, all gains zero'}.",
        f"Every {upper}_POSITION_CYCLE seconds call feedforward, position, velocity and monitor, "
        f"in that order. Call velocity every {upper}_VELOCITY_CYCLE seconds in between. A drive "
        "with its own loops needs only the outputs of feedforward. Sliding joints are in m and N.",
        "Torques are on the link side: divide by the gear ratio for the motor's. Stop the robot on "
        "any status or fault word that is not 0. Faults do not latch.",
        "The monitor is no certified safety function, and replaces none.",
    ]


def _poses(model: TorqueModel, limits: Limits) -> Motion:
    """Standing still at seeded poses: all over, or near a typical one if only those will do."""
    lower, upper = one_turn(limits)
    anywhere = model.physical and not model.physical.tree.closure
    if not anywhere and (typical := model.typical_pose) is not None:
        lower, upper = typical - 0.1, typical + 0.1
    q = lower + (upper - lower) * np.random.default_rng(0).random((POSES, len(lower)))
    q[0] = (lower + upper) / 2
    return Motion(q, *np.zeros((2, *q.shape)))
