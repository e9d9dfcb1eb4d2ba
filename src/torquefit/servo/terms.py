"""The optional terms of a servo, and the sizes at which a search first tries each of them."""

from typing import Any

import numpy as np

from torquefit.models.servo import Servos
from torquefit.numerics.arrays import JointVector

CORE = ("kp", "armature", "damping", "friction", "delay")
TERMS = {
    "gravity_compensation": "a controller that carries the links' weight",
    "ki": "an integrator",
    "integral_limit": "a limit on the integrator",
    "preload": "an integrator that carries the load from the first row on",
    "target_acceleration": "a target that is ramped at a limited acceleration",
    "target_speed": "a target that is ramped at a limited speed",
    "torque_limit": "a torque limit",
    "torque_speed": "a torque-speed line",
    "voltage_limit": "a voltage limit",
    "droop": "a torque that grows less than in proportion, as when the supply sags",
    "back_emf": "damping by the motor's back-EMF, which ends when the torque is switched off",
    "kd": "a damping gain",
    "speed_filter": "a filter on the speed that the controller sees",
    "feedforward": "a feed-forward of the target's speed",
    "dead_band": "a dead band",
    "command_offset": "an offset between the command and the encoder",
    "load_friction": "friction that grows with the links' load",
    "drive_friction": "friction that grows with the motor's torque",
    "unpowered_friction": "more friction while the torque is switched off",
    "angle_friction": "friction that varies with the joint's angle",
    "stiction": "higher friction at rest",
    "drag": "friction that grows with the square of the speed",
    "creep": "friction that gives way slowly, as a simulator's does",
    "backlash": "backlash",
    "mass": "link masses other than described",
    "spring": "springs other than described",
    "zero": "zeros other than the description's",
    "delay_by_log": "a delay that differs between logs",
    "friction_by_log": "friction that differs between logs",
    "target_acceleration_by_log": "a ramp of the target that differs between logs",
}
RIVALS = (
    "load_friction",
    "drive_friction",
    "angle_friction",
    "unpowered_friction",
    "stiction",
    "droop",
    "zero",
    "voltage_limit",
)
"""These shape the torque under load, and each may show only once the others are there."""


def making_up(term: str, now: Servos) -> dict[str, JointVector]:
    """The values that keep the motion much as it is when `term` is taken away."""
    return {
        "feedforward": {"delay": now.delay - np.mean(now.feedforward / now.kp)},
        "speed_filter": {"armature": now.armature - now.speed_filter * now.kd},
        "back_emf": {"damping": now.damping + now.back_emf},
        "kd": {"damping": now.damping + now.kd},
    }.get(term, {})


def trial_sizes(
    term: str, now: Servos, speed: JointVector, torque: JointVector
) -> list[dict[str, Any]]:
    """Changes to `now` that switch `term` on, and leave the motion otherwise much as it was.

    `speed` and `torque` are about the highest in the logs. The first is the usual size.
    """
    less = {"friction": 0.7 * now.friction}
    lag = now.damping + now.kd
    limits = torque * np.array([0.75, 0.25, 0.5, 0.95])[:, None]
    lines = [(s, w) for s in (1.2, 0.7, 2.5) for w in (1.5, 0.85, 1.1)]
    sizes: dict[str, list[dict[str, Any]]] = {
        "gravity_compensation": [{term: (now.gravity_compensation < 0.5) * 1.0}],
        "ki": [{term: share * now.kp} for share in (0.3, 0.03, 3.0)],
        "integral_limit": [
            {term: share * torque, **more}
            for share in (0.25, 0.015, 0.04, 0.08, 0.15, 0.5)
            # A fast integrator that soon reaches its limit has passed for friction, not for one.
            for more in ({}, {"ki": np.maximum(now.ki, 3 * now.kp), "friction": now.friction / 2})
        ],
        "preload": [{term: 1.0}],
        "target_acceleration": [{term: rate * speed} for rate in (80, 6, 12, 25, 400)],
        "target_speed": [{term: share * speed} for share in (1.05, 0.8, 1.3, 1.6)],
        "torque_limit": [{term: limit} for limit in limits],
        "voltage_limit": [{"stall_torque": limit} for limit in limits],
        "torque_speed": [
            {"saturation_torque": s * torque, "no_load_speed": w * speed} for s, w in lines
        ],
        "back_emf": [{term: now.damping / 2, "damping": now.damping / 2}],
        "kd": [{term: now.damping / 2, "damping": now.damping / 2}],
        "speed_filter": [{term: 0.004, "armature": now.armature + 0.004 * now.kd}],
        "feedforward": [{term: share * lag} for share in (0.2, 1.0)],
        "dead_band": [{term: 0.3 * now.friction / now.kp, **less}],
        "command_offset": [{term: 0.005}],
        "load_friction": [{term: share, **less} for share in (0.1, 0.4)],
        "drive_friction": [{term: share, **less} for share in (0.08, 0.3)],
        "unpowered_friction": [{term: share * torque} for share in (0.02, 0.1)],
        "angle_friction": [{"friction_cos": 0.2}, {"friction_sin": 0.2}],
        "stiction": [
            {term: 0.3, "stiction_speed": share * speed, **less} for share in (0.07, 0.02, 0.25, 1)
        ],
        "drag": [{term: 0.3 * (now.damping + now.friction / speed) / speed}],
        "creep": [{term: share} for share in (0.4, 1.0)],
        "backlash": [{term: size} for size in (0.002, 0.008)],
        "mass": [{term: 0.2}],
        "spring": [{term: share} for share in (0.3, -1.0)],
        "zero": [{term: 0.03}],
        "droop": [{"droop_torque": share * torque} for share in (10, 3)],
    }
    by_log = {"delay": (0.005, -0.005), "target_acceleration": (1.5, -3, -2.5, -2, -1.5, -1, 3)}
    key = term.removesuffix("_by_log")
    return sizes.get(term) or [{term: size} for size in by_log.get(key, (0.2, -0.2))]
