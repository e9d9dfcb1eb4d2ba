"""A servo robot's values under the names of Isaac Lab's actuators, with ranges to randomise in."""

from collections.abc import Sequence
from typing import Any

from torquefit.estimation.free_runs import Estimate
from torquefit.models.servo import UNLIMITED, ServoModel

_LEAST, _UNKNOWN = 0.1, 0.5
"""A range reaches this share to either side, for warmth and wear; and this if nothing is known."""


def isaac_values(model: ServoModel, estimates: Sequence[Estimate]) -> dict[str, Any]:
    """The content of isaac_lab.json. `estimates` are those of `model.reduced["isaac"]`."""
    servos, found = model.reduced["isaac"], {each.parameter.name: each for each in estimates}

    def reach(joint: str, key: str, value: float) -> list[float]:
        estimate = found.get(f"{joint}.{key}")
        error = 0.0 if estimate is None else estimate.standard_error
        half = _UNKNOWN * value if error is None else max(2 * error, _LEAST * value)
        return [max(value - half, 0.0), value + half]

    actuators, ranges = {}, {}
    for index, joint in enumerate(model.joints):
        own = {
            "stiffness": ("kp", servos.kp),
            "damping": ("kd", servos.kd),
            "armature": ("armature", servos.armature),
            "friction": ("friction", servos.friction),
            "dynamic_friction": ("friction", servos.friction),
            "viscous_friction": ("damping", servos.damping),
            "actuator_effort_limit": ("torque_limit", servos.torque_limit),
        }
        kept = {
            name: (key, float(x[index])) for name, (key, x) in own.items() if x[index] < UNLIMITED
        }
        actuators[joint] = {name: value for name, (_, value) in kept.items()}
        ranges[joint] = {name: reach(joint, *pair) for name, pair in kept.items()}
    delay, tree = float(servos.delay.max()), model.described.tree
    lowest, highest = reach(model.joints[0], "delay", delay)
    return {
        "about": (
            "Written by torquefit for Isaac Lab 3, in SI units; friction is a torque. Give "
            "each joint's values to DelayedPDActuatorCfg, with min_delay and max_delay as the "
            "delay's range over the physics step. A range is two standard errors to either side, "
            "and at least 10%."
        ),
        "actuators": actuators,
        "ranges": ranges,
        "delay_seconds": {"value": delay, "range": [lowest, highest]},
        "mass_scale": {
            body: 1 + servos.mass[index]
            for body, index in zip(tree.bodies, tree.coordinates, strict=True)
        },
    }
