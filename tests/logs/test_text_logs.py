"""Delimited text, however it was saved, reads as the clean log does or is refused by name."""

import gzip
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.logs.arm_log import NAMES, TAU, TIME, VALUES, Q, assert_clean, kinds, read, saved, text
from torquefit.errors import InputError
from torquefit.logs.formats import text as text_format
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.read import read_columns
from torquefit.robot.setup.root import load_setup


def comma(value):
    return repr(value).replace(".", ",")


def stamped(form, start=datetime(2024, 1, 31, 23, 59, 59, 500000), delimiter=","):
    head, *rows = text(delimiter).splitlines()
    stamps = [(start + timedelta(seconds=each)).strftime(form) for each in TIME]
    rest = [row.partition(delimiter)[2] for row in rows]
    return "\n".join([head, *(delimiter.join(pair) for pair in zip(stamps, rest, strict=True))])


def timed(header, ticks):
    rows = [
        f"{tick},{row.partition(',')[2]}"
        for tick, row in zip(ticks, text().splitlines()[1:], strict=True)
    ]
    return "\n".join([",".join([header, *NAMES[1:]]), *rows])


DEGREES = VALUES * [1, 180 / np.pi, 180 / np.pi, 1, 1]
HEAD, _, BODY = text().partition("\n")
FORMS = {
    "no last newline": text().rstrip(),
    "classic Mac": text(end="\r"),
    "doubled CR": text(end="\r\r\n"),
    "padded": text(" ", number=lambda value: f"{value!r:>14}"),
    "comma and space": text(", "),
    "quoted decimal commas": text(number=lambda value: f'"{comma(value)}"'),
    "whole lines quoted": "".join(f'"{line}"\n' for line in text().splitlines()),
    "thousands": text("\t", number=lambda value: f"{value:,.6f}"),
    "German thousands": text(";", number=lambda v: f"{v:_.6f}".replace(".", ",").replace("_", ".")),
    "real minus": text().replace("-", "−"),
    "sep line": "sep=;\n" + text(";"),
    "NumPy header": "# " + text(" "),
    "wide title": "Run,7,of,12,today\nRate,100\n\n" + text(),
    "unit row": HEAD + "\ns,deg,°,N·m,[Nm]\n" + text(names=None, values=DEGREES),
    "units in spaces": text(" ", ["t [s]", "q_shoulder [deg]", "q_elbow (°)", *NAMES[3:]], DEGREES),
    "unit suffixes": text(",", ["Time_s", "q_shoulder_deg", "q_elbow_deg", *NAMES[3:]], DEGREES),
    "other words": text(
        ";", ["Zeit", "Shoulder Position", "pos.elbow", "shoulder/effort", "Torque_elbow"]
    ),
    "repeated header and footer": text().replace("\n0.5,", f"\n{HEAD}\n0.5,")
    + "Mean,1,2,3,4\nEnd\n",
    "pandas index": "\n".join([f",{HEAD}", *(f"{i},{r}" for i, r in enumerate(BODY.splitlines()))]),
    "text column": HEAD + ",mode\n" + BODY.replace("\n", ',"run, fast"\n'),
    "ms": timed("time [ms]", range(0, 1200, 10)),
    "ns since 1970": timed(
        "timestamp", (1_700_000_000_123_456_789 + 10**7 * k for k in range(120))
    ),
    "s since 1970": timed("time", (f"{1_700_000_000 + t:.2f}" for t in TIME)),
    "ISO dates": stamped("%Y-%m-%dT%H:%M:%S.%fZ"),
    "day first": stamped("%d.%m.%Y %H:%M:%S,%f", datetime(2024, 2, 1, 23, 59, 59, 500000), ";"),
    "month first": stamped("%m/%d/%Y %I:%M:%S.%f %p", datetime(2024, 1, 2, 23, 59, 59, 500000)),
    "time of day": stamped("%H:%M:%S.%f"),
    "dates between spaces": stamped("%Y-%m-%d %H:%M:%S.%f", delimiter=" "),
    "month names": stamped("%d-%b-%Y %H:%M:%S.%f"),
    "month first in words": stamped("%b %d, %y %H:%M:%S.%f", delimiter=";"),
    "time zone": stamped("%Y-%m-%d %H:%M:%S.%f+05:30"),
    "afternoon": stamped("%I:%M:%S.%f %p"),
    "minutes": stamped("%M:%S.%f"),
    "milliseconds after a colon": stamped("%Y/%m/%d %H:%M:%S:%f UTC"),
    "pandas durations": timed("time", (f"0 days 00:00:{t:09.6f}" for t in TIME)),
    "hours of uptime": timed("time", (f"125:03:{t:05.2f}" for t in TIME)),
    "padded decimal commas": text(" ", number=lambda value: f"{comma(value):>14}"),
    "line break in a name": text(
        ",", ["time", '"q_shoulder\n[deg]"', '"q_elbow\r\n[deg]"', *NAMES[3:]], DEGREES
    ),
    "inch marks": HEAD + ",tool\n" + BODY.replace("\n", ',5" disc\n'),
    "semicolons in a remark": HEAD + ",note\n" + BODY.replace("\n", ",a;b;c;d;e;f;g;h;i\n"),
    "title and remarks": "Test of the arm\n" * 6
    + f"{HEAD},note\n"
    + BODY.replace("\n", ",on its way to the home pose\n"),
    "zeros after a power cut": text() + "\0" * 3000,
    "DOS end mark": text() + "\x1a",
    "UTF-32": text().encode("utf-32"),
    "gzip": gzip.compress(text().encode()),
    "UTF-16 without BOM": text("\t").encode("utf-16-le"),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_as_the_clean_log(tmp_path, form):
    recording = read(saved(tmp_path, FORMS[form]))
    assert_clean(recording)
    assert not recording.findings


@settings(max_examples=60)
@given(
    delimiter=st.sampled_from(",;\t |"),
    decimal_comma=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    end=st.sampled_from(["\n", "\r\n"]),
    order=st.permutations(range(5)),
    case=st.sampled_from([str, str.upper, str.title]),
    title=st.sampled_from(["", "Messung für Achse 1, 20 °C", "# rate: 100"]),
    extras=st.lists(
        st.tuples(st.integers(1, 120), st.sampled_from(["", "# pause", " "])), max_size=3
    ),
    trailing=st.booleans(),
)
def test_any_mix_of_forms(
    tmp_path, delimiter, decimal_comma, encoding, end, order, case, title, extras, trailing
):
    number = comma if decimal_comma and delimiter != "," else repr
    lines = text(delimiter, [case(NAMES[i]) for i in order], VALUES[:, order], number).splitlines()
    lines = [line + delimiter * trailing for line in lines]
    for place, line in extras:
        lines.insert(place, line)
    assert_clean(read(saved(tmp_path, end.join([title, *lines, ""]).encode(encoding))))


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(0, 5000), st.integers(0, 400), st.binary(max_size=6)), max_size=4
    )
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, edits):
    content = text().encode()
    for place, length, insert in edits:
        content = content[:place] + insert + content[place + length :]
    try:
        recording = read(saved(tmp_path, content))
    except InputError as error:
        assert "log.csv" in str(error)
    else:
        assert (np.diff(recording.time) > 0).all()
        assert not np.isinf(recording.q).any()


