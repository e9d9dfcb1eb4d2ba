"""Channels that froze or saturated, and velocities or commands that disagree with the positions."""

import glob
import os
from collections.abc import Iterator

import numpy as np
from scipy.integrate import cumulative_trapezoid

from torquefit.diagnosis.sample import windows
from torquefit.logs.clock import usual_step
from torquefit.logs.conditioning import derivatives, filled
from torquefit.logs.lines import cured, scaled
from torquefit.logs.recording import Finding, Recording
from torquefit.logs.repairs import resolution
from torquefit.robot.setup.root import Setup

_BRAKING = 20.0  # rad/s²: no ordinary stop is harder.
_SETTLING = 0.4  # s that the filter spreads a stuck stretch over.
_TICKS = 20  # Encoder counts in one row that are motion, and no flicker.
_ONE_TICK = 2.5  # Of a torque's resolution: a step of one level, or two with noise.
_NEAR = 0.1  # How far a velocity's scale may be from a known ratio.
_STEADY, _CHANGED = 0.06, 0.15  # Of a speed: what counts and cycles vary it by, and a real change.
_FEWEST_LEVELS = 20  # A torque that uses fewer of its sensor's levels is far from any limit.
_MOST_STRETCHES = 5  # That are listed to be left out. With more, the log is better made again.
_RATIOS = {
    -1.0: "its sign is flipped",
    180 / np.pi: "it is in deg/s, or the position was converted twice",
    np.pi / 180: "the position is in degrees",
    30 / np.pi: "it is in rpm",
    1000.0: "the time is in ms",
}


def _runs(values: np.ndarray, shortest: int) -> list[tuple[int, int]]:
    """The first and last row of the longest runs of equal values, none under `shortest` rows."""
    edges = np.flatnonzero(np.diff(values[1:] == values[:-1], prepend=False, append=False))
    first, last = edges[::2], edges[1::2]
    long = np.flatnonzero(last - first + 1 >= shortest)
    long = long[np.argsort((first - last)[long])[:2000]]
    return list(zip(first[long].tolist(), last[long].tolist(), strict=True))


def _steps(values: np.ndarray) -> np.ndarray:
    """The sizes of a spread of the steps, with a zero so that there always is one."""
    stride = 1 + len(values) // 5000
    steps = np.abs(values[1::stride] - values[:-1:stride])
    return np.append(steps[np.isfinite(steps)], 0.0)


def check_stuck(recording: Recording) -> tuple[list[Finding], np.ndarray]:
    """Runs of equal values that standing still does not explain, and the rows clear of them."""
    step = usual_step(recording.time)
    findings, sound, margin = [], recording.usable.copy(), int(_SETTLING / step) + 1
    for index, joint in enumerate(recording.joints):
        q = recording.q[:, index]
        if np.isnan(q).all():
            continue
        found = [("position", q, *_stuck_position(q, step))]
        if "tau" in recording.channels and not np.isnan(tau := recording.tau[:, index]).all():
            found.append(("torque", tau, *_stuck_torque(tau, q, step)))
        for name, values, frozen, clipped in found:
            for kind, runs in (("frozen", frozen), ("saturated", clipped)):
                for first, last in runs:
                    reach = margin * (kind == "frozen" or name == "position")
                    sound[max(0, first - reach) : last + reach + 1] = False
                if runs := [(a, b) for a, b in runs if recording.usable[a + 1 : b + 1].any()]:
                    what = f"the {name} of {joint}"
                    findings.append(_stuck_finding(recording, kind, what, values, runs, joint))
    return findings, sound


def _stuck_finding(
    recording: Recording, kind: str, what: str, values: np.ndarray, runs: list, joint: str
) -> Finding:
    first, last = max(runs, key=lambda run: run[1] - run[0])
    start, stop = recording.time[[first, last]] - recording.time[0]
    rows = sum(b - a + 1 for a, b in runs)
    verb = "is frozen at" if kind == "frozen" else "is cut off at"
    evidence = (
        f"{what} {verb} {values[first]:.5g} for {rows} rows, longest from {start:.2f} to "
        f"{stop:.2f} s"
    )
    cure = "Check the sensor and the logger" if kind == "frozen" else "Record a gentler motion"
    if len(runs) > _MOST_STRETCHES:
        return recording.warning(kind, evidence, f"{cure}.", joint)
    pattern = glob.escape(os.path.basename(recording.source))
    log = {} if recording.source == "data" else {"log": pattern}
    stretches = [{**log, "rows": [a + 1, b + 1]} for a, b in sorted(runs)]
    return cured(
        {"log": {"leave_out": stretches}}, kind, recording.source, evidence, joint, first=cure
    )


