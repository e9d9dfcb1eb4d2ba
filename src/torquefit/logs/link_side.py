"""From what was logged to the channels of a `Recording`: link side, in the description's sense."""

from collections.abc import Collection, Mapping

import numpy as np

from torquefit.logs.merge import resample
from torquefit.logs.recording import CHANNELS
from torquefit.logs.vocabulary import POSITIONS, TORQUES
from torquefit.numerics.arrays import JointRows
from torquefit.robot.setup.log import LogSetup
from torquefit.robot.setup.root import Setup

Logged = Mapping[str, Collection[str]]
"""The joints that have a column, by quantity."""


def torque_source(logged: Logged, joint: str) -> str | None:
    """The most direct measure of a joint's torque that the log has."""
    return next((quantity for quantity in TORQUES if joint in logged.get(quantity, ())), None)


def missing_constant(logged: Logged, joints: tuple[str, ...], setup: Setup) -> str | None:
    """What the setup file must add before the logged torques can be put on the link side."""
    for quantity, key, what, example in (
        ("motor_tau", "gear", "torques at the motor shaft", "100 (motor turns per joint turn)"),
        ("current", "drive_gain", "motor currents", "10.0 (Nm at the joint per A)"),
    ):
        lacking = [
            joint
            for joint in joints
            if torque_source(logged, joint) == quantity and not getattr(setup.joint(joint), key)
        ]
        if lacking:
            return (
                f"holds {what}, which need the {key} of {', '.join(lacking)}. Give each in a "
                f"setup file (--setup), under [joints.{lacking[0]}], as in {key} = {example}."
            )
    return None


def link_side(
    time: np.ndarray,
    raw: dict[str, np.ndarray],
    logged: Logged,
    joints: tuple[str, ...],
    setup: Setup,
    settings: LogSetup,
) -> dict[str, np.ndarray]:
    """The channels. `raw` holds (rows, n) arrays by quantity, and is changed in place."""
    sign = np.array([settings.sign.get(joint, 1) for joint in joints])
    offset = np.array([settings.offset.get(joint, 0.0) for joint in joints])
    for quantity, values in raw.items():
        if quantity != "temperature" and (sign != 1).any():
            values *= sign
        if quantity in (*POSITIONS, "ref") and offset.any():
            values += offset

    def has(quantity: str) -> np.ndarray:
        return np.array([joint in logged.get(quantity, ()) for joint in joints])

    def first_of(options: list[tuple[str, np.ndarray]]) -> np.ndarray | None:
        chosen = None
        for quantity, where in reversed(options):
            if where.all():
                chosen = raw[quantity]
            elif where.any():
                chosen = np.where(where, raw[quantity], np.nan if chosen is None else chosen)
        return chosen

    channels: dict[str, np.ndarray | None] = {name: raw.get(name) for name in CHANNELS}
    link = [(quantity, has(quantity)) for quantity in ("q", "link_q")]
    channels["q"] = first_of([*link, ("motor_q", has("motor_q"))])
    if channels["q"] is None:
        channels["q"] = np.full((len(time), len(joints)), np.nan)
    channels["link_q"] = first_of(link) if "motor_q" in raw else None
    by_motor = has("motor_qd") & ~has("q") & ~has("link_q")
    channels["qd"] = first_of([("qd", has("qd")), ("motor_qd", by_motor)])
    sources = [torque_source(logged, joint) for joint in joints]
    channels["tau"] = tau = _torque(raw, sources, joints, setup, settings) if any(sources) else None
    for index, joint in enumerate(joints):
        if tau is not None and (delay := settings.delay(joint)):
            tau[:, index] = resample(time, tau[:, index], time + delay)
    return {name: values for name, values in channels.items() if values is not None}


def _torque(
    raw: dict[str, np.ndarray],
    sources: list[str | None],
    joints: tuple[str, ...],
    setup: Setup,
    settings: LogSetup,
) -> JointRows:
    """τ = Kᵀ · gear · motor torque; drive gain · current stands for gear · motor torque."""
    tau = raw[next(filter(None, sources))]
    for index, (joint, quantity) in enumerate(zip(joints, sources, strict=True)):
        drive = setup.joint(joint)
        gain = {"motor_tau": drive.gear, "current": drive.drive_gain}.get(quantity or "") or 1.0
        gain *= settings.torque_sign.get(joint, 1)
        if quantity and (gain != 1 or raw[quantity] is not tau):
            tau[:, index] = gain * raw[quantity][:, index]
    coupling = setup.coupling_matrix(joints)
    driven = [index for index, quantity in enumerate(sources) if quantity in TORQUES[1:]]
    if setup.coupling:
        motors = tau.copy()
        for index in driven:
            # Only the motors that act on this joint, so that a masked cell spoils no other.
            acting = np.flatnonzero(coupling[:, index])
            tau[:, index] = motors[:, acting] @ coupling[acting, index]
    for index, joint in enumerate(joints):
        if (scale := setup.joint(joint).torque_scale) != 1:
            tau[:, index] *= scale
    return tau