def test_blocks_join_up_and_lines_are_counted_across_them(tmp_path, monkeypatch):
    monkeypatch.setattr(text_format, "BLOCK_BYTES", 300)
    lines = ["Title", "", *text().splitlines()]
    lines[30:30] = ["", "# remark"]
    lines[95] = lines[95].rpartition(",")[0] + ",#DIV/0!"
    recording = read(saved(tmp_path, "\n".join(lines)))
    np.testing.assert_array_equal(recording.q, Q)
    assert np.argwhere(np.isnan(recording.tau)).tolist() == [[90, 1]]
    assert "'#DIV/0!', not a number, on line 96" in recording.findings[0].evidence


@pytest.mark.parametrize("cell", ["#VALUE!", "", "about 3"])
def test_a_flawed_first_row_is_kept_and_masked(tmp_path, cell):
    recording = read(saved(tmp_path, f"{HEAD}\n{cell},{BODY.partition(',')[2]}"))
    np.testing.assert_allclose(recording.time, TIME, atol=1e-12)
    assert np.isnan(recording.q[0]).all()
    np.testing.assert_array_equal(recording.q[1:], Q[1:])


def test_a_line_cut_short_or_run_together_is_masked(tmp_path):
    lines = text().splitlines()
    lines[50] += ",0.3,7"
    lines[-1] = ",".join(lines[-1].split(",")[:3])[:-3]
    recording = read(saved(tmp_path, "\n".join(lines)))
    assert ("bad-row",) in kinds(recording)
    assert np.argwhere(np.isnan(recording.q)).tolist() == [[49, 0], [49, 1], [119, 1]]