def _stuck_position(q: np.ndarray, step: float) -> tuple[list, list]:
    """A joint slows down before it rests and speeds up after; a stuck reading does neither."""
    steps = _steps(q)
    fast = np.percentile(steps, 95)
    tick = steps[steps > 0].min(initial=np.inf)
    top, bottom = np.nanmax(q), np.nanmin(q)
    frozen, clipped = [], []
    for first, last in _runs(q, max(5, round(0.05 / step))):
        entry = abs(q[first] - q[first - 1]) if first else 0.0
        approach = abs(q[first - 1] - q[first - 2]) if first > 1 else 0.0
        # A logger that outruns the controller repeats each value, so one next step is not enough.
        ahead = np.abs(np.diff(q[last : last + 3 + int(0.03 / step)]))
        leap, after = (ahead[0], ahead[1:].max()) if len(ahead) > 1 else (0.0, 0.0)
        sudden = min(approach, 20 * entry) > max(0.3 * fast, _TICKS * tick)
        # In a slow log, a whole stop can fall between two rows.
        sudden &= entry > 0.9 * approach or approach > _BRAKING * step**2
        if leap > max(fast, 4 * after, _TICKS * tick) or (sudden and last == len(q) - 1):
            frozen.append((first, last))
        elif sudden and after > 0.3 * fast and q[first] in (top, bottom):
            clipped.append((first, last))
    return frozen, clipped


def _stuck_torque(tau: np.ndarray, q: np.ndarray, step: float) -> tuple[list, list]:
    """A measured torque is never twice the same for long while its joint moves."""
    travel = 0.01 * (np.nanmax(q) - np.nanmin(q))
    top, bottom = np.nanmax(tau), np.nanmin(tau)
    if top == bottom:
        return [(0, len(tau) - 1)] * bool(top and travel > 1e-4), []
    runs = _runs(np.where((tau == top) | (tau == bottom), tau, np.nan), 2)
    extreme = [(a, b) for a, b in runs if np.ptp(q[a : b + 1]) > 0]
    # A coarse sensor repeats every level; a limit is met far more often than the levels below it.
    # That must be so in motion too, since a joint at rest may hold any level for long.
    inner, moving = tau[(tau > bottom) & (tau < top)], tau[1:][q[1:] != q[:-1]]
    clipped = []
    for level, nearest in ((top, inner.max(initial=bottom)), (bottom, inner.min(initial=top))):
        often = all(np.sum(x == level) > 5 * np.sum(x == nearest) + 3 for x in (tau, moving))
        if often and len(inner) > len(tau) / 20:
            clipped += [run for run in extreme if tau[run[0]] == level]
    changes = np.flatnonzero(tau[1:] != tau[:-1])
    usual = np.percentile(np.diff(changes), 90) - 1 if len(changes) > 20 else 0
    frozen = [
        (a, b)
        for a, b in _runs(tau, int(max(8, 0.1 / step, 30 * usual)))
        if (a, b) not in clipped and np.ptp(q[a : b + 1]) > travel > 1e-5
    ]
    tick = resolution(tau) if frozen or clipped else 0.0
    clipped = clipped if top - bottom > _FEWEST_LEVELS * tick else []
    return [
        run for run in frozen if _out_of_character(tau, *run, tick) and not _cruises(q, *run)
    ], clipped


