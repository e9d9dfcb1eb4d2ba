"""The column names that need no mapping."""

from functools import lru_cache
from typing import get_args

from torquefit.logs.table import fold
from torquefit.robot.setup.log import Quantity

QUANTITIES: tuple[str, ...] = get_args(Quantity)
POSITIONS = ("q", "link_q", "motor_q", "shaft_q")
SPEEDS = ("qd", "motor_qd", "shaft_qd")
TORQUES = ("tau", "motor_tau", "current", "drive_tau")
SERVO_SETTINGS = ("gain", "enabled", "voltage")
COMMANDS = ("ref", "ref_qd", "ref_tau")

TIME_NAMES = (
    "time", "t", "times", "timestamp", "timestamps", "time_stamp", "stamp", "x_value", "datetime",
    "date_time", "elapsed", "elapsed_time", "zeit", "tout", "seconds", "date",
)  # fmt: skip


def _commanded(words: str, marks: str = "des desired cmd ref target") -> str:
    """Each of `words` with each of the `marks` of a command before it, and after it."""
    return " ".join(f"{w}_{mark} {mark}_{w}" for w in words.split() for mark in marks.split())


# Universal Robots' RTDE has target_moment too, but that is a model's output, not a measurement.
_SYNONYMS = {
    "q": "position positions pos angle angles joint_position joint_positions actual_q",
    "qd": "velocity velocities vel dq joint_velocity joint_velocities actual_qd",
    "qdd": "ddq",
    "tau": "torque torques effort efforts joint_torque joint_torques actual_current_as_torque",
    "current": "currents actual_current",
    "ref": "target_q target_positions goal_position " + _commanded("q pos position"),
    "ref_qd": _commanded("qd dq vel velocity"),
    # A "commanded" torque may be the whole output of the controller, so that word is not enough.
    "ref_tau": _commanded("tau torque effort", "ff feedforward"),
    "temperature": "temp temperatures joint_temperatures",
}
MEANINGS = {quantity: quantity for quantity in QUANTITIES} | {
    word: quantity for quantity, words in _SYNONYMS.items() for word in words.split()
}
"""Folded words for each quantity, the native ones first."""

_SUFFIXES = (
    *("deg_per_s", "rad_per_s", "deg_s", "rad_s", "deg", "rad", "nm", "mm"),
    *("ms", "us", "ns", "sec", "s"),
)


def without_suffix(key: str) -> tuple[str, str]:
    """A folded name and the unit at its end: `q_a1_deg` gives `q_a1` and `deg`."""
    unit = next((each for each in _SUFFIXES if key.endswith("_" + each)), "")
    return (key[: -len(unit) - 1], unit) if unit else (key, "")


@lru_cache(maxsize=1024)
def spellings(joint: str) -> tuple[str, ...]:
    """A joint's folded name, then that name without the word that URDFs add to each."""
    key = fold(joint)
    return tuple(dict.fromkeys([key, key.removesuffix("_joint")]))