def test_predict_gets_every_row_whatever_the_torque_cells_hold(tmp_path):
    rows = [",".join(row.split(",")[:3]) + ",," for row in BODY.splitlines()]
    recording = read(saved(tmp_path, "\n".join([HEAD, *rows])), need=("q",))
    np.testing.assert_array_equal(recording.q, Q)
    assert not recording.findings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEAD, "no rows of numbers"),
        (text(number=comma), "decimal commas"),
        (text(names=[*NAMES[:4], "other"]), "no column tau_elbow"),
        (text(names=[*NAMES[:4], "q_elbow"]), "columns 3 and 5 are both"),
        (text(names=["step", *NAMES[1:]]), "rate = 100"),
        (timed("time", range(0, 1200, 10)), r"time \[ms\]"),
        (timed("time", 45000 + TIME / 86400), "counted in days"),
        (timed("time", 45000 + TIME / 864)[:2000], "counted in days"),
        (text(names=["time", "q_shoulder [Nm]", *NAMES[2:]]), "unknown unit 'Nm'"),
        (HEAD + "\n" + BODY.replace("\n", " Nm\n"), "not a number, on lines 2-121"),
        (bytes(range(256)) * 8, "neither text nor"),
        ("<robot/>", "robot comes first"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content))


@pytest.mark.parametrize(("cells", "mark"), [(("1,234", "2,500"), "."), (("1.234", "250"), ",")])
def test_a_mark_that_could_be_either_is_not_guessed(tmp_path, cells, mark):
    path = saved(tmp_path, "x;y\n{};5\n{};7\n".format(*cells))
    with pytest.raises(InputError, match="decimal mark"):
        read_columns(path, ["x"])
    assert read_columns(path, ["x"], setup=load_setup({"log": {"decimal": mark}}))["x"][0] == 1234


def test_a_remembered_dialect_does_not_spoil_a_plain_file(tmp_path):
    path = saved(tmp_path, text(number=lambda value: f"{value:.3f}"))
    assert_clean(read(path, {"delimiter": ";", "decimal": ","}), 1e-3)


def test_named_rows_keep_a_flawed_first_one_and_lose_comments_and_totals(tmp_path):
    body = "name,x,y\nhome,{},2\npick,3,4\n#old,9,9\nplace,5,6\nlift,7,8\nTotal,16,20\n"
    for first, value in (("1", 1), ("#REF!", np.nan)):
        columns = read_columns(saved(tmp_path, body.format(first)), ["x", "y"])
        np.testing.assert_array_equal(columns["x"], [value, 3, 5, 7])


def test_nanoseconds_of_uptime_are_not_taken_for_a_date_in_microseconds(tmp_path):
    path = saved(tmp_path, timed("time", range(2 * 10**15, 2 * 10**15 + 120 * 10**7, 10**7)))
    with pytest.raises(InputError, match="time_unit"):
        read(path)
    assert_clean(read(path, {"time_unit": "ns"}))


@pytest.mark.parametrize(
    ("page", "name"),
    [
        *[("cp1251", "угол"), ("cp1250", "łokieć"), ("cp932", "関節1"), ("gbk", "关节1")],
        *[("cp1252", "muñeca"), ("cp850", "a"), ("mac_roman", "a"), ("cp932", "a")],
    ],
)
def test_the_code_page_is_the_one_that_shows_the_wanted_names(tmp_path, page, name):
    path = saved(tmp_path, text(";", ["time", f"{name} [°]"], DEGREES[:, :2]).encode(page))
    np.testing.assert_allclose(read_columns(path, [name])[name], Q[:, 0])


