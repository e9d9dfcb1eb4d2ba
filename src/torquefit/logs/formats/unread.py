"""Formats that are recognised only to be named, each with a way to a log that can be read."""

from torquefit.errors import InputError
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.table import Table

_UNPACK = "Unpack it first"
_NO_LOG = "Give the recorded numbers, for example as CSV"
_PICKLE = "Loading it could run code. Load it yourself, and save it with numpy.savez or as CSV"
_BY_START = {
    b"MDF     ": (
        "an ASAM MDF file",
        'Convert it with asammdf: MDF(path).export("csv", single_time_base=True)',
    ),
    b"ARROW1": (
        "an Arrow or Feather file",
        "Convert it with polars.read_ipc(path).write_parquet(new)",
    ),
    b"\xff\xff\xff\xff": (
        "an Arrow stream",
        "Convert it with polars.read_ipc_stream(path).write_parquet(new)",
    ),
    b"CDF\x05": ("a NetCDF file with 64-bit data", "Convert it with `nccopy -k nc4`"),
    b"ULog\x01": ("a PX4 ULog file", "Convert it with pyulog's `ulog2csv`"),
    b"WPILOG": ("a WPILib data log", "Export it as CSV with WPILib's Data Log Tool"),
    b"LOGG\x90": (
        "a Vector BLF file of CAN frames",
        "Decode its signals with their DBC file, and save them as CSV",
    ),
    b"\xd4\xc3\xb2\xa1": ("a network capture", "Decode its packets, and save the signals as CSV"),
    b"\x0a\x0d\x0d\x0a": ("a network capture", "Decode its packets, and save the signals as CSV"),
    b"TDSh": ("the index of a TDMS file", "Give the .tdms file beside it"),
    **dict.fromkeys(
        (b"RRF0", b"RRF1", b"RRF2"),
        ("a Rerun recording", "Export its series as a data frame, and save that as Parquet"),
    ),
    **{bytes([0x80, protocol]): ("a Python pickle", _PICKLE) for protocol in range(2, 6)},
    b"7z\xbc\xaf": ("a 7-Zip archive", _UNPACK),
    b"Rar!": ("a RAR archive", _UNPACK),
    b"\x04\x22\x4d\x18": ("packed with LZ4", _UNPACK),
    b"%PDF": ("a PDF document", _NO_LOG),
    b"\x89PNG": ("a picture", _NO_LOG),
    b"\xff\xd8\xff": ("a picture", _NO_LOG),
    b"version https://git-lfs": (
        "a Git LFS pointer, and not the data",
        "Fetch it with `git lfs pull`",
    ),
}
_BY_ENDING = {
    ".svdx": ("a TwinCAT Scope recording", "Export it as CSV or TDMS with the Scope's export tool"),
    ".svd": ("a TwinCAT Scope recording", "Export it as CSV or TDMS with the Scope's export tool"),
    ".r64": ("one channel group of a KUKA trace", "Export the trace as CSV from WorkVisual"),
    ".tdm": ("a TDM header", "Save it as TDMS in LabVIEW or DIAdem"),
    ".pt": ("a PyTorch file", _PICKLE),
    ".pth": ("a PyTorch file", _PICKLE),
    ".tqf": ("a model, not a log", "Check the order of the arguments"),
}


def open_tables(file: LogFile) -> list[Table]:
    """Raises for a format in the lists above."""
    known = (
        _BY_ENDING.get(file.path.suffix.lower()) if file.members or b"\0" in file.magic else None
    )
    if not known:
        content = file.content
        known = next((each for start, each in _BY_START.items() if content.startswith(start)), None)
        text = content.lstrip(b"\xef\xbb\xbf \r\n").lower()
        if content[257:262] == b"ustar":
            known = ("a tar archive", _UNPACK)
        elif text.startswith((b"<!doctype html", b"<html")):
            known = ("a web page, and not the data", "Download the raw file")
        elif text.startswith((b"<?xml", b"<robot", b"<mujoco")):
            known = (
                "XML, not a log",
                "The robot comes first, then its logs; save a log in XML as CSV",
            )
    if known:
        raise InputError(f"{file.path}: is {known[0]}. {known[1]}.")
    return []
