"""Positions that are not joint angles in SI: degrees, millimetres, shaft angles, encoder counts.

The joints' limits say which positions are too large. The description's dynamics then choose among
the factors that would bring them within the limits.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from torquefit.diagnosis.motion import extremes, is_sliding, speeds
from torquefit.diagnosis.probe import Probe, ProbeFit
from torquefit.diagnosis.sample import take_sample
from torquefit.logs.lines import Keys, cured, merged, scaled
from torquefit.logs.recording import Finding, Recording
from torquefit.numerics.arrays import JointMatrix, JointVector
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_SLACK = 0.05  # Of a joint's range: limits in a description are often a little tight.
_TWO_TURNS = 4 * np.pi  # Few joints go further, and nearly every log in degrees does.
_FASTEST = 60.0  # rad/s, beyond any robot's joint.
_BETTER = 0.25  # The saving in cost by which a rarer explanation must beat a commoner one.
_EXPLAINED = 0.25  # Of a torque's spread: with a larger residual, the factor is still in question.
_CONCLUSIVE = 0.05  # With a smaller one, it is beyond question.
_OTHER_FACTOR = 0.1  # An estimate that is nearer than this to a usual factor is that factor.
_ESTIMATED = 0.7  # The saving that a factor must bring which no unit or stated gear accounts for.
_BITS = range(10, 25)  # Of the encoders in use.
_REACHES = np.geomspace(0.05, 1.2, 12)  # Of its limit: how far a joint may have gone in the log.
_ANGLES = {"rad": 1.0, "deg": np.pi / 180, "rev": 2 * np.pi}


@dataclass(frozen=True)
class Conversion:
    """joint angle = factor · logged + zero, for each joint.

    With `shaft`, that is a motor angle, which still goes through the coupling. `unit` names the
    factor, apart from the gear, where a unit does.
    """

    kind: str
    factor: JointVector
    zero: JointVector
    unit: str = ""
    shaft: bool = False


class _Positions:
    """A log's positions as they stood in its columns, and what each conversion makes of them."""

    def __init__(self, robot: Robot | None, setup: Setup, recording: Recording) -> None:
        names = recording.joints
        self.recording, self.setup = recording, setup
        self.origin = recording.origins.get(("q", names[0]), "q")
        self.coupling = setup.coupling_matrix(names)
        self.to_columns = (
            self.coupling if self.origin in ("motor_q", "shaft_q") else np.eye(len(names))
        )
        self.stated_zero = np.array([setup.log.offset.get(name, 0.0) for name in names])
        joints = [robot.joints[name] if robot else None for name in names]
        limits = [
            (j.lower, j.upper, j.velocity) if j else (-np.inf, np.inf, np.inf) for j in joints
        ]
        self.lower, self.upper, self.top_speed = np.transpose(limits)
        self.sliding = np.array([is_sliding(robot, name) for name in names])
        self.low, self.high = extremes(recording)
        self.size, self.speed = np.maximum(-self.low, self.high), speeds(recording)
        self.limit = np.maximum(-self.lower, self.upper)
        slack = _SLACK * (self.upper - self.lower)
        self.beyond = (self.low < self.lower - slack) | (self.high > self.upper + slack)
        self.rows = recording.q[:: 1 + len(recording) // 2000]
        columns = np.nan_to_num(self.rows - self.stated_zero) @ self.to_columns.T
        self.whole_numbers = (np.abs(columns - np.round(columns)) < 1e-6).all(0) & (self.size > 20)

    def too_large(self) -> np.ndarray:
        """(n,) whether a joint's numbers cannot be its position in SI."""
        size, limit = self.size, self.limit
        fast = (self.speed > np.maximum(3 * self.top_speed, 10)) | (self.speed > _FASTEST)
        # One joint may well turn many times, as a wheel or an endless wrist does. Most cannot.
        most = len(size) > 1 and np.mean(size > _TWO_TURNS) > 0.5
        wide = self.high - self.low > 2 * (self.upper - self.lower)
        plain = wide | most | (fast & np.isfinite(limit + self.top_speed))
        plain &= size > np.minimum(_TWO_TURNS, 4 * limit)
        plain |= (self.sliding & (size > 10 * limit)) | self.whole_numbers
        return plain | (self.beyond & (plain.mean() >= 0.5))

    def mapping(self, conversion: Conversion) -> tuple[JointMatrix, JointVector]:
        """(A, b) such that the converted position is A · the recording's + b."""
        back = np.linalg.inv(self.coupling if conversion.shaft else self.to_columns)
        matrix = back @ (conversion.factor[:, None] * self.to_columns)
        return matrix, conversion.zero + self.stated_zero - matrix @ self.stated_zero

    def fits(self, conversion: Conversion) -> bool:
        """Whether the converted joints stay within twice their limits, as a wrong zero may."""
        matrix, zero = self.mapping(conversion)
        size = np.percentile(np.abs(np.nan_to_num(self.rows) @ matrix.T + zero), 99, axis=0)
        return bool((size < 2 * self.limit)[conversion.factor != 1].all())

    def converted(self, conversion: Conversion) -> Recording:
        """The recording with its positions converted. A hole stays in its own joint."""
        (matrix, zero), q = self.mapping(conversion), self.recording.q
        values = np.nan_to_num(q) @ matrix.T + zero
        values[np.isnan(q) @ (np.abs(matrix.T) > 1e-15)] = np.nan
        return replace(self.recording, channels={**self.recording.channels, "q": values})


def check_positions(
    robot: Robot | None, setup: Setup, recording: Recording, probe: Callable[[], Probe] | None
) -> tuple[list[Finding], Recording | None]:
    """The findings, and the recording with its positions in SI; None if no factor is known."""
    log = _Positions(robot, setup, recording)
    large = log.too_large()
    geared = np.array([abs(setup.joint(name).gear or 1) != 1 for name in recording.joints])
    # A low gear takes a shaft only a little beyond the joint's limits.
    suspect = large | (log.beyond & geared & (np.mean(log.beyond) >= 0.5))
    conversion = _choose(log, suspect, bool(large.any()), probe) if suspect.any() else None
    wrong = np.zeros_like(large) if conversion is None else conversion.factor != 1
    findings = [] if conversion is None else list(_explain(log, conversion))
    if conversion is None and large.any():
        findings.append(_unknown_factor(log, wrong := large))
    for index in np.flatnonzero(log.beyond & ~wrong):
        evidence = (
            f"{recording.joints[index]} runs from {log.low[index]:.3g} to {log.high[index]:.3g}, "
            f"outside its limits of {log.lower[index]:.3g} to {log.upper[index]:.3g}"
        )
        fix = "Check its zero, sign and unit, and the description's limits."
        findings.append(recording.warning("outside-limits", evidence, fix, recording.joints[index]))
    return findings, log.converted(conversion) if conversion else None if large.any() else recording


def _conversions(log: _Positions, wrong: np.ndarray) -> Iterator[Conversion]:
    """The usual ways to log a position, the commonest first."""
    gears, turning = log.setup.gears(log.recording.joints), wrong & ~log.sliding
    none = np.zeros(len(gears))

    def of(factor: float | np.ndarray) -> np.ndarray:
        return np.where(turning, factor, np.where(wrong, 1e-3, 1.0))

    counted = log.whole_numbers[wrong].mean() > 0.5
    shafts = []
    if (np.abs(gears[wrong]) != 1).all() and log.origin != "shaft_q":
        for unit, size in _ANGLES.items():
            factor = np.where(wrong, size / gears, 1.0)
            shafts.append(Conversion("shaft-angles", factor, none, unit, bool(wrong.all())))
    degrees = [Conversion("degrees", of(_ANGLES["deg"]), none, "deg")] * bool(
        not counted or log.size[wrong].max() <= 360
    )
    yield from shafts + degrees if log.origin == "motor_q" else degrees + shafts
    for size in (*(2 * np.pi / 2**bits for bits in _BITS), 1e-3, np.pi / 180e3) if counted else ():
        yield Conversion("encoder-counts", of(size), none)
        if (log.low[wrong] >= 0).all() and (log.high[wrong] * size <= 2 * np.pi).all():
            yield Conversion("encoder-counts", of(size), -np.pi * turning)  # Zero is mid-range.
        if shafts:
            yield replace(
                shafts[0], kind="encoder-counts", factor=np.where(wrong, size / gears, 1.0), unit=""
            )


def _choose(
    log: _Positions, wrong: np.ndarray, certain: bool, probe: Callable[[], Probe] | None
) -> Conversion | None:
    """The conversion that the torques bear out. Unless `certain`, none may be needed."""
    # Where most joints are plainly in another unit, so are those that stay near zero.
    wrong = wrong | (~log.sliding & np.isfinite(log.size) & (wrong.mean() > 0.5))
    options = [each for each in _conversions(log, wrong) if log.fits(each)]
    sample = take_sample(log.recording) if probe else None
    if probe is None or sample is None:
        likely = options and certain and options[0].kind != "encoder-counts"
        return options[0] if likely else None
    model, plain = probe(), probe().as_logged()

    def fit(conversion: Conversion) -> ProbeFit:
        unmix, zero = log.mapping(conversion)
        return model.fit(sample, replace(plain, unmix=unmix, offset=zero))

    as_logged = Conversion("", np.ones(len(wrong)), np.zeros(len(wrong)))
    ranked = [*[as_logged] * (not certain), *options]
    costs = [fit(each).cost for each in ranked]
    lowest = min(costs, default=0.0)
    best = next(
        (c for c, cost in zip(ranked, costs, strict=True) if cost <= lowest + _BETTER), None
    )
    if best and best.kind == "encoder-counts":
        best = ranked[int(np.argmin(costs))]
    if best is as_logged:
        return None
    if best and _explains(fit(best), wrong, _CONCLUSIVE):
        return best
    # A gear near 57 passes for degrees, and 10,000 counts for 8,192, unless the torques can tell.
    estimate = _estimated(log, best or as_logged, wrong, fit)
    differs = best is None or (
        np.abs(estimate.factor / best.factor - 1).max() > _OTHER_FACTOR
        and fit(estimate).cost < fit(best).cost - _ESTIMATED
    )
    if differs and _explains(fit(estimate), wrong, _EXPLAINED):
        return estimate
    sure = best and (best.kind != "encoder-counts" or _explains(fit(best), wrong, _EXPLAINED))
    return best if sure else None


def _explains(fit: ProbeFit, wrong: np.ndarray, share: float) -> bool:
    return bool((fit.rms < share * fit.spread)[wrong].all())


def _estimated(
    log: _Positions, start: Conversion, wrong: np.ndarray, fit: Callable[[Conversion], ProbeFit]
) -> Conversion:
    """Each joint's factor by the torques alone: a grid for one joint at a time, then descent."""
    largest = np.minimum(log.limit, 2 * np.pi) / np.where(log.size > 0, log.size, 1.0)
    factor = start.factor.copy() if start.kind else np.where(wrong, largest / 3, 1.0)
    estimate = Conversion("position-scale", factor, start.zero, shaft=start.shaft)

    signs, free = np.sign(factor[wrong]), np.eye(wrong.sum(), dtype=bool)

    def cost(logarithms: np.ndarray) -> float:
        factor[wrong] = signs * np.exp(logarithms)
        return fit(estimate).cost

    best, grids = np.log(np.abs(factor[wrong])), np.log(np.outer(largest[wrong], _REACHES))
    for own, grid in [*zip(free, grids, strict=True)] * 2:
        best = min([best, *(np.where(own, each, best) for each in grid)], key=cost)
    options = {"eps": 1e-4, "maxfun": 30 * (len(best) + 1)}
    bounds = [(grid[0] - 3, grid[-1] + 1) for grid in grids]
    cost(minimize(cost, best, method="L-BFGS-B", bounds=bounds, options=options).x)
    return estimate


def _alike(recording: Recording, wrong: np.ndarray) -> dict[str, str]:
    """The other channels that are as large as the positions make them, with their unit's end."""
    channels, stride = recording.channels, 1 + len(recording) // 5000

    def size(values: np.ndarray) -> float:
        return float(np.sqrt(np.mean(np.nan_to_num(values[::stride, wrong]) ** 2)))

    expected = {"ref": size(recording.q)} if "ref" in channels else {}
    if "qd" in channels:
        expected["qd"] = size(np.diff(recording.q, axis=0) / np.diff(recording.time)[:, None])
    alike = [
        name for name, usual in expected.items() if usual / 3 < size(channels[name]) < 3 * usual
    ]
    alike += ["qdd"] * ("qd" in alike and "qdd" in channels)
    speed = recording.origins.get(("qd", recording.joints[0]), "qd")
    return {
        speed if name == "qd" else name: {"ref": "", "qd": "/s", "qdd": "/s2"}[name]
        for name in alike
    }


def _keys(log: _Positions, conversion: Conversion, hit: np.ndarray, unit: str) -> Keys:
    names, factor = np.array(log.recording.joints), conversion.factor
    quantities = {log.origin: "", **_alike(log.recording, hit)}
    keys: list[Keys] = []
    for quantity, per in quantities.items():
        shaft = conversion.shaft and per != "/s2" and quantity != "ref"
        if shaft:
            keys.append({"read_as": {quantity: "shaft_qd" if per else "shaft_q"}})
        if unit and (shaft or conversion.kind == "degrees"):
            units = unit + per if hit.all() else dict.fromkeys(names[hit].tolist(), unit + per)
            keys += [{"units": {quantity: units}}] * (unit != "rad")
        else:
            own = factor * (log.setup.gears(names.tolist()) if shaft else 1.0)
            digits = 3 if conversion.kind == "position-scale" else 10
            factors = dict(zip(names[hit].tolist(), own[hit].tolist(), strict=True))
            keys.append(scaled(log.setup, quantity, factors, log.recording.joints, digits))
    if conversion.zero.any():
        zeros = np.round(conversion.zero + log.stated_zero, 6)[hit].tolist()
        keys.append({"offset": dict(zip(names[hit].tolist(), zeros, strict=True))})
    return {"log": merged(*keys)}


def _reach(log: _Positions, hit: np.ndarray) -> str:
    worst = int(np.where(hit, log.size, 0).argmax())
    si, name = "m" if log.sliding[worst] else "rad", log.recording.joints[worst]
    return (
        f"read as {si}, {name} would reach {log.size[worst]:.4g} {si} and {log.speed[worst]:.3g} "
        f"{si}/s"
    )


def _explain(log: _Positions, conversion: Conversion) -> Iterator[Finding]:
    wrong, kind = conversion.factor != 1, conversion.kind
    groups = [(kind, wrong, conversion.unit)]
    if kind == "degrees":
        groups = [(kind, wrong & ~log.sliding, "deg"), ("millimetres", wrong & log.sliding, "mm")]
    for kind, hit, unit in (group for group in groups if group[1].any()):
        joints = np.compress(hit, log.recording.joints).tolist()
        what = {
            "shaft-angles": (
                f"are the motor shafts' angles in {unit}, not divided by the stated gear"
            ),
            "encoder-counts": (
                "are whole numbers, which the torques bear out as an encoder's counts"
            ),
            "position-scale": "need a factor each, as shaft angles or counts do",
        }.get(kind, f"look like {kind}")
        first = {
            "position-scale": "These factors are estimates from the torques. Better, give each "
            "gear and call them shaft_q, or take the factors from the data sheet",
            "degrees": f"Put the unit in the header, as in q_{joints[0]} [deg]",
            "millimetres": f"Put the unit in the header, as in q_{joints[0]} [mm]",
        }.get(kind, "")
        evidence = f"the positions of {', '.join(joints)} {what}: {_reach(log, hit)}"
        keys = _keys(log, conversion, hit, unit)
        yield cured(keys, kind, log.recording.source, evidence, *joints, first=first)


def _unknown_factor(log: _Positions, wrong: np.ndarray) -> Finding:
    joints, counted = np.compress(wrong, log.recording.joints).tolist(), log.whole_numbers.any()
    what = (
        "are whole numbers, like an encoder's counts"
        if counted
        else "are too large for any unit of angle"
    )
    fix = (
        f"Give the SI value of one count as {log.origin} under [log.scale], which is 0.00153398 "
        "for 4096 counts a turn, and the zero as offset under [log]. For a motor's shaft, also "
        "give each "
        f'gear, and set read_as = {{ {log.origin} = "shaft_q" }} under [log].'
    )
    evidence = f"the positions of {', '.join(joints)} {what}: {_reach(log, wrong)}"
    return log.recording.warning(
        "encoder-counts" if counted else "position-scale", evidence, fix, *joints
    )