@pytest.mark.parametrize("block", [2**23, 200])
def test_a_quoted_line_break_shifts_no_label(tmp_path, monkeypatch, block):
    monkeypatch.setattr(text_format, "BLOCK_BYTES", block)
    rows = [f'{k},"row {k}",{k / 2},' + '"a,\n""b""\n\n7,8"' * (k in (0, 3)) for k in range(60)]
    rows[1] = '1,"row 1\n",0.5,'
    path = saved(tmp_path, "\n".join(["x,label,y,note", *rows, ""]))
    (table,) = open_tables(path, load_setup(None).log)
    cells = table.load([0, 2])
    assert [each.strip() for each in table.text(1, cells)] == [f"row {k}" for k in range(60)]
    np.testing.assert_array_equal(2 * cells.values[:, 1], np.arange(60))


@pytest.mark.parametrize("time_column", ["One", "No"])
def test_labview(tmp_path, time_column):
    rows = text("\t", None, DEGREES, comma).splitlines()
    rows = rows if time_column == "One" else [row[row.index("\t") :] for row in rows]
    segment = [
        "", "Channels\t4", "Samples\t60\t60\t60\t60", "Y_Unit_Label\tdeg\tdeg\tNm\tNm",
        "Delta_X" + "\t0,010000" * 4, "***End_of_Header***",
        "\t".join(["X_Value", *NAMES[1:], "Comment"]),
    ]  # fmt: skip
    top = ["LabVIEW Measurement\t", f"X_Columns\t{time_column}", "***End_of_Header***"]
    content = "\r\n".join([*top, *segment, *rows[:60], *segment, *rows[60:]])
    assert_clean(read(saved(tmp_path, content, "log.lvm")))


def test_rostopic_echo_binds_names_line_by_line(tmp_path):
    fields = [f"field.{name}{k}" for name in ("name", "position", "effort") for k in (0, 1)]
    lines = [",".join(["%time,field.header.seq,field.header.stamp,field.header.frame_id", *fields])]
    for row in range(120):
        stamp, way = 1_700_000_000 * 10**9 + row * 10**7, (-1) ** row
        cells = [*["shoulder", "elbow"][::way], *Q[row, ::way], *TAU[row, ::way]]
        lines += [f"{stamp + row % 7 * 10**5},{row},{stamp},," + ",".join(map(str, cells))]
        lines += [f"{stamp + 99},{row},{stamp + 5},,finger,0.1,0.0"] * (row % 3 == 0)
    assert_clean(read(saved(tmp_path, "\n".join(lines))))


def test_plotjuggler_rows_of_other_topics_and_publishers_are_skipped(tmp_path):
    joints = [f"/js/{j}/{f}" for f in ("position", "effort") for j in ("shoulder", "elbow")]
    lines = [",".join(["__time", "/imu/x", *joints, "/js/finger/position"])]
    for time, *cells in VALUES.tolist():
        lines += [f"{time - 0.002},1.5,,,,,", f"{time},," + ",".join(map(str, cells)) + ","]
        lines += [f"{time + 0.003},,,,,,0.2"]
    assert_clean(read(saved(tmp_path, "\n".join(lines))))


@pytest.mark.parametrize(
    ("unit", "size"), [("MN m", 1e6), ("MNm", 1e6), ("mN m", 1e-3), ("mNm", 1e-3), ("MNM", 1e-3)]
)
def test_the_letter_case_tells_mega_from_milli(tmp_path, unit, size):
    names = [*NAMES[:3], *(f"{name} [{unit}]" for name in NAMES[3:])]
    assert_clean(read(saved(tmp_path, text(",", names, VALUES / [1, 1, 1, size, size]))))


def test_a_stated_step_has_the_unit_of_its_header(tmp_path):
    values = np.c_[np.full(len(VALUES), 10.0), VALUES[:, 1:]]
    assert_clean(read(saved(tmp_path, text(",", ["dt [ms]", *NAMES[1:]], values))))
