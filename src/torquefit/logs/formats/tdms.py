"""National Instruments' TDMS files, read by npTDMS."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from torquefit.logs.formats.arrays import Variable, clock_tables
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.table import Table, fold
from torquefit.logs.vocabulary import TIME_NAMES, without_suffix


def open_tables(file: LogFile) -> list[Table]:
    """One table for each set of channels that share their length and their timing."""
    if not file.magic.startswith(b"TDSm"):
        return []
    from nptdms import TdmsFile

    channels = [c for group in TdmsFile.read_metadata(file.path).groups() for c in group.channels()]
    counts = Counter(channel.name for channel in channels)
    earliest = min(
        (c.properties["wf_start_time"] for c in channels if "wf_start_time" in c.properties),
        default=None,
    )
    clocks: dict[tuple[int, float, float], dict[str, Variable]] = {}
    for channel in filter(len, channels):
        given = channel.properties
        start = float(given.get("wf_start_offset", 0.0))
        if "wf_start_time" in given:
            start += (given["wf_start_time"] - earliest) / np.timedelta64(1, "s")
        name = channel.name if counts[channel.name] == 1 else f"{channel.group_name}.{channel.name}"
        unit = given.get("unit_string", "")
        read = partial(_read, file.path, channel.group_name, channel.name)
        clock = (len(channel), start, float(given.get("wf_increment", 0.0)))
        clocks.setdefault(clock, {})[name + f" [{unit}]" * bool(unit)] = Variable(
            (len(channel),), read
        )
    for (rows, start, step), variables in clocks.items():
        timed = any(
            without_suffix(fold(name.partition(" [")[0]))[0] in TIME_NAMES for name in variables
        )
        # LabVIEW gives an array without timing a step of 1.
        if step and not timed and not (step == 1 and (file.settings.rate or file.settings.time)):
            variables["time [s]"] = Variable((rows,), (start + step * np.arange(rows)).view)
    return clock_tables(file, list(clocks.values()), "TDMS file")


def _read(path: Path, group: str, channel: str) -> np.ndarray:
    from nptdms import TdmsFile

    with TdmsFile.open(path) as file:
        return file[group][channel][:]
