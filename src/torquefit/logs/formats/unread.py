"""Formats that are recognised only to be named, each with a way to a log that can be read."""

import re

from torquefit.errors import InputError
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.table import LogTable

_UNPACK, _NO_LOG = "Unpack it first", "Give the recorded numbers, for example as CSV"
_PICKLE = "Loading it could run code. Load it yourself, and save it with numpy.savez or as CSV"
_BY_START = {
    b"MDF     ": 'an ASAM MDF file. Convert it with asammdf: MDF(path).export("csv", '
    "single_time_base=True)",
    b"ARROW1": "an Arrow or Feather file. Convert it with polars.read_ipc(path).write_parquet(new)",
    b"\xff{4}": "an Arrow stream. Convert it with polars.read_ipc_stream(path).write_parquet(new)",
    b"CDF\x05": "a NetCDF file with 64-bit data. Convert it with `nccopy -k nc4`",
    b"ULog\x01": "a PX4 ULog file. Convert it with pyulog's `ulog2csv`",
    b"WPILOG": "a WPILib data log. Export it as CSV with WPILib's Data Log Tool",
    b"LOGG\x90": "a Vector BLF file of CAN frames. Decode it with its DBC file, and save a CSV",
    b"\xd4\xc3\xb2\xa1|\n\r\r\n": "a network capture. Decode its packets, and save them as CSV",
    b"TDSh": "the index of a TDMS file. Give the .tdms file beside it",
    b"RRF[0-2]": "a Rerun recording. Export its series as a data frame, and save that as Parquet",
    b"\x80[\x02-\x05]": f"a Python pickle. {_PICKLE}",
    b"7z\xbc\xaf|Rar!|\x04\x22M\x18|.{257}ustar": f"packed by 7-Zip, RAR, LZ4 or tar. {_UNPACK}",
    b"%PDF|\x89PNG|\xff\xd8\xff": f"a PDF document or a picture. {_NO_LOG}",
    b"version https://git-lfs": "a Git LFS pointer, and not the data. Fetch it with `git lfs pull`",
    rb"(?i)\W*<(!doctype html|html)": "a web page, and not the data. Download the raw file",
    rb"(?i)\W*<(\?xml|robot|mujoco)": "XML, not a log. The robot comes first, then its logs; save "
    "a log in XML as CSV",
}
_BY_ENDING = {
    "svdx?": "a TwinCAT Scope recording. Export it as CSV or TDMS with the Scope's export tool",
    "r64": "one channel group of a KUKA trace. Export the trace as CSV from WorkVisual",
    "tdm": "a TDM header. Save it as TDMS in LabVIEW or DIAdem",
    "pth?": f"a PyTorch file. {_PICKLE}",
    "tqf": "a model, not a log. Check the order of the arguments",
}


def open_tables(file: LogFile) -> list[LogTable]:
    """Raises for a format in the lists above."""
    ending = file.path.suffix[1:].lower() if file.members or b"\0" in file.magic else ""
    known = next((text for key, text in _BY_ENDING.items() if re.fullmatch(key, ending)), "")
    by_start = (text for key, text in _BY_START.items() if re.match(key, file.content, re.S))
    if known := known or next(by_start, ""):
        raise InputError(f"{file.path}: is {known}.")
    return []
