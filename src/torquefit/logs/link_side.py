"""From what was logged to the channels of a `Recording`: link side, in the description's sense.

With gear ratios U and the coupling matrix K:

    shaft angle = U · motor angle,   motor angle = K q,   τ = Kᵀ U · motor torque

`sign` applies to a column as it was logged, and `offset` to the joint's position at the end.
"""

from collections.abc import Collection, Mapping

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.merge import resample
from torquefit.logs.recording import CHANNELS, DERIVATIVES
from torquefit.logs.vocabulary import SERVO_SETTINGS, TORQUES
from torquefit.numerics.arrays import JointMatrix, JointRows, RowValues
from torquefit.robot.setup.log import LogSetup
from torquefit.robot.setup.root import Setup

Logged = Mapping[str, Collection[str]]
"""The joints that have a column, by quantity."""

_GEAR = "100 (motor turns per joint turn)"
_CONSTANTS = {
    "q": [
        ("shaft_q", "gear", "angles of the motor shaft", _GEAR),
        ("shaft_qd", "gear", "speeds of the motor shaft", _GEAR),
    ],
    "tau": [
        ("motor_tau", "gear", "torques at the motor shaft", _GEAR),
        ("current", "drive_gain", "motor currents", "10.0 (Nm at the joint per A)"),
    ],
}
_SOURCES = {
    "q": ("q", "link_q", "motor_q", "shaft_q"),
    "qd": ("qd", "motor_qd", "shaft_qd"),
    "tau": TORQUES,
}


def torque_source(logged: Logged, joint: str) -> str | None:
    """The most direct measure of a joint's torque that the log has."""
    return next((quantity for quantity in TORQUES if joint in logged.get(quantity, ())), None)


def origins(logged: Logged, joints: tuple[str, ...]) -> dict[tuple[str, str], str]:
    """The quantity that each joint's q, qd and tau are made from, by (channel, joint)."""
    return {
        (channel, joint): quantity
        for channel, quantities in _SOURCES.items()
        for quantity in reversed(quantities)
        for joint in joints
        if joint in logged.get(quantity, ())
    }


def missing_constant(
    logged: Logged, joints: tuple[str, ...], setup: Setup, channel: str
) -> str | None:
    """What the setup file must add before "q" or "tau" can be put on the link side."""
    for quantity, key, what, example in _CONSTANTS[channel]:
        held = [j for j in joints if j in logged.get(quantity, ())]
        used = [j for j in held if channel == "q" or torque_source(logged, j) == quantity]
        if lacking := [joint for joint in used if not getattr(setup.joint(joint), key)]:
            return (
                f"holds {what}, which need the {key} of {', '.join(lacking)}. Give each in a "
                f"setup file (--setup), under [joints.{lacking[0]}], as in {key} = {example}."
            )
    return None


