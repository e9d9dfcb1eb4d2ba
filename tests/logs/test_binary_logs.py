"""Arrays, frames, MAT, Parquet, spreadsheets and bags, each written by its format's own library."""

import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from tests.logs.arm_log import (
    NAMES,
    TAU,
    TIME,
    VALUES,
    Q,
    assert_clean,
    read,
    saved,
    text,
    write_bag,
)
from torquefit.errors import InputError
from torquefit.logs import limits

COLUMNS = dict(zip(NAMES, VALUES.T, strict=True))
MAPPING = {"columns": {"q": "run.arm.angle", "tau": "run.load"}}


def test_data_in_memory_is_read_and_left_alone():
    frame = pd.DataFrame(COLUMNS)
    dated = frame.drop(columns="time").set_index(pd.to_datetime(np.arange(120) * 10, unit="ms"))
    arrays = {"time": TIME, "q [deg]": np.degrees(Q), "tau": TAU}
    for source in (COLUMNS, frame, frame.set_index("time"), dated, pl.DataFrame(COLUMNS), arrays):
        assert_clean(read(source))
    np.testing.assert_array_equal(arrays["q [deg]"], np.degrees(Q))
    assert_clean(read(VALUES, {"time": 1, "columns": {"q": "2-3", "tau": [4, 5]}}))


def test_arrays_of_different_lengths_are_named():
    with pytest.raises(InputError, match=r"120 rows but 'tau\[1\]' has 119"):
        read({"time": TIME, "q": Q, "tau": TAU[1:]})


def test_npz_with_channels_as_rows_or_columns(tmp_path):
    np.savez_compressed(
        tmp_path / "a.npz", times=TIME[:, None], positions=Q.T, torques=TAU, note={}
    )
    assert_clean(read(tmp_path / "a.npz"))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the array was unpickled",)


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", time=TIME, q=np.full((120, 2), Trap()), tau=TAU)
    np.save(tmp_path / "b.npy", np.array([Trap()]))
    for name in ("a.npz", "b.npy"):
        with pytest.raises(InputError, match="pickled"):
            read(tmp_path / name)


def test_mat_with_nested_structs(tmp_path):
    run = {"t": TIME, "arm": {"angle": Q.T, "name": "left"}, "load": TAU}
    scipy.io.savemat(tmp_path / "a.mat", {"run": run}, do_compression=True)
    assert_clean(read(tmp_path / "a.mat", MAPPING))


def test_mat_with_one_struct_per_sample(tmp_path):
    samples = np.array(
        list(zip(TIME, Q, TAU, strict=True)), [("time", "O"), ("q", "O"), ("tau", "O")]
    )
    scipy.io.savemat(tmp_path / "a.mat", {"log": samples})
    assert_clean(read(tmp_path / "a.mat"))


