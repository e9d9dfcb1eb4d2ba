"""Files of measuring systems, and formats that are only named."""

import pickle

import h5py
import nptdms
import numpy as np
import polars as pl
import pytest

from tests.logs.arm_log import NAMES, TAU, TIME, VALUES, Q, assert_clean, kinds, read, saved, text
from torquefit.errors import InputError
from torquefit.logs.read import read_signals

RAMP = np.c_[2 * TIME, -TIME]


def test_compound_hdf5_with_plain_and_array_fields(tmp_path):
    nested = np.zeros(120, [("t", "f8"), ("q", "f8", 2), ("tau", "f8", 2), ("mode", "S4")])
    nested["t"], nested["q"], nested["tau"] = TIME, Q, TAU
    for records in (np.rec.fromarrays(VALUES.T, names=NAMES), nested):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file["runs/log"] = records
        assert_clean(read(tmp_path / "a.h5"))


def test_units_in_hdf5_attributes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["time"], file["q"], file["tau"] = TIME, np.degrees(Q), TAU
        file["q"].attrs["units"] = "deg"
    assert_clean(read(tmp_path / "a.h5"))


def test_tdms_with_units_and_two_rates(tmp_path):
    def channel(group, name, values, step, unit):
        return nptdms.ChannelObject(
            group, name, values, {"wf_increment": step, "unit_string": unit}
        )

    fast = np.arange(300) * 0.004
    channels = [
        channel("arm", n, x, 0.01, "deg") for n, x in zip(NAMES[1:3], np.degrees(Q).T, strict=True)
    ]
    channels += [
        channel("drives", n, k * fast, 0.004, "Nm") for n, k in zip(NAMES[3:], (2, -1), strict=True)
    ]
    with nptdms.TdmsWriter(tmp_path / "a.tdms") as writer:
        writer.write_segment(channels)
    recording = read(tmp_path / "a.tdms")
    np.testing.assert_allclose(
        np.c_[recording.time, recording.q, recording.tau], np.c_[TIME, Q, RAMP], atol=1e-12
    )


@pytest.mark.parametrize("delimiter", ["\t", ";"])
def test_twincat_scope_with_a_clock_for_each_channel(tmp_path, delimiter):
    slow = np.where(TIME < 0.61, 2 * TIME, np.nan)
    columns = [1e3 * TIME, np.degrees(Q[:, 0]), 1e3 * TIME, Q[:, 1], 1e3 * slow, 2 * slow, -slow]
    above = [
        "Name|YT Project", "File|C:\\a.csv", "Starttime of export|1329|Montag, 2. Mai 2022", "", "",
        "Name|q_shoulder|Name|q_elbow|Name|tau_shoulder|tau_elbow",
        "SampleTime[ms]|10|SampleTime[ms]|10|SampleTime[ms]|20|20",
        "Unit|° (Angle)|Unit|(None)|Unit|Nm (Torque)|Nm (Torque)", "",
    ]  # fmt: skip
    rows = text("|", None, np.transpose(columns)).replace("|nan", "").replace(".", ",")
    content = "\n".join([*above, rows + "\nEOF\n"]).replace("|", delimiter)
    recording = read(saved(tmp_path, content))
    np.testing.assert_allclose(
        np.c_[recording.time, recording.q, recording.tau], np.c_[TIME, Q, RAMP], atol=1e-12
    )


@pytest.mark.parametrize(
    ("start", "clock", "pause"),
    [(2.6, "00.1", 2.0), (0, "02.7", 2.0), (0, "00.7", 0), (0, "00.1", 0)],
)
def test_each_labview_segment_starts_when_its_header_says(tmp_path, start, clock, pause):
    def segment(x0, seconds, values):
        timing = {"Date": "2026/01/01", "Time": f"12:00:{seconds}", "X0": x0, "Delta_X": 0.01}
        header = "".join(key + f"\t{value}" * 4 + "\n" for key, value in timing.items())
        rows = "".join(f"\t{row}\n" for row in text("\t", None, values[:, 1:]).splitlines())
        names = "\t".join(["X_Value", *NAMES[1:], "Comment"])
        return f"\t\nChannels\t4\n{header}***End_of_Header***\n{names}\n{rows}"

    content = "LabVIEW Measurement\t\nMulti_Headings\tYes\nX_Columns\tNo\n***End_of_Header***\n"
    content += segment(0, "00.1", VALUES[:60]) + segment(start, clock, VALUES[60:])
    recording = read(saved(tmp_path, content))
    np.testing.assert_allclose(recording.time, TIME + pause * (TIME > 0.595), atol=1e-6)
    np.testing.assert_array_equal(recording.tau, TAU)
    assert kinds(recording) == [("gap",)] * bool(pause)


def test_a_format_that_is_not_read_is_named_with_its_remedy(tmp_path):
    frame = pl.DataFrame(VALUES, NAMES)
    frame.write_ipc(tmp_path / "a.feather")
    with pytest.raises(InputError, match=r"Feather.*read_ipc\(path\).write_parquet"):
        read(tmp_path / "a.feather")
    pl.read_ipc(tmp_path / "a.feather").write_parquet(tmp_path / "a.parquet")
    assert_clean(read(tmp_path / "a.parquet"))
    for content, name in ((pickle.dumps(VALUES), "pickle"), (b"MDF     4.10\0\0", "ASAM MDF")):
        with pytest.raises(InputError, match=name):
            read(saved(tmp_path, content))


def test_real_instrument_files(data):
    scope = read_signals(data / "formats/twincat_scope.csv", ["var_REAL64", "func_scaled"])
    np.testing.assert_allclose(scope.time, np.arange(1000) / 1000)
    np.testing.assert_array_equal(scope.values[:3], [[0, 1], [1, 0], [2, -1]])
    tdms = read_signals(data / "formats/labview.tdms", ["Second Chan"])
    np.testing.assert_allclose(tdms.time, np.arange(2000) * 2e-5)
