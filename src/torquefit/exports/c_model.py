"""Any torque model as a C package."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from torquefit.control.guiding import SHARE, Guide
from torquefit.exports.c_functions import SAMPLES
from torquefit.exports.c_package import CArray, CFunction, CSetting, write_package
from torquefit.exports.provenance import Provenance
from torquefit.files import PathLike
from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.calibrated import CalibratedKinematics, PoseConditions
from torquefit.models.physical import PhysicalModel
from torquefit.models.planned import chain_over
from torquefit.monitoring.observer import Observer, extras
from torquefit.monitoring.thresholds import Chosen, thresholds_of
from torquefit.motion.chain import Chain
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.solver import NEARBY_ITERATIONS, nearby
from torquefit.numerics.precision import float64
from torquefit.robot import inertia
from torquefit.robot.description import Robot
from torquefit.robot.statics import Statics
from torquefit.storage.model_file import ModelFile

MOTION = {
    "q": ("position", "rad"),
    "qd": ("speed", "rad/s"),
    "qdd": ("acceleration", "rad/s2"),
    "qddd": ("jerk", "rad/s3"),
    "qdddd": ("fourth derivative of the position", "rad/s4"),
    "temperature": ("drive temperature", "degC"),
    "ref": ("position that the controller is asked for", "rad"),
}
"""The meaning and the unit of each field of a motion, for the C header and the FMU."""


@float64
def write_c(
    model: TorqueModel,
    folder: PathLike,
    *,
    prefix: str = "torquefit",
    real: str = "double",
    stored: ModelFile | None = None,
) -> None:
    """Write the model's torque, gravity torque and mass matrix as C, with a self-test.

    The model's file `stored` adds its facts, the contact observer and any calibrated pose.
    """
    motion, dt = _test_motion(model)
    arrays = {
        name: CArray(f"{meaning} [{unit}]", getattr(motion, name))
        for name, (meaning, unit) in MOTION.items()
    }
    physical = model.physical

    def loaded(settings: dict[str, Any]) -> TorqueModel:
        return model.with_payload(settings["payload"]) if physical else model

    def torque(settings: dict[str, Any], state: Any, dt: Any, **given: Any) -> tuple[Any, Any]:
        now = Motion(*map(given.get, Motion._fields))
        memory, tau = loaded(settings).step(state["torque"], now, dt)
        return state | {"torque": memory}, {"tau": tau}

    functions = [
        CFunction(
            "torque",
            "The joint torque for one sample of a motion. Call it once per control cycle, in "
            "order: it advances the state.",
            torque,
            {name: arrays[name] for name in MOTION if name in model.inputs}
            | {"dt": CArray("time since the previous call [s], 0 on the first", dt)},
            {"tau": "torque [Nm]"},
            stateful=True,
        ),
        CFunction(
            "gravity",
            "The torque that holds the robot still, springs and counterbalance included.",
            lambda settings, q: {"tau": loaded(settings).gravity_torque(q)},
            {"q": arrays["q"]},
            {"tau": "torque [Nm]"},
        ),
    ]
    if model.has_forward_dynamics:
        functions.append(
            CFunction(
                "mass_matrix",
                "The mass matrix, rotors included.",
                lambda settings, q: {"mass": loaded(settings).mass_matrix(q)},
                {"q": arrays["q"]},
                {"mass": "[kg m^2]"},
            )
        )
    if stored and stored.kinematics is not None:
        functions.append(_pose_function(stored.kinematics, physical))
    notes = ["All values are SI, on the link side of the gears, with one entry for each joint."]
    settings = {}
    if physical is not None:
        functions += [payload_function(), _guide_function(physical, stored, arrays)]
        settings["friction_share"] = CSetting(
            "The share of the friction that hand guiding cancels, as far as that is safe.",
            SHARE,
            0.5,
        )
        settings["payload"] = payload_setting(physical, prefix)
        if stored and stored.robot:
            functions.append(_ik_function(stored, stored.robot, physical))
        if sliding := [j for j, p in zip(model.joints, physical.tree.prismatic, strict=True) if p]:
            notes.append(
                f"For these prismatic joints read m for rad, N for Nm: {', '.join(sliding)}."
            )
    state = {"torque": model.initial_state()}
    if stored and (chosen := thresholds_of(model, stored.about, np.inf, speeds=True)):
        state["detect"] = Observer(model, chosen.values).initial_state()
        functions.append(_detect_function(loaded, chosen, arrays, extras(model), dt))
        settings["margin"] = CSetting("The factor on all thresholds of a contact.", 1.0, 1.5)
    write_package(
        folder,
        functions,
        prefix=prefix,
        real=real,
        title="Feed-forward torque of a robot.",
        notes=notes,
        facts=Provenance.of(stored) if stored else None,
        state=state,
        settings=settings,
        constants={"joints": len(model.joints)},
        names={"joint": model.joints},
    )


def _detect_function(
    loaded: Callable[[dict[str, Any]], TorqueModel],
    chosen: Chosen,
    arrays: Mapping[str, CArray],
    more: Sequence[str],
    dt: np.ndarray,
) -> CFunction:
    def detect(settings: dict[str, Any], state: Any, **given: Any) -> tuple[Any, Any]:
        observer, margin = Observer(loaded(settings), chosen.values), jnp.abs(settings["margin"])
        memory, outputs = observer.step(state["detect"], margin=margin, **given)
        return state | {"detect": memory}, outputs | {"alarm": (outputs["level"] > 1).any()}

    # A push that sets in after the observer has settled, far from any threshold.
    pushed = np.arange(SAMPLES)[:, None] >= 2 * SAMPLES // 3
    measured = CArray("measured torque [Nm]", 50 * pushed * chosen.values.steady[0])
    return CFunction(
        "detect",
        "Feel for a contact, from the measured position, speed and torque. Call it once per "
        f"control cycle. The thresholds are {chosen.origin}. This is no safety function.",
        detect,
        {"q": arrays["q"], "qd": arrays["qd"], "tau": measured}
        | {name: arrays[name] for name in more}
        | {"dt": CArray("time since the previous call [s]; 0 starts afresh", dt)},
        {
            "contact": "torque that a contact applies to the joint [Nm]",
            "level": "its size over the threshold",
            "alarm": "1 if any level is above 1",
        },
        stateful=True,
    )


def _guide_function(
    physical: PhysicalModel, stored: ModelFile | None, arrays: Mapping[str, CArray]
) -> CFunction:
    about = stored.about if stored else {}
    whole = not stored or stored.model.physical is stored.model

    def guide(settings: dict[str, Any], q: Any, qd: Any) -> dict[str, Any]:
        own = Guide.of(physical.with_payload(settings["payload"]), about, whole)
        return {"tau": own.torque(q, qd, settings["friction_share"])}

    doc = (
        "For guiding by hand: the torque that carries the weight and a share of the friction, at "
        "the measured position and speed. This is no safety function."
    )
    return CFunction(
        "guide", doc, guide, {x: arrays[x] for x in ("q", "qd")}, {"tau": "torque [Nm]"}
    )


def _pose_function(kinematics: CalibratedKinematics, physical: PhysicalModel | None) -> CFunction:
    """`physical` is that of the package. A change of its payload changes the sag as well."""
    rng, shape = np.random.default_rng(0), (SAMPLES, len(kinematics.joints))
    inputs = {
        "q": CArray(f"position [rad] of {', '.join(kinematics.joints)}", rng.uniform(-1, 1, shape))
    }
    if "backlash" in kinematics.terms:
        doc = "1 or -1 by the way in which each joint last moved; 0 for the middle of the play"
        inputs["direction"] = CArray(doc, rng.choice([-1.0, 0.0, 1.0], shape))
    if kinematics.terms.keys() & {"expansion", "drift"}:
        doc = f"[degrees Celsius]; {kinematics.temperature:.1f} if it is not measured"
        inputs["temperature"] = CArray(doc, rng.uniform(15, 35, SAMPLES))

    def pose(settings: dict[str, Any], q: Any, **conditions: Any) -> dict[str, Any]:
        model = _carrying(kinematics, physical, settings["payload"]) if physical else kinematics
        bodies = model.bodies(q, PoseConditions(**conditions), jnp)
        rotation, position = model.link(bodies, model.frame)
        seen = model.view(bodies).then(model.marker(bodies, 0))
        marker = (seen.inverse() if model.inverse else seen).position
        return {"position": position, "rotation": rotation, "marker": marker}

    return CFunction(
        "pose",
        f"The calibrated pose of link '{kinematics.frame}' at rest, sag included.",
        pose,
        inputs,
        {
            "position": "in the root link's frame [m]",
            "rotation": "from the link's frame to the root link's",
            "marker": "x, y and z of the first marker, as the instrument would report them [m]",
        },
    )


def _carrying(
    kinematics: CalibratedKinematics, physical: PhysicalModel, payload: Any
) -> CalibratedKinematics:
    """With its payload changed by as much as `payload` differs from that of `physical`."""
    if kinematics.physical.payload_link != physical.payload_link:
        return kinematics
    return kinematics.with_payload(kinematics.physical.payload + payload - physical.payload)


def _ik_function(stored: ModelFile, robot: Robot, physical: PhysicalModel) -> CFunction:
    """A change of the payload changes a calibrated sag."""
    kinematics = stored.kinematics
    frame = kinematics.frame if kinematics else physical.payload_link

    def chain_with(payload: Any) -> tuple[Chain, Restrictions]:
        own = _carrying(kinematics, physical, payload) if kinematics else None
        return chain_over(robot, stored.setup, physical.joints, frame, own)

    def ik(settings: dict[str, Any], pose: Any, start: Any) -> dict[str, Any]:
        chain, drives = chain_with(settings["payload"])
        return dict(zip(("q", "solved"), nearby(chain, drives, pose, start), strict=True))

    chain = chain_with(physical.payload)[0]
    q, poses = chain.random(2, 0), np.tile(np.eye(4), (2, 1, 1))
    if chain.calibrated or chain.tree.closure:
        poses[:, :3, 3], poses[:, :3, :3] = chain.kinematics(q)[:2]
    else:  # NumPy saves every fit a compilation.
        statics = Statics(robot, stored.setup, chain.joints)
        poses[:] = [statics.poses(dict(zip(chain.joints, x, strict=True)))[frame] for x in q]
    return CFunction(
        "ik",
        f"The joint positions that put link '{frame}' at a pose, on the branch of start. It takes "
        f"at most {NEARBY_ITERATIONS} iterations.",
        ik,
        {
            "pose": CArray("4 x 4, row by row, in the root link's frame [m]", poses),
            "start": CArray("position to search from, such as the last answer [rad]", q + 0.003),
        },
        {"q": "position, inside the limits [rad]", "solved": "1 if the pose is met within 1e-5"},
    )


def payload_setting(physical: PhysicalModel, prefix: str) -> CSetting:
    """The payload as a value that stays changeable."""
    return CSetting(
        f"Replace the payload. In the frame of link '{physical.payload_link}', about its "
        "origin: m [kg]; m cx, m cy, m cz [kg m]; Ixx, Ixy, Iyy, Ixz, Iyz, Izz [kg m^2]. "
        f"{prefix}_payload_from computes these from a data sheet's values.",
        physical.payload,
        physical.payload + inertia.from_central(1.5, np.array([1, -2, 5]) / 100, np.eye(3) / 100),
    )


def payload_function() -> CFunction:
    """From a data sheet's values to those of `payload_setting`."""

    def parameters(_: Any, mass: Any, centre: Any, tensor: Any) -> dict[str, Any]:
        shift = jnp.eye(4).at[:3, 3].set(centre)
        central = inertia.pseudo_inertia(jnp.concatenate([mass[None], jnp.zeros(3), tensor]))
        return {"payload": inertia.from_pseudo_inertia(shift @ central @ shift.T)}

    return CFunction(
        "payload_from",
        "The ten numbers of a payload, in the frame of the link that carries it.",
        parameters,
        {
            "mass": CArray("[kg]", [2.0, 0.5]),
            "centre": CArray("centre of mass [m]", [[0.1, -0.2, 0.3], [0.0, 0.0, 0.1]]),
            "tensor": CArray(
                "Ixx, Ixy, Iyy, Ixz, Iyz, Izz about the centre of mass [kg m^2]",
                [[0.03, 0.001, 0.04, -0.002, 0.003, 0.05], [0.0] * 6],
            ),
        },
        {"payload": "to be passed to the function that sets the payload"},
    )


def _test_motion(model: TorqueModel) -> tuple[Motion, np.ndarray]:
    """Small swings in which every joint reverses, with uneven steps.

    They are about the model's `typical_pose`, if it has one: a learned part fades away from its
    training data, and would go untested there.
    """
    rng, count = np.random.default_rng(0), len(model.joints)
    dt = np.append(0.0, rng.uniform(0.002, 0.02, SAMPLES - 1))
    rate = rng.uniform(3, 5, count)
    centre = model.typical_pose
    centre = rng.uniform(-1, 1, count) if centre is None else np.asarray(centre)
    phase = rate * (np.cumsum(dt)[:, None] - rng.uniform(0.05, 0.2, count))
    phase += np.pi * rng.integers(2, size=count)
    swing, qd, qdd, qddd, qdddd = (0.04 * rate**k * np.cos(phase + k * np.pi / 2) for k in range(5))
    warmth = np.tile(rng.uniform(25, 40, count), (SAMPLES, 1))
    return Motion(centre + swing, qd, qdd, qddd, qdddd, warmth, centre + swing + 1e-3 * qd), dt
