"""Checks logs against the description's dynamics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torquefit.diagnosis.explain import explain
from torquefit.diagnosis.probe import Probe
from torquefit.diagnosis.sample import Sample, take_sample
from torquefit.diagnosis.scale import check_scale
from torquefit.diagnosis.search import search
from torquefit.diagnosis.suspects import PER_PARAMETER
from torquefit.logs.recording import Finding, Recording
from torquefit.robot.description import Robot
from torquefit.robot.setup.root import Setup

_SEARCHES = 3  # Logs with other faults than these are found once those are mended.


def check_physics(
    probe: Probe, robot: Robot, setup: Setup, recordings: Sequence[Recording]
) -> Iterator[Finding]:
    """Search the log that fits worst, and see which of the others share its faults.

    Searching every log would cost too much for a check that runs before each fit.
    """
    plain = probe.as_logged()

    def priority(pair: tuple[Recording, Sample]) -> tuple[int, float]:
        """A log in which a joint rests fits it badly through no fault, and has least to tell."""
        fit = probe.fit(pair[1], plain)
        return int(pair[1].moving.sum()), float(np.log(fit.rms / fit.spread).sum())

    sampled = [(each, take_sample(each)) for each in recordings]
    pending = [(each, sample) for each, sample in sampled if sample and sample.moving.any()]
    pending.sort(key=priority, reverse=True)
    for _ in range(_SEARCHES):
        if not pending:
            return
        searched, sample = pending[0]
        faults = search(probe, sample, plain)
        reading = faults[-1].suspect.reading if faults else plain
        # Each mix includes those that were found before it.
        mixes = [fault for fault in faults if fault.suspect.kind == "mixed-angles"]
        last = [fault for fault in faults if not any(fault is each for each in mixes[:-1])]
        found = [finding for fault in last for finding in explain(fault, searched, setup)]
        scale = check_scale(probe, robot, setup, searched, sample, reading)
        others = []
        for recording, rows in pending:
            if recording is searched or (
                (found or scale)
                and probe.fit(rows, reading).cost < probe.fit(rows, plain).cost - PER_PARAMETER
            ):
                yield from (replace(each, source=recording.source) for each in (*found, *scale))
            elif found or (scale and faults):
                others.append((recording, rows))
            else:
                yield from check_scale(probe, robot, setup, recording, rows, plain)
        pending = others
