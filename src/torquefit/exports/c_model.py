"""Any torque model as a C package."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from torquefit.exports.c_functions import SAMPLES
from torquefit.exports.c_package import CArray, CFunction, CSetting, write_package
from torquefit.exports.c_pose import pose_function
from torquefit.files import PathLike
from torquefit.logs.motion import Motion
from torquefit.models.base import TorqueModel
from torquefit.models.calibrated import CalibratedKinematics
from torquefit.numerics.precision import float64
from torquefit.robot import inertia

_FIELDS = {
    "q": "position [rad]",
    "qd": "speed [rad/s]",
    "qdd": "acceleration [rad/s^2]",
    "qddd": "jerk [rad/s^3]",
    "qdddd": "fourth derivative of the position [rad/s^4]",
    "temperature": "drive temperature [degrees Celsius]",
    "ref": "position that the controller is asked for [rad]",
}


@float64
def write_c(
    model: TorqueModel,
    folder: PathLike,
    *,
    prefix: str = "torquefit",
    real: str = "double",
    kinematics: CalibratedKinematics | None = None,
) -> None:
    """Write the model's torque, gravity torque and mass matrix as C, with a self-test.

    With `kinematics`, the calibrated pose is written too.
    """
    motion, dt = _test_motion(model)
    arrays = {name: CArray(_FIELDS[name], getattr(motion, name)) for name in _FIELDS}
    physical = model.physical

    def loaded(settings: dict[str, Any]) -> TorqueModel:
        return model.with_payload(settings["payload"]) if settings else model

    def torque(settings: dict[str, Any], state: Any, dt: Any, **given: Any) -> tuple[Any, Any]:
        state, tau = loaded(settings).step(state, Motion(*map(given.get, Motion._fields)), dt)
        return state, {"tau": tau}

    functions = [
        CFunction(
            "torque",
            "The joint torque for one sample of a motion. Call it once per control cycle, in "
            "order: it advances the state.",
            torque,
            {name: arrays[name] for name in _FIELDS if name in model.inputs}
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
    if kinematics is not None:
        functions.append(pose_function(kinematics, physical))
    notes = ["All values are SI, on the link side of the gears, with one entry for each joint."]
    settings = {}
    if physical is not None:
        functions.append(_payload_function())
        settings["payload"] = CSetting(
            f"Replace the payload. In the frame of link '{physical.payload_link}', about its "
            "origin: m [kg]; m cx, m cy, m cz [kg m]; Ixx, Ixy, Iyy, Ixz, Iyz, Izz [kg m^2]. "
            f"{prefix}_payload_from computes these from a data sheet's values.",
            physical.payload,
            physical.payload
            + inertia.from_central(1.5, np.array([1, -2, 5]) / 100, np.eye(3) / 100),
        )
        if sliding := [j for j, p in zip(model.joints, physical.tree.prismatic, strict=True) if p]:
            notes.append(
                f"For these prismatic joints read m for rad, N for Nm: {', '.join(sliding)}."
            )
    write_package(
        folder,
        functions,
        prefix=prefix,
        real=real,
        title="Feed-forward torque of a robot.",
        notes=notes,
        state=model.initial_state(),
        settings=settings,
        constants={"joints": len(model.joints)},
        names={"joint": model.joints},
    )


def _payload_function() -> CFunction:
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
