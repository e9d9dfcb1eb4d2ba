"""What the positions alone show: slow rows, joints that hardly move, repeated motions."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from torquefit.diagnosis.sample import windows
from torquefit.logs.clock import usual_step
from torquefit.logs.conditioning import filled
from torquefit.logs.lines import key
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot

_STILL = {False: 0.1, True: 0.01}  # The least travel in rad, and in m for a prismatic joint.
_AHEAD = np.array([0.0, 0.4, 1.0, 1.7])  # s. A motion is its positions at these four moments.
_GRID = 0.05  # s between the starts of the motions that are compared.
_SLOW = 0.12  # s. Just over the step of the slowest usable log, 10 Hz.
_SAME = 0.02  # Of a log's spread: a repeat of a path stays this close to it.
_REPEATED = 0.25  # Of a validation log: less is a shared start or stop.


def is_sliding(robot: Robot | None, joint: str) -> bool:
    """Whether a joint is known to be prismatic."""
    return robot is not None and robot.joints[joint].kind == "prismatic"


def extremes(recording: Recording) -> np.ndarray:
    """(2, n) the lowest and highest position, stray values apart; NaN where none is logged."""
    stride = 1 + len(recording) // 20_000
    q = recording.q[::stride][recording.usable[::stride]]
    found, logged = np.full((2, q.shape[1]), np.nan), ~np.isnan(q).all(0)
    if logged.any():
        found[:, logged] = np.nanpercentile(q[:, logged], [0.5, 99.5], axis=0)
    return found


def speeds(recording: Recording) -> np.ndarray:
    """(n,) the highest speed over a tenth of a second, stray values apart."""
    reach = max(1, min(round(0.1 * recording.rate), len(recording) - 1))
    stride = 1 + len(recording) // 20_000
    q, time = recording.q, recording.time[:, None]
    speed = (q[reach::stride] - q[:-reach:stride]) / (time[reach::stride] - time[:-reach:stride])
    return np.percentile(np.nan_to_num(np.abs(speed)), 99, axis=0)


def check_rate(recording: Recording) -> Iterator[Finding]:
    """Rows so far apart that the time is likelier to be in another unit."""
    if (step := usual_step(recording.time)) > _SLOW:
        evidence = f"the rows are {step:.3g} s apart, too far to show a robot's accelerations"
        fix = (
            'If the time is in ms, write `time [ms]` or set time_unit = "ms" under [log]. '
            "Otherwise log at 10 Hz or more."
        )
        yield recording.warning("slow-sampling", evidence, fix)


def check_travel(robot: Robot | None, recordings: Sequence[Recording]) -> Iterator[Finding]:
    """Joints that hardly move in any of the logs."""
    travel: dict[str, float] = {}
    for recording in recordings:
        for joint, span in zip(recording.joints, np.ptp(extremes(recording), axis=0), strict=True):
            if not np.isnan(span):
                travel[joint] = max(travel.get(joint, 0.0), span)
    still = tuple(
        joint for joint, span in travel.items() if span < _STILL[is_sliding(robot, joint)]
    )
    if still:
        spans = [f"{j} {travel[j]:.2g} {'m' if is_sliding(robot, j) else 'rad'}" for j in still]
        everything = len(still) == len(travel)
        evidence = "the robot stands still" if everything else "not all joints move"
        evidence += f": the whole travel is {', '.join(spans)}"
        fix = (
            "Friction and inertia cannot be identified from that. Record a motion of every joint "
            "(`torquefit excite` designs one)"
        ) + ("." if everything else f", or hold it with lock under [joints.{key(still[0])}].")
        yield Finding("hardly-moves", "warning", sources(recordings), evidence, fix, still)


def sources(recordings: Sequence[Recording] | Sequence[Finding]) -> str:
    """One name for several logs."""
    names = list(dict.fromkeys(each.source for each in recordings))
    return ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more logs"


def _motions(recording: Recording) -> np.ndarray:
    """(k, 4 n) the motions that start every `_GRID` seconds."""
    found = []
    for part in windows(recording):
        time, q = recording.time[part], filled(recording.time[part], recording.q[part])
        pace = max(_GRID, (time[-1] - time[0]) / 20_000)
        at = np.arange(time[0], time[-1] - _AHEAD[-1], pace)[:, None] + _AHEAD
        found.append(np.hstack([np.interp(at, time, column) for column in np.nan_to_num(q.T)]))
    return np.concatenate(found)


def check_repeats(training: Sequence[Recording], validation: Recording) -> Iterator[Finding]:
    """A validation log whose motion the training logs already hold flatters the model."""
    tried = _motions(validation)
    scale = np.sqrt(tried.var(0).sum()) if len(tried) else 0.0
    change = np.ptp(tried.reshape(len(tried), len(validation.joints), len(_AHEAD)), axis=2)
    tried = tried[np.linalg.norm(change, axis=1) > max(0.1 * scale, 0.01)]
    if len(tried) < 10:
        return
    tried = tried[:: 1 + len(tried) // 200]
    matched = {}
    for recording in training:
        if recording.joints != validation.joints or len(known := _motions(recording)) < 3:
            continue
        tree = KDTree(known, balanced_tree=False, compact_nodes=False)
        nearest = tree.query(tried, distance_upper_bound=0.5 * scale)[1].clip(1, len(known) - 2)
        # The two logs are not sampled at the same moments, so the miss along the path is no miss.
        miss, along = tried - known[nearest], (known[nearest + 1] - known[nearest - 1]) / 2
        share = np.sum(miss * along, 1) / (np.sum(along**2, 1) + 1e-30)
        miss -= share.clip(-1, 1)[:, None] * along
        matched[recording.source] = np.linalg.norm(miss, axis=1) < _SAME * scale
    repeated = np.any(list(matched.values()), axis=0).mean() if matched else 0.0
    if repeated > _REPEATED:
        most = max(matched, key=lambda name: matched[name].sum())
        evidence = f"{repeated:.0%} of its motion repeats that of the training logs, such as {most}"
        fix = "Its score shows repeatability, not skill on new motion. Validate on another path."
        yield validation.warning("repeated-motion", evidence, fix)
