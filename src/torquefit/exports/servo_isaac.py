"""A servo robot's values under the names of Isaac Lab's actuators, with ranges to randomise in."""

import re
from typing import Any

import numpy as np

from torquefit.estimation.posterior import Posterior
from torquefit.exports.c_package import python_file
from torquefit.exports.draws import FURTHEST, WEAR, servo_draws
from torquefit.models.servo import UNLIMITED, ServoModel, Servos
from torquefit.servo.fit import ServoFit

_DRAWS = 32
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
    servos, tree = model.reduced["isaac"], model.described.tree
    own = {key: getattr(servos, key) for key in (*_NAMES.values(), "delay", "mass")}
    draws = servo_draws(own, model.joints, posterior, _DRAWS)
    columns = {joint: index for index, joint in enumerate(model.joints)}
    columns |= {copy: columns[logged] for copy, logged in model.copies}

    def by_joint(values: dict[str, np.ndarray]) -> dict[str, Any]:
        """The last axis of `values` is the joint's."""
        return {
            joint: {
                name: values[key][..., i] for name, key in _NAMES.items() if own[key][i] < UNLIMITED
            }
            for joint, i in columns.items()
        }

    def by_link(values: np.ndarray) -> dict[str, Any]:
        pairs = zip(tree.bodies, tree.coordinates, strict=True)
        return {body: 1 + values[..., index] for body, index in pairs}

    ranges = {key: _range(key, own[key], draws[key], getattr(model.servos, key)) for key in own}
    return {
        "about": (
            "Written by torquefit for Isaac Lab 3, in SI units; friction is a torque. isaac_lab.py "
            "has these actuators as a configuration. Add the share gravity_compensation of the "
            "described gravity torque to the effort target. Take all values of one robot from the "
            "same place in the draws, which keeps their correlations. The ranges hold the draws."
        ),
        "actuators": by_joint(own),
        "ranges": by_joint(ranges),
        "delay_seconds": {"value": servos.delay.max(), "range": ranges["delay"][:, 0]},
        "gravity_compensation": {x: servos.gravity_compensation[i] for x, i in columns.items()},
        "mass_scale": by_link(own["mass"]),
        "mass_scale_ranges": by_link(ranges["mass"]),
        "draws": {
            "actuators": by_joint(draws),
            "delay_seconds": draws["delay"][:, 0],
            "mass_scale": by_link(draws["mass"]),
        },
    }


def isaac_configuration(values: dict[str, Any]) -> str:
    """The content of isaac_lab.py, from the `isaac_values` as plain numbers."""
    actuators = {re.escape(joint): own for joint, own in values["actuators"].items()}
    return python_file("isaac_lab.py", actuators=actuators, delay=values["delay_seconds"]["range"])


def _range(key: str, value: np.ndarray, draws: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """(2, n) about the draws, with room for wear, and as far as is safe the whole model's value."""
    if key == "mass":
        return np.stack([draws.min(axis=0), draws.max(axis=0)])
    near = np.where(whole < UNLIMITED, whole, value).clip(
        (1 - FURTHEST) * value, (1 + FURTHEST) * value
    )
    ends = np.vstack([draws, (1 - WEAR) * value, (1 + WEAR) * value, draws + near - value])
    lowest, highest = ends.min(axis=0).clip(min=0), ends.max(axis=0)
    if key == "delay":
        return np.stack([lowest, highest])
    return np.stack([lowest, highest]).clip((1 - FURTHEST) * value, (1 + FURTHEST) * value)
