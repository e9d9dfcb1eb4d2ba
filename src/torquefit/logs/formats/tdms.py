"""National Instruments' TDMS files, read by npTDMS."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import Variable, clock_tables
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.table import LogTable, fold
from torquefit.logs.units import dimension, split_header, to_si
from torquefit.logs.vocabulary import TIME_NAMES, without_suffix

_SECOND = np.timedelta64(1, "s")
_UNIT_KEYS = ("unit_string", "NI_UnitDescription", "Unit", "unit", "Units", "units")


def open_tables(file: LogFile) -> list[LogTable]:
    """One table for each set of channels that share their length and their timing."""
    if not file.magic.startswith(b"TDSm"):
        return []
    from nptdms import TdmsFile

    root = TdmsFile.read_metadata(file.path)
    channels = {
        c: root.properties | g.properties | c.properties
        for g in root.groups()
        for c in g.channels()
    }
    counts = Counter(channel.name for channel in channels)
    earliest = min(
        (x["wf_start_time"] for x in channels.values() if "wf_start_time" in x), default=0
    )
    clocks: dict[tuple[int, float, float, float, str], dict[str, Variable]] = {}
    for channel in filter(len, channels):
        given, settings = channels[channel], file.settings
        later = (given["wf_start_time"] - earliest) / _SECOND if "wf_start_time" in given else 0.0
        offset, step = (float(given.get(key, 0.0)) for key in ("wf_start_offset", "wf_increment"))
        unit = given.get("wf_xunit_string") or split_header(given.get("wf_xname", ""))[1]
        unit = unit or settings.time_unit or "s"
        name = channel.name if counts[channel.name] == 1 else f"{channel.group_name}.{channel.name}"
        read = partial(_read, file.path, channel.group_name, channel.name)
        units = [next((given[key] for key in _UNIT_KEYS if given.get(key)), "")]
        clock = clocks.setdefault((len(channel), later, offset, step, unit), {})
        clock[name] = Variable((len(channel),), read, units)
    for (rows, later, offset, step, unit), variables in clocks.items():
        names = (without_suffix(fold(split_header(name)[0]))[0] for name in variables)
        # LabVIEW gives an array without timing a step of 1.
        untimed = (step == 1 or dimension(unit) != "time") and (settings.rate or settings.time)
        if step and not untimed and not any(name in TIME_NAMES for name in names):
            time = partial(_time, f"{file.path}, wf_xunit_string", rows, later, offset, step, unit)
            variables["time [s]"] = Variable((rows,), time)
    return clock_tables(file, list(clocks.values()), "TDMS file")


def _time(place: str, rows: int, later: float, offset: float, step: float, unit: str) -> np.ndarray:
    return later + to_si(unit, ("time",), place)[0] * (offset + step * np.arange(rows))


def _read(path: Path, group: str, name: str) -> np.ndarray:
    from nptdms import TdmsFile, scaling

    with TdmsFile.open(path) as file:
        given = [each.properties for each in (file[group][name], file[group], file)]
        unscaled = given[0].get("NI_Scaling_Status") != "scaled"
        kinds = [x for key, x in given[0].items() if key.endswith("_Scale_Type")]
        if kinds and unscaled and scaling.get_scaling(*given) is None:
            raise InputError(
                f"{path}: channel {name!r} has a scale of the type {', '.join(kinds)}, which "
                "cannot be applied. Save the scaled values in LabVIEW."
            )
        return file[group][name][:]
