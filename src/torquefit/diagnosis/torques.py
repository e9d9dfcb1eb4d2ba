"""Torque channels that are no torque: never filled, without their sign, or beyond all limits."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from torquefit.diagnosis.probe import Probe
from torquefit.diagnosis.sample import take_sample
from torquefit.logs.recording import Finding, Recording
from torquefit.numerics.arrays import Array, Float, RowValues
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_MOVES = 0.01  # rad or m of travel. An idle gripper reports no effort, and that is no fault.
_NEAR_ZERO = 0.05  # Of a torque's peak: a magnitude comes this close to zero when the sign changes.
_SIGNED = 0.4  # Of the residual: what is left once the right rows have their sign back.
_FAR_BEYOND = 2.0  # Times the limit. Drives give peaks above a description's rated torque.


def check_torques(
    recording: Recording, probe: Callable[[], Probe] | None
) -> tuple[list[Finding], Recording]:
    """The findings, and the recording with zero for each torque that cannot be judged."""
    if "tau" not in recording.channels:
        return [], recording
    names, tau = np.array(recording.joints), recording.tau
    low, high = np.fmin.reduce(tau), np.fmax.reduce(tau)
    moves = np.fmax.reduce(recording.q) - np.fmin.reduce(recording.q) > _MOVES
    encoded = np.isin(
        names, [j for f in recording.findings if f.kind == "unsigned" for j in f.joints]
    )
    constant, findings = low == high, []
    servo = " Its commands and positions are enough for --model servo." * (
        "ref" in recording.channels
    )
    if (empty := constant & (moves | constant.all()) & ((low == 0) | constant.all())).any():
        joints = names[empty].tolist()
        evidence = (
            f"the torque of {', '.join(joints)} is {low[empty][0] + 0.0:g} in every row: the "
            "driver does not fill it"
        )
        fix = (
            "Log the effort or the motor current that the controller measures, or map its column "
            "under [log.columns]."
        )
        findings.append(recording.warning("no-torque", evidence, fix + servo, *joints))
    positive = (low >= 0) & (high > low) & ~encoded
    unsigned = _magnitudes(recording, positive, (positive | constant).all(), probe)
    if unsigned.any():
        joints = names[unsigned].tolist()
        evidence = (
            f"the torque of {', '.join(joints)} is never negative, though the motion calls for "
            "both signs: only its magnitude is logged"
        )
        fix = (
            "No setup line brings a sign back. Log the signed value, or the one with its sign bit."
        )
        findings.append(recording.warning("magnitude-only", evidence, fix + servo, *joints))
    if (silent := empty | unsigned | encoded).any():
        recording = replace(
            recording, channels={**recording.channels, "tau": np.where(silent, 0.0, tau)}
        )
    return findings, recording


def _magnitudes(
    recording: Recording, positive: np.ndarray, every: bool, probe: Callable[[], Probe] | None
) -> np.ndarray:
    """Those of the joints whose torque is never negative that have lost their sign.

    A loaded joint may truly pull one way throughout. But then it keeps clear of zero, and a signed
    torque fits it as well as a magnitude does.
    """
    if not positive.any():
        return positive
    low, high = np.nanpercentile(
        recording.tau[:: 1 + len(recording) // 20_000, positive], [1, 100], axis=0
    )
    if every and np.sum(low <= _NEAR_ZERO * high) >= 2:
        return positive
    sample = take_sample(recording) if probe else None
    if probe is None or sample is None:
        return np.zeros_like(positive)
    reading = probe().as_logged()
    regression = probe().regression(sample, reading)
    rigid, tau = regression.described, regression.torque(reading)
    shown = np.zeros_like(positive)
    for j in np.flatnonzero(positive & sample.moving).tolist():
        shown[j] = _lost_sign(regression.columns(j), tau[:, j], rigid[:, j], sample.direction[:, j])
    return positive if every and shown.any() else shown


def _lost_sign(
    columns: Float[Array, "rows k"], tau: RowValues, rigid: RowValues, direction: RowValues
) -> bool:
    """Whether |columns · w| fits far better than columns · w. Signs and w are found in turn."""
    basis = np.linalg.svd(columns, full_matrices=False)
    span = basis[0][:, basis[1] > 1e-9 * basis[1][0]]

    def residual(values: np.ndarray) -> float:
        return float(np.linalg.norm(values - span @ (span.T @ values)))

    for friction in (0.0, 0.3, 1.0, 10.0):
        signed = tau * np.sign(rigid / (rigid.std() + 1e-12) + friction * direction)
        for _ in range(10):
            signed = tau * np.sign(span @ (span.T @ signed))
        mixed = 0.05 < np.mean(signed < 0) < 0.95
        if mixed and residual(signed) < _SIGNED * residual(tau):
            return True
    return False


def check_limits(
    robot: Robot, setup: Setup, recording: Recording, named: set[str]
) -> Iterator[Finding]:
    """Torques far beyond the limits, of joints that are not `named` for a cause already."""
    limits = np.array([setup.joint(j).torque or robot.joints[j].effort for j in recording.joints])
    rows = np.nan_to_num(recording.tau[:: 1 + len(recording) // 20_000])
    peaks = np.percentile(np.abs(rows), 99, axis=0)
    beyond = (peaks > _FAR_BEYOND * limits) & (limits > 0) & ~np.isin(recording.joints, [*named])
    if beyond.any():
        joints, worst = (
            np.compress(beyond, recording.joints).tolist(),
            np.argmax(beyond * peaks / limits),
        )
        evidence = (
            f"the torque of {', '.join(joints)} is far beyond its limit: {recording.joints[worst]} "
            f"reaches {peaks[worst]:.4g}, and its limit is {limits[worst]:.4g}"
        )
        fix = (
            "Check its unit, gear and drive_gain, and whether negative values are logged as large "
            "ones. If the limit is wrong, set torque under [joints.NAME]."
        )
        yield recording.warning("torque-limit", evidence, fix, *joints)
