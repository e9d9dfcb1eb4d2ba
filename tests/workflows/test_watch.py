import csv
import io
import json
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.pages import assert_page
from tests.warming import JOINTS, friction_error, record, warming_arm
from torquefit.errors import InputError
from torquefit.storage.model_file import load, save
from torquefit.workflows.watch import watch


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """The cold model's file, and the lines of a minute's log in which friction falls by 12%."""
    with jax.enable_x64(True):
        robot = warming_arm(drift_time=150.0)
        log = record(robot, 60.2)
    path = tmp_path_factory.mktemp("arm") / "cold.tqf"
    save(robot.stored, path)
    text = io.StringIO()
    names = ["time", *(f"q_{j} [deg]" for j in JOINTS), *(f"tau_{j}" for j in JOINTS)]
    table = np.column_stack([log.time, np.degrees(log.q), log.tau])
    np.savetxt(text, table, "%.6f", ",", header=",".join(names), comments="")
    return path, text.getvalue()


def history(folder):
    with open(folder / "history.csv", newline="") as file:
        return [{k: v for k, v in row.items() if k != "clock"} for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def whole(arm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    (folder / "log.csv").write_text(arm[1])
    return watch(arm[0], source=folder / "log.csv", out=folder / "out", idle=0), folder / "out"


def test_a_finished_file_is_followed_to_its_end(whole):
    result, out = whole
    assert [float(row["time"]) for row in history(out)] == pytest.approx(
        np.arange(1, 7) * 10 - 0.004
    )
    assert friction_error(load(out / "model.tqf").model, 0.88) < 0.05
    assert result.tables[0].rows[0][4] == pytest.approx(-11, abs=2)
    assert "Friction on the running robot" in (out / "report.html").read_text()
    assert_page(out / "report.html")


def test_a_file_that_grows_by_broken_lines_gives_the_same(arm, whole, tmp_path):
    log, text = tmp_path / "log.csv", arm[1].replace("\n", "\r\n").encode()
    cuts = iter(np.linspace(0, len(text), 7).astype(int)[2:] + 4001)
    log.write_bytes(text[: len(text) // 6 + 4001])

    def grow(_):
        with open(log, "ab") as file:
            file.write(text[file.tell() : next(cuts, len(text))])

    watch(arm[0], source=log, out=tmp_path / "out", idle=0.1, on_batch=grow)
    assert history(tmp_path / "out") == history(whole[1])


def test_it_resumes_after_a_kill_as_if_nothing_had_happened(arm, whole, tmp_path):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    log.write_text(arm[1][: len(arm[1]) * 6 // 10])
    command = [sys.executable, "-m", "torquefit", "watch", arm[0], "--source", log, "--out", out]
    with subprocess.Popen([*command, "--idle", "60"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("batch 2 ") for line in process.stdout)
            with pytest.raises(InputError, match="another watch"):
                watch(arm[0], source=log, out=out, idle=0)
        finally:
            process.kill()
    with open(out / "history.csv", "a") as file:
        file.write("99,half a row")
    log.write_text(arm[1])
    watch(out / "model.tqf", source=log, out=out, idle=0)
    assert history(out) == history(whole[1])
    assert (out / "model.tqf").read_bytes() == (whole[1] / "model.tqf").read_bytes()


def test_a_replaced_file_is_read_anew_and_a_still_robot_changes_nothing(arm, tmp_path, caplog):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    log.write_text(arm[1])
    watch(arm[0], source=log, out=out, batches=1)
    before = (out / "model.tqf").read_bytes()
    still = [f"{row / 100},5,5,-20.{row % 7},-3" for row in range(2100)]
    log.write_text("\n".join([arm[1].partition("\n")[0], *still, ""]))
    assert watch(arm[0], source=log, out=out, idle=0).batches == 3
    assert "cut or replaced" in caplog.text
    assert [row["status_elbow"] for row in history(out)] == ["updated", *["too little motion"] * 2]
    assert (out / "model.tqf").read_bytes() == before


def test_a_binary_log_is_replayed(arm, whole, tmp_path):
    header, _, body = arm[1].partition("\n")
    columns = np.loadtxt(io.StringIO(body), delimiter=",").T
    np.savez(tmp_path / "log.npz", **dict(zip(header.split(","), columns, strict=True)))
    result = watch(arm[0], source=tmp_path / "log.npz", out=tmp_path / "out", batches=9)
    assert result.tables[0].rows[0][1:] == pytest.approx(whole[0].tables[0].rows[0][1:], rel=1e-3)


def test_a_torque_file_is_found_beside_the_log(arm, whole, tmp_path):
    rows = [line.split(",") for line in arm[1].splitlines()[:2600]]
    options = {"out": tmp_path / "out", "setup": {"log": {"torque_file": "{stem}_tau.csv"}}}
    (tmp_path / "run.csv").write_text("".join(",".join(row[:3]) + "\n" for row in rows))
    with pytest.raises(InputError, match=f"{tmp_path}/run_tau.csv, does not exist"):
        watch(arm[0], source=tmp_path / "run.csv", idle=0, **options)
    (tmp_path / "run_tau.csv").write_text("".join(",".join(row[3:]) + "\n" for row in rows))
    last = watch(arm[0], source=tmp_path / "run.csv", idle=0, **options).last
    expected = float(history(whole[1])[0]["friction_elbow"])
    assert last["friction_elbow"] == pytest.approx(expected, rel=1e-3)
    setup = {"log": {"torque_file": str(tmp_path / "run_tau.csv")}}
    again = watch(arm[0], source=tmp_path / "run.csv", idle=0, out=tmp_path / "again", setup=setup)
    assert again.last["friction_elbow"] == last["friction_elbow"]


def test_ctrl_c_prints_the_table_of_the_batches_so_far(arm, tmp_path):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    log.write_text(arm[1][: len(arm[1]) // 4])
    # A shell's background job ignores Ctrl-C, and passes that on to its children.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "from torquefit.cli.app import main; main()"
    command = [sys.executable, "-c", start, "watch", arm[0], "--source", log, "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("batch 1 "))
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()
    assert process.returncode == 0
    assert "The same command resumes" in rest
    assert all(joint in rest for joint in JOINTS)
    assert len(history(out)) == 1


def test_a_log_too_short_for_a_batch_is_named(arm, tmp_path, caplog):
    (tmp_path / "log.csv").write_text("".join(arm[1].splitlines(keepends=True)[:200]))
    assert watch(arm[0], source=tmp_path / "log.csv", out=tmp_path / "out", idle=0).batches == 0
    assert "gave no batch. That needs at least 5 s" in caplog.text


def test_mistakes_are_explained_and_nothing_is_overwritten(arm, whole, tmp_path):
    log = tmp_path / "log.csv"
    with pytest.raises(InputError, match="Give --source a log file that exists"):
        watch(arm[0], source=log, out=tmp_path / "out")
    log.write_text(arm[1].replace("tau_", "other_"))
    with pytest.raises(InputError, match=rf"{log}.*tau"):
        watch(arm[0], source=log, out=tmp_path / "out", idle=0)
    with pytest.raises(InputError, match="would replace"):
        save(load(arm[0]), tmp_path / "model.tqf")
        watch(tmp_path / "model.tqf", source=log, out=tmp_path, idle=0)
    state = json.loads((whole[1] / "state.json").read_text())
    with pytest.raises(InputError, match="another model, or of other tracked"):
        watch(arm[0], source=log, out=whole[1], setup={"fit": {"fixed": ["offset"]}}, idle=0)
    assert json.loads((whole[1] / "state.json").read_text()) == state