def _cruises(q: np.ndarray, first: int, last: int) -> bool:
    """Whether the joint keeps one speed over these rows and then changes it: so does its torque."""
    third = max(1, (last - first) // 3)
    starts = [first, first + third, last - third, last]
    steps = np.array([q[min(start + third, len(q) - 1)] - q[start] for start in starts])
    change = np.abs(steps / steps[1] - 1)
    return bool(change[:3].max() < _STEADY and (change[3] > _CHANGED or last == len(q) - 1))


def _out_of_character(tau: np.ndarray, first: int, last: int, tick: float) -> bool:
    """A coarse sensor leaves a level by one `tick`, and a steady speed begins with a step.

    A stuck one stops in the middle of its work, or drops to zero, and comes back elsewhere.
    """
    length = last - first + 1
    before, after = tau[max(0, first - length) : first + 1], tau[last : last + length]
    if len(after) > 1 and abs(after[1] - after[0]) <= _ONE_TICK * tick:
        busy = [
            np.nansum(np.abs(np.diff(each))) > _ONE_TICK * tick * length for each in (before, after)
        ]
        return all(busy) and len(np.unique(after)) > max(length / 2, 8)
    steps = np.abs(np.diff(before))
    if len(steps) < 4 or tau[first] == 0:
        return len(np.unique(np.append(before, after))) > 5
    # Without noise, the torque settles tick by tick once the speed is steady.
    settles = (
        steps[-1] <= _ONE_TICK * tick and abs(np.sign(np.diff(before))[steps > 0][-8:].sum()) > 6
    )
    # A coarse sensor on a slow torque stayed long on the level before, too.
    settles |= steps[-1] <= _ONE_TICK * tick and not steps[-max(4, length // 10) : -1].any()
    jumps = steps[-1] > 3 * np.nanmax(steps[len(steps) // 2 : -1], initial=0) + _ONE_TICK * tick
    return len(np.unique(before)) > 5 and not (settles or jumps)


def check_velocity(recording: Recording, setup: Setup) -> Iterator[Finding]:
    """Compare each logged velocity with the derivative of its position, both smoothed alike."""
    channels = recording.channels
    pairs = [("qd", "q")] + [("motor_qd", "motor_q")] * ("motor_q" in channels)
    part = max(windows(recording), key=lambda rows: np.nan_to_num(recording.q[rows]).std(0).sum())
    time, named = recording.time[part], set()
    for speed, position in pairs:
        if speed not in channels or len(time) < 50:
            continue
        logged, q = channels[speed][part], channels[position][part]
        there = (np.isfinite(logged + q).sum(0) >= 50) & recording.usable[part].any()
        logged, q = (np.where(there, each, 0.0) for each in (logged, q))
        cutoff = min(2.0, 0.2 / usual_step(time))
        # As a travel, the velocity passes the very same filter, which matters at the log's ends.
        travel = cumulative_trapezoid(filled(time, logged), time, axis=0, initial=0)
        logged, derived = (
            derivatives(time, x, cutoff, (1,))[0][recording.usable[part]]
            for x in (np.where(np.isnan(logged), np.nan, travel), q)
        )
        causes: dict[tuple[str, float], list[str]] = {}
        for index in np.flatnonzero(there).tolist():
            joint = recording.joints[index]
            cause = _disagreement(
                logged[:, index], derived, index, recording.joints, setup.joint(joint).gear
            )
            if cause and joint not in named:
                named.add(joint)
                causes.setdefault(cause, []).append(joint)
        for (words, ratio), joints in causes.items():
            evidence = (
                f"the logged velocity of {', '.join(joints)} disagrees with its position: {words}"
            )
            fix = "Correct the column or its unit, or drop it, as positions alone suffice"
            if not ratio:
                yield recording.warning("velocity-mismatch", evidence, f"{fix}.", *joints)
                continue
            origin = recording.origins.get((speed, joints[0]), speed)
            keys = {
                "log": scaled(setup, origin, dict.fromkeys(joints, 1 / ratio), recording.joints)
            }
            yield cured(keys, "velocity-mismatch", recording.source, evidence, *joints, first=fix)


def check_commands(recording: Recording, setup: Setup) -> Iterator[Finding]:
    """Commands that the joints follow in shape, but in another unit or sense."""
    if "ref" not in recording.channels:
        return
    rows = slice(None, None, 1 + len(recording) // 20_000)
    ratios: dict[float, list[str]] = {}
    for joint, ref, q in zip(
        recording.joints, recording.channels["ref"][rows].T, recording.q[rows].T, strict=True
    ):
        both = np.isfinite(ref + q)
        if (
            both.sum() < 50
            or np.ptp(q[both]) < 0.05
            or not np.ptp(ref[both])
            or abs(np.corrcoef(ref[both], q[both])[0, 1]) < 0.9
        ):
            continue
        slope = np.polyfit(q[both], ref[both], 1)[0]
        # A servo falls short of a fast command, so only a plain ratio or a far one is a fault.
        known = next((r for r in (-1.0, 180 / np.pi, np.pi / 180) if 0.8 < slope / r < 1.4), 0.0)
        if known or not 0.1 < slope < 10:
            ratios.setdefault(known, []).append(joint)
    for ratio, joints in ratios.items():
        size = f"{ratio:.3g} times" if ratio else "out of proportion to"
        evidence = f"the command of {', '.join(joints)} is {size} the position that follows it"
        if ratio and ratio != np.pi / 180:
            keys = {"log": scaled(setup, "ref", dict.fromkeys(joints, 1 / ratio), recording.joints)}
            yield cured(keys, "command-mismatch", recording.source, evidence, *joints)
        else:
            fix = "Give ref and q a unit each under [log.units], or a factor under [log.scale]."
            yield recording.warning("command-mismatch", evidence, fix, *joints)


def _disagreement(
    logged: np.ndarray, derived: np.ndarray, index: int, joints: tuple[str, ...], gear: float | None
) -> tuple[str, float] | None:
    """How a velocity differs, and the known ratio to its position's rate that undoes it, or 0."""
    own = derived[:, index]

    def rms(values: np.ndarray) -> float:
        return float(np.sqrt(np.mean(values**2)))

    if max(rms(own), rms(logged)) < 0.02:
        return None
    slope = float(logged @ own / (own @ own + 1e-30))
    if rms(logged) < 1e-3 * rms(own) and not logged.std():
        return "it stays at zero while the joint moves", 0.0
    if rms(logged - slope * own) < 0.35 * rms(logged):
        if abs(slope - 1) < _NEAR:
            return None
        shaft = (
            {gear: "it is the motor shaft's", gear * 30 / np.pi: "it is the shaft's, in rpm"}
            if gear
            else {}
        )
        ratios = _RATIOS | shaft
        ratio = min(ratios, key=lambda each: abs(slope / each - 1))
        if abs(slope / ratio - 1) >= _NEAR:
            return f"it is {slope:.3g} times the position's rate", 0.0
        own_fault = ratio not in (np.pi / 180, 1000.0)
        return (
            f"it is {ratio:.4g} times the position's rate, as if {ratios[ratio]}",
            ratio * own_fault,
        )
    for other, joint in enumerate(joints):
        if rms(logged - derived[:, other]) < 0.2 * rms(logged):
            return f"it is the velocity of {joint}", 0.0
    return f"they differ by {rms(logged - own):.3g} rms, against {rms(own):.3g} of motion", 0.0
