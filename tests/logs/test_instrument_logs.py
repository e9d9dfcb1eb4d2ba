"""Files of measuring systems, and formats that are only named."""

import pickle

import h5py
import nptdms
import numpy as np
import polars as pl
import pytest
from scipy.io import netcdf_file, savemat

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


def hdf5_log(folder, q, **attributes):
    with h5py.File(folder / "a.h5", "w") as file:
        file["time"], file["q"], file["tau"] = 1000 * TIME, q, TAU
        file["time"].attrs["units"] = "milliseconds since 2024-01-01 00:00:00"
        file["tau"].attrs["units"] = h5py.Empty("S1")
        file["q"].attrs.update(attributes)
    return folder / "a.h5"


@pytest.mark.parametrize(
    ("q", "attributes"),
    [
        (np.degrees(Q), {"units": "deg"}),
        (np.degrees(Q), {"Unit": np.bytes_("[°]".encode())}),
        (np.degrees(Q), {"UNITS": np.array([b"degree"])}),
        (np.degrees(Q).T, {"units": np.array([["deg"]], h5py.string_dtype())}),
        (Q * [1, 1000], {"units": ["rad", "mrad"]}),
        (Q * [1, 1000], {"unit_string": "rad, mrad"}),
        (np.round(1e9 * Q).astype("i4"), {"ScaleFactor": 1e-9, "valid_range": [-2.0, 2.0]}),
        (Q, {"units": "1", "offset": 0}),
        (Q[:, ::-1], {"joint_names": ["elbow", "shoulder"]}),
        ((Q - 1) / [2, 4], {"scale_factor": [2, 4], "add_offset": np.array([1.0])}),
        (
            np.round(1e9 * (Q + 2)).astype("u4").view("i4"),
            {"scale_factor": "1e-9", "add_offset": -2, "_Unsigned": "true"},
        ),
    ],
)
def test_hdf5_attributes_in_every_form(tmp_path, q, attributes):
    assert_clean(read(hdf5_log(tmp_path, q, **attributes)), 1e-9)


@pytest.mark.parametrize(
    "said",
    [{"_FillValue": -9}, {"fill_value": -9}, {"missing_value": [-8, -9]}, {"valid_range": [-5, 5]}],
)
def test_fill_values_are_missing(tmp_path, said):
    hole = (TIME[:, None] > 0.5) & (TIME[:, None] < 0.7)
    recording = read(hdf5_log(tmp_path, np.where(hole, -9, Q / 2), scale_factor=2, **said))
    np.testing.assert_array_equal(recording.q, np.where(hole, np.nan, Q))


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ({"units": np.array([b"grad (gon)"])}, "unknown unit"),
        ({"scale_factor": "large"}, "scale_factor = large"),
        ({"add_offset": [1, 2, 3]}, "add_offset = 1 2 3"),
        ({"scaling_factor": 0.1}, "scaling_factor = 0.1"),
    ],
)
def test_a_unit_or_packing_that_cannot_be_applied_is_an_error(tmp_path, said, message):
    with pytest.raises(InputError, match=message):
        read(hdf5_log(tmp_path, Q, **said), {"scale": {"tau": 2.0}})


def test_a_name_and_an_attribute_must_agree_on_the_unit(tmp_path):
    with h5py.File(path := hdf5_log(tmp_path, Q, units="rad"), "a") as file:
        file.move("q", "q [deg]")
    with pytest.raises(InputError, match="'rad' in its attributes"):
        read(path)


@pytest.mark.parametrize(
    "said",
    [
        {"units": ["s", "deg", "rad", "Nm", "Nm"]},
        {"q_shoulder_units": "deg"},
        {"FIELD_1_UNIT": "deg"},
    ],
)
def test_units_of_a_compound_type(tmp_path, said):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["log"] = np.rec.fromarrays((VALUES * [1, 180 / np.pi, 1, 1, 1]).T, names=NAMES)
        file["log"].attrs.update(said)
    assert_clean(read(tmp_path / "a.h5"))


@pytest.mark.parametrize(
    ("group", "said"),
    [
        ("/", {"q_units": "deg", "time_unit": "ms", "units": "SI", "q_offset": 3}),
        ("run", {"unit": "deg", "tau_unit": "Nm", "time_units": "ms"}),
        ("run", {"q_scale_factor": np.pi / 180, "time_scale_factor": 1e-3}),
    ],
)
def test_attributes_of_a_group_hold_for_its_members(tmp_path, group, said):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        run = file.require_group(group)
        run["time"], run["q"], run["tau"] = 1000 * TIME, np.degrees(Q)[:, ::-1], TAU[:, ::-1]
        run.attrs.update(said)
        file.attrs["joint_names"] = "elbow, shoulder"
    assert_clean(read(tmp_path / "a.h5"))


