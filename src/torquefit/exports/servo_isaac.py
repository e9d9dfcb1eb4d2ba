"""A servo robot's values under the names of Isaac Lab's actuators, with ranges to randomise in."""

from typing import Any

from torquefit.estimation.posterior import Posterior
from torquefit.models.servo import UNLIMITED, ServoModel, Servos
from torquefit.servo.fit import ServoFit

_LEAST, _UNKNOWN = 0.1, 0.5
"""A range reaches this share to either side, for warmth and wear; and this if nothing is known."""
_NAMES = {
    "stiffness": "kp",
    "damping": "kd",
    "armature": "armature",
    "friction": "friction",
    "dynamic_friction": "friction",
    "viscous_friction": "damping",
    "actuator_effort_limit": "torque_limit",
    "saturation_effort": "saturation_torque",
    "actuator_velocity_limit": "no_load_speed",
}


def fitted_for_isaac(fit: ServoFit) -> Servos:
    """The best servos with the terms of Isaac Lab's actuators, which have no integrator."""
    return fit.plain(("torque_speed", "gravity_compensation"), ki=0.0)


def isaac_values(model: ServoModel, posterior: Posterior | None) -> dict[str, Any]:
    """The content of isaac_lab.json. `posterior` is the whole model's."""
    servos = model.reduced["isaac"]

    def reach(joint: str, key: str, value: float) -> list[float]:
        ends = [(1 - _LEAST) * value, (1 + _LEAST) * value]
        if posterior and (name := f"{joint}.{key}") in posterior.place:
            whole, error = posterior[name][:2]
            half = 2 * posterior.errors[posterior.place[name]]
            half = min(half, _UNKNOWN * abs(whole)) if error is None and key != "delay" else half
            ends += [whole - half, whole + half]
        return [max(min(ends), 0.0), max(ends)]

    actuators, ranges = {}, {}
    for joint, source in (*zip(model.joints, model.joints, strict=True), *model.copies):
        own = {
            name: getattr(servos, key)[model.joints.index(source)] for name, key in _NAMES.items()
        }
        actuators[joint] = {name: float(x) for name, x in own.items() if x < UNLIMITED}
        ranges[joint] = {
            name: reach(source, _NAMES[name], x) for name, x in actuators[joint].items()
        }
    delay, tree = float(servos.delay.max()), model.described.tree
    lowest, highest = reach(model.joints[0], "delay", delay)
    return {
        "about": (
            "Written by torquefit for Isaac Lab 3, in SI units; friction is a torque. Give "
            "each joint's values to DelayedPDActuatorCfg, with min_delay and max_delay as the "
            "delay's range over the physics step; saturation_effort and actuator_velocity_limit "
            "are DCMotorCfg's. Add the share gravity_compensation of the described gravity torque "
            "to the effort target. A range holds the whole model's value with two standard errors "
            "to either side, and at least 10%."
        ),
        "actuators": actuators,
        "ranges": ranges,
        "delay_seconds": {"value": delay, "range": [lowest, highest]},
        "gravity_compensation": dict(zip(model.joints, servos.gravity_compensation, strict=True)),
        "mass_scale": {
            body: 1 + servos.mass[index]
            for body, index in zip(tree.bodies, tree.coordinates, strict=True)
        },
    }