def link_side(
    time: RowValues,
    raw: dict[str, np.ndarray],
    logged: Logged,
    joints: tuple[str, ...],
    setup: Setup,
    settings: LogSetup,
) -> dict[str, np.ndarray]:
    """The channels. `raw` holds (rows, n) arrays by quantity, and is changed in place."""
    sign = np.array([settings.sign.get(joint, 1) for joint in joints])
    for quantity, values in raw.items():
        if quantity not in ("temperature", *SERVO_SETTINGS) and (sign != 1).any():
            values *= sign
    has = {name: np.array([joint in logged.get(name, ()) for joint in joints]) for name in raw}
    for shaft, motor in (("shaft_q", "motor_q"), ("shaft_qd", "motor_qd")):
        if shaft in raw:
            own, divided = (
                has.get(motor, np.zeros(len(joints), bool)),
                raw[shaft] / setup.gears(joints),
            )
            raw[motor], has[motor] = (
                np.where(own, raw.get(motor, np.nan), divided),
                own | has[shaft],
            )

    def first_of(*quantities: str) -> np.ndarray | None:
        chosen = None
        for name in (each for each in reversed(quantities) if each in raw):
            below = np.nan if chosen is None else chosen
            chosen = raw[name] if has[name].all() else np.where(has[name], raw[name], below)
        return chosen

    for quantity in (*DERIVATIVES, "link_q", "ref", "ref_qd"):
        if settings.mix and quantity in raw:
            _unmix(raw[quantity], has[quantity], None, settings.mix, joints, setup, quantity)
    if coupling := setup.coupling:
        rows = zip(coupling.joints, coupling.matrix, strict=True)
        mix = {joint: dict(zip(coupling.joints, row, strict=True)) for joint, row in rows}
        for quantity, link in (("motor_q", first_of("q", "link_q")), ("motor_qd", first_of("qd"))):
            if quantity in raw:
                _unmix(raw[quantity], has[quantity], link, mix, joints, setup, quantity)
    offset = np.array([settings.offset.get(joint, 0.0) for joint in joints])
    for quantity in ("q", "link_q", "motor_q", "ref"):
        if quantity in raw and offset.any():
            raw[quantity] += offset

    channels = {name: raw.get(name) for name in CHANNELS}
    channels["q"] = first_of("q", "link_q", "motor_q")
    if channels["q"] is None:
        channels["q"] = np.full((len(time), len(joints)), np.nan)
    channels["link_q"] = first_of("q", "link_q") if "motor_q" in raw else None
    if "motor_qd" in raw:  # It stands in only where the position is the motor's too.
        has["motor_qd"] = has["motor_qd"] & ~np.any(
            [has[n] for n in ("q", "link_q") if n in has], axis=0
        )
    channels["qd"] = first_of("qd", *["motor_qd"] * bool(np.any(has.get("motor_qd", False))))
    sources = [torque_source(logged, joint) for joint in joints]
    channels["tau"] = tau = _torque(raw, sources, joints, setup, settings) if any(sources) else None
    for index, joint in enumerate(joints):
        if tau is not None and (delay := settings.delay(joint)):
            tau[:, index] = resample(time, tau[:, index], time + delay)
    return {name: values for name, values in channels.items() if values is not None}


def _product(values: JointRows, matrix: JointMatrix, columns: Collection[int]) -> None:
    """Those `columns` of values @ matrix, in place. A masked cell spoils only what it acts on."""
    acting = {index: np.flatnonzero(np.abs(matrix[:, index]) > 1e-12) for index in columns}
    results = {index: values[:, rows] @ matrix[rows, index] for index, rows in acting.items()}
    for index, column in results.items():
        values[:, index] = column


def _unmix(
    values: JointRows,
    logged: np.ndarray,
    link: np.ndarray | None,
    mix: Mapping[str, Mapping[str, float]],
    joints: tuple[str, ...],
    setup: Setup,
    quantity: str,
) -> None:
    """Solve values = mix · q in place. Where a joint is not `logged`, `link` has its q."""
    matrix = np.eye(len(joints))
    for row, joint in enumerate(joints):
        if not logged[row]:
            values[:, row] = np.nan if link is None else link[:, row]
        elif joint in mix:
            matrix[row] = [mix[joint].get(other, 0.0) for other in joints]
            if quantity.rpartition("_")[2] in ("q", "ref"):
                still = {j: setup.joint(j).lock or 0.0 for j in mix[joint] if j not in joints}
                values[:, row] -= sum(mix[joint][j] * position for j, position in still.items())
    if np.linalg.matrix_rank(matrix) < len(joints):
        raise InputError(
            f"setup: the logged {quantity} of {', '.join(mix)} do not determine those joints. Log "
            "all of them, and check mix under [log] and the matrix under [coupling]."
        )
    _product(values, np.linalg.inv(matrix).T, np.flatnonzero(logged).tolist())
    values[:, ~logged] = np.nan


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
    if setup.coupling:
        driven = [index for index, quantity in enumerate(sources) if quantity in TORQUES[1:]]
        _product(tau, setup.coupling_matrix(joints), driven)
    for index, joint in enumerate(joints):
        if (scale := setup.joint(joint).torque_scale) != 1:
            tau[:, index] *= scale
    return tau