def test_an_array_of_joint_names_binds_the_matrices_beside_it(tmp_path):
    names = ["elbow", "shoulder"]
    arrays = {"time": TIME, "q": Q[:, ::-1], "tau": TAU[:, ::-1]}
    log = arrays | {"joint_names": names}
    np.savez(tmp_path / "a.npz", **log)
    savemat(tmp_path / "a.mat", log)
    savemat(tmp_path / "cells.mat", {"log": arrays | {"joints": np.array(names, object)}})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(log | {"head/joint_names": names[::-1]})
    with netcdf_file(tmp_path / "a.nc", "w") as file:
        for axis, size in (("time", 120), ("joint", 2), ("letter", 8)):
            file.createDimension(axis, size)
        letters = np.array(names, "S8").view("S1").reshape(2, 8)
        file.createVariable("joint", "c", ("joint", "letter"))[:] = letters
        for name, x in arrays.items():
            file.createVariable(name, "d", ("time", "joint")[: x.ndim])[:] = x
    for source in (log, *tmp_path.iterdir()):
        assert_clean(recording := read(source))
        assert not recording.findings


def test_netcdf_4_names_its_columns_by_a_coordinate(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["t"], file["joint"], file["time"] = TIME, ["elbow", "shoulder"], np.zeros(120)
        file["time"].make_scale("This is a netCDF dimension but not a netCDF variable.  120")
        file["joint"].make_scale("joint")
        for name, values in (("q", Q), ("tau", TAU)):
            file[name] = values[:, ::-1]
            file[name].dims[1].attach_scale(file["joint"])
    assert_clean(read(tmp_path / "a.nc"))


def test_netcdf_3_packed_in_integers(tmp_path):
    with netcdf_file(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 120)
        for name, values, unit in zip(NAMES, VALUES.T, ("s", "", "", "N m", "N.m"), strict=True):
            variable = file.createVariable(name, "i4", ("time",))
            variable[:], variable.units = np.round(values * 1e6), unit
            variable.scale_factor = np.float64(1e-6)
    assert_clean(read(tmp_path / "a.nc"))
    with netcdf_file(tmp_path / "a.nc", "a") as file:
        file.variables["tau_elbow"][110:] = -2147483647  # What the library leaves unwritten.
    assert np.isnan(read(tmp_path / "a.nc").tau).sum(axis=0).tolist() == [0, 10]


def tdms_log(folder, **given):
    channels = zip(NAMES[1:], VALUES.T[1:], strict=True)
    with nptdms.TdmsWriter(folder / "a.tdms") as writer:
        writer.write_segment([nptdms.ChannelObject("run", n, x, given) for n, x in channels])
    return folder / "a.tdms"


def test_the_unit_of_a_tdms_waveforms_step(tmp_path):
    recording = read(tdms_log(tmp_path, wf_increment=10, wf_start_offset=5, wf_xunit_string="ms"))
    np.testing.assert_allclose(recording.time, TIME + 0.005)
    assert_clean(read(tdms_log(tmp_path, wf_increment=10, wf_xname="Time (ms)")))
    assert_clean(read(tdms_log(tmp_path, wf_increment=1e4), {"time_unit": "us"}))
    with pytest.raises(InputError, match=r"wf_xunit_string.*unknown unit 'Hz'"):
        read(tdms_log(tmp_path, wf_increment=10, wf_xunit_string="Hz"))
    scale = {"NI_Scaling_Status": "unscaled", "NI_Scale[0]_Scale_Type": "Reciprocal"}
    with pytest.raises(InputError, match="scale of the type Reciprocal"):
        read(tdms_log(tmp_path, wf_increment=0.01, **scale))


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


def hdf5_datasets(path, arrays, said):
    with h5py.File(path, "w") as file:
        file.update(arrays | said)


def hdf5_attributes(path, arrays, said):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(said)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.npz", lambda path, arrays, said: np.savez(path, **arrays, **said)),
        ("log.mat", lambda path, arrays, said: savemat(path, {"rec": arrays | said})),
        ("log.h5", hdf5_datasets),
        ("log.h5", hdf5_attributes),
    ],
)
@pytest.mark.parametrize("key", ["angle_unit", "position_units"])
def test_a_unit_beside_the_arrays_is_believed(tmp_path, name, write, key):
    arrays = {"t": 1e3 * TIME, "q": np.degrees(Q), "tau": TAU}
    write(tmp_path / name, arrays, {key: "deg", "time_unit": "ms"})
    assert_clean(read(tmp_path / name))


@pytest.mark.parametrize("write", [hdf5_datasets, hdf5_attributes])
def test_a_single_step_in_hdf5_gives_the_time(tmp_path, write):
    write(tmp_path / "log.h5", {"q": Q, "tau": TAU}, {"dt": 10, "time_unit": "ms"})
    assert_clean(read(tmp_path / "log.h5"))


def test_a_column_of_joint_names_binds_a_tables_matrices(tmp_path):
    path, names = tmp_path / "log.parquet", [["elbow", "shoulder"]] * len(TIME)
    arrays = {"time": TIME, "position": Q[:, ::-1].tolist(), "effort": TAU[:, ::-1].tolist()}
    pl.DataFrame(arrays | {"name": names}).write_parquet(path)
    assert_clean(read(path))
    pl.DataFrame(arrays | {"name": [*names[1:], ["shoulder", "elbow"]]}).write_parquet(path)
    with pytest.raises(InputError, match="change from row to row"):
        read(path)
