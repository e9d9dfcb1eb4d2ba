"""Channels that froze or saturated, and logged velocities that disagree with the positions."""

from collections.abc import Iterator

import numpy as np

from torquefit.diagnosis.sample import windows
from torquefit.logs.clock import usual_step
from torquefit.logs.conditioning import derivatives
from torquefit.logs.lines import line
from torquefit.logs.recording import Finding, Recording
from torquefit.logs.repairs import resolution

_BRAKING = 20.0  # rad/s²: no ordinary stop is harder.
_SETTLING = 0.4  # s that the filter spreads a stuck stretch over.
_TICKS = 20  # Encoder counts in one row that are motion, and no flicker.
_ONE_TICK = 2.5  # Of a torque's resolution: a step of one level, or two with noise.
_NEAR = 0.1  # How far a velocity's scale may be from a known ratio.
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
    stretch = line("leave_out", [{"rows": [first + 1, last + 1]}])
    fix = f"{cure}, or skip it with {stretch} under [log]."
    return recording.warning(kind, evidence, fix, joint)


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
        return [(0, len(tau) - 1)] * bool(travel > 1e-4), []
    runs = _runs(np.where((tau == top) | (tau == bottom), tau, np.nan), 2)
    extreme = [(a, b) for a, b in runs if np.ptp(q[a : b + 1]) > 0]
    # A coarse sensor repeats every level; a limit is met far more often than the levels below it.
    inner = tau[(tau > bottom) & (tau < top)]
    clipped = []
    for level, nearest in ((top, inner.max(initial=bottom)), (bottom, inner.min(initial=top))):
        if np.sum(tau == level) > 5 * np.sum(tau == nearest) + 3 and len(inner) > len(tau) / 20:
            clipped += [run for run in extreme if tau[run[0]] == level]
    changes = np.flatnonzero(tau[1:] != tau[:-1])
    usual = np.percentile(np.diff(changes), 90) - 1 if len(changes) > 20 else 0
    frozen = [
        (a, b)
        for a, b in _runs(tau, int(max(8, 0.1 / step, 30 * usual)))
        if (a, b) not in clipped and np.ptp(q[a : b + 1]) > travel > 1e-5
    ]
    tick = resolution(tau) if frozen else 0.0
    return [run for run in frozen if _out_of_character(tau, *run, tick)], clipped


def _out_of_character(tau: np.ndarray, first: int, last: int, tick: float) -> bool:
    """A coarse sensor leaves a level by one `tick`, and a steady speed begins with a step.

    A stuck one stops in the middle of its work, or drops to zero, and comes back elsewhere.
    """
    length = last - first + 1
    before, after = tau[max(0, first - length) : first + 1], tau[last : last + length]
    if len(after) > 1 and abs(after[1] - after[0]) <= _ONE_TICK * tick:
        return len(np.unique(after)) > max(length / 2, 8)
    steps = np.abs(np.diff(before))
    if len(steps) < 4 or tau[first] == 0:
        return len(np.unique(np.append(before, after))) > 5
    # Without noise, the torque settles tick by tick once the speed is steady.
    settles = (
        steps[-1] <= _ONE_TICK * tick and abs(np.sign(np.diff(before))[steps > 0][-8:].sum()) > 6
    )
    jumps = steps[-1] > 3 * np.nanmax(steps[len(steps) // 2 : -1], initial=0) + _ONE_TICK * tick
    return len(np.unique(before)) > 5 and not (settles or jumps)


def check_velocity(recording: Recording) -> Iterator[Finding]:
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
        logged = derivatives(time, logged, cutoff, (0,))[0][recording.usable[part]]
        derived = derivatives(time, q, cutoff, (1,))[0][recording.usable[part]]
        for index in np.flatnonzero(there).tolist():
            joint = recording.joints[index]
            cause = _disagreement(logged[:, index], derived, index, recording.joints)
            if cause and joint not in named:
                named.add(joint)
                evidence = f"the logged velocity of {joint} disagrees with its position: {cause}"
                fix = "Correct the column or its unit, or drop it: positions alone suffice."
                yield recording.warning("velocity-mismatch", evidence, fix, joint)


def _disagreement(logged: np.ndarray, derived: np.ndarray, index: int, joints: tuple) -> str | None:
    own = derived[:, index]

    def rms(values: np.ndarray) -> float:
        return float(np.sqrt(np.mean(values**2)))

    if max(rms(own), rms(logged)) < 0.02:
        return None
    slope = float(logged @ own / (own @ own + 1e-30))
    if rms(logged) < 1e-3 * rms(own) and not logged.std():
        return "it stays at zero while the joint moves"
    if rms(logged - slope * own) < 0.35 * rms(logged):
        if abs(slope - 1) < _NEAR:
            return None
        cause = next((f", as if {c}" for r, c in _RATIOS.items() if abs(slope / r - 1) < _NEAR), "")
        return f"it is {slope:.3g} times the position's rate{cause}"
    for other, joint in enumerate(joints):
        if rms(logged - derived[:, other]) < 0.2 * rms(logged):
            return f"it is the velocity of {joint}"
    return f"they differ by {rms(logged - own):.3g} rms, against {rms(own):.3g} of motion"