def test_mat_v73(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["run/t"], file["run/arm/angle"], file["run/load"] = TIME[None], Q.T, TAU
        file["run/loop"] = file["run"]
    with open(tmp_path / "a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_clean(read(tmp_path / "a.mat", MAPPING))


def test_parquet_with_plain_and_list_columns(tmp_path):
    pl.DataFrame(COLUMNS).write_parquet(tmp_path / "a[1].parquet")
    pl.DataFrame({"time": TIME, "position": Q.tolist(), "effort": TAU}).write_parquet(
        tmp_path / "b"
    )
    assert_clean(read(tmp_path / "a[1].parquet"))
    assert_clean(read(tmp_path / "b"))


def test_xlsx_keeps_full_precision_and_asks_which_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the runs"])
    header = ["time", "q_shoulder [deg]", "q_elbow [deg]", *NAMES[3:]]
    for name in ("first", "second"):
        sheet = book.create_sheet(name)
        for row in (["Run"], [], header, *np.c_[TIME, np.degrees(Q), TAU].tolist()):
            sheet.append([None, *row])
        book.save(tmp_path / f"{name}.xlsx")
    assert_clean(read(tmp_path / "first.xlsx"))
    assert_clean(read(tmp_path / "second.xlsx", {"sheet": "second"}))
    with pytest.raises(InputError, match='sheet = "first"'):
        read(tmp_path / "second.xlsx")


@pytest.mark.parametrize("kind", ["ros1", "db3", "mcap"])
def test_bags_bind_names_in_every_message(tmp_path, kind):
    messages = []
    for row, time in enumerate(TIME):
        way = (-1) ** row
        messages.append(("/js", time, ["shoulder", "elbow"][::way], Q[row, ::way], TAU[row, ::way]))
        messages.append(("/js", time + 0.004, ["finger"], [0.1], []))
    path = tmp_path / ("run.bag" if kind == "ros1" else "run")
    write_bag(path, kind, messages)
    assert_clean(read(path))
    if kind != "ros1":
        (path / "metadata.yaml").unlink()
        assert_clean(read(path))
        assert_clean(read(next(path.iterdir())))


def test_topics_that_each_carry_some_joints_are_merged(tmp_path):
    later = TIME + 0.004
    messages = [("/upper", t, ["shoulder"], [q], [1.0]) for t, q in zip(TIME, Q[:, 0], strict=True)]
    messages += [("/lower", t, ["elbow"], [0.2 * t], [3 * t]) for t in later]
    write_bag(tmp_path / "run", "db3", sorted(messages, key=lambda message: message[1]))
    recording = read(tmp_path / "run")
    np.testing.assert_array_equal(recording.q[:, 0], Q[:, 0])
    np.testing.assert_allclose(recording.tau[:, 1][1:], 3 * TIME[1:], atol=1e-5)


def test_topics_that_compete_need_a_choice(tmp_path):
    names = ["shoulder", "elbow"]
    messages = [
        (topic, time, names, gain * Q[row], TAU[row])
        for row, time in enumerate(TIME)
        for topic, gain in (("/commands", 2), ("/states", 1))
    ]
    write_bag(tmp_path / "run", "db3", messages)
    with pytest.raises(InputError, match="topics = "):
        read(tmp_path / "run")
    assert_clean(read(tmp_path / "run", {"topics": ["states"]}))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    np.savez(folder / "a.npz", **COLUMNS)
    scipy.io.savemat(folder / "a.mat", COLUMNS, do_compression=True)
    pl.DataFrame(COLUMNS).write_parquet(folder / "a.parquet")
    pd.DataFrame(COLUMNS).to_excel(folder / "a.xlsx", index=False)
    return sorted(folder.iterdir())


@given(index=st.integers(0, 3), kept=st.floats(0.01, 0.95))
def test_a_file_cut_short_is_refused(tmp_path, samples, index, kept):
    content = samples[index].read_bytes()
    assert_clean(read(samples[index]))
    with pytest.raises(InputError, match=samples[index].name):
        read(saved(tmp_path, content[: int(kept * len(content))], samples[index].name))


def test_sizes_are_checked_before_anything_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("q.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**10, 2)}
        np.lib.format.write_array_header_1_0(file, header)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("q", (10**10, 2), "f8", chunks=(1000, 2))
    for name in ("a.npz", "b.h5"):
        with pytest.raises(InputError, match=r"limit of .* bytes when unpacked"):
            read(tmp_path / name)


def test_limits_on_nesting_columns_joints_and_lines(tmp_path):
    nested = {"q": Q}
    for _ in range(40):
        nested = {"a": nested}
    scipy.io.savemat(tmp_path / "deep.mat", nested)
    joints = {f"q_{number}": TIME for number in range(300)}
    for source, what in (
        (tmp_path / "deep.mat", "levels of nesting"),
        (saved(tmp_path, "1," * 30_000 + "\n", "wide.csv"), "columns"),
        (saved(tmp_path, "1" * 3 * 2**20, "long.csv"), "bytes in a line"),
        (joints, "joints"),
    ):
        with pytest.raises(InputError, match=f"limit of .* {what}"):
            read(source, robot=None)


def test_limit_on_rows(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "rows", 100)
    for source in (saved(tmp_path, text()), COLUMNS):
        with pytest.raises(InputError, match="limit of 100 rows"):
            read(source)


def test_xlsx_dates_keep_their_milliseconds_and_a_stray_cell_is_refused(tmp_path):
    book, start = openpyxl.Workbook(), pd.Timestamp("2024-03-01 12:00")
    book.active.append(NAMES)
    for row, cells in enumerate(VALUES[:, 1:].tolist()):
        book.active.append([start + pd.Timedelta(milliseconds=10 * row), *cells])
    book.save(tmp_path / "a.xlsx")
    assert_clean(read(tmp_path / "a.xlsx"))
    book.active["XFD1000000"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="bytes when unpacked"):
        read(tmp_path / "a.xlsx")
