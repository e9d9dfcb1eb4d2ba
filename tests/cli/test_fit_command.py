"""`fit`, `predict` and `export` as a user runs them."""

import io
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pinocchio as pin
import polars as pl
import pytest

from tests.compatibility.metrics import assert_keys_kept
from tests.pages import assert_files_load, assert_page, opened
from tests.robots import TWO_LINK
from tests.simulated import simulated_log, true_model
from torquefit.cli.app import main
from torquefit.exports.c_check import self_test
from torquefit.files import atomic_folder
from torquefit.guard import running
from torquefit.workflows import fit_files

HOSTILE = "<img src=x onerror=alert(1)> */ $x^$"


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    escaped = HOSTILE.replace("<", "&lt;")
    (folder / "arm.urdf").write_text(
        TWO_LINK.replace('"elbow"', f'"{escaped}"').replace("two_link", escaped)
    )
    for seed, name in enumerate(("train", "test")):
        log = pl.DataFrame(simulated_log(true_model(), seed))
        log.rename(lambda column: column.replace("elbow", HOSTILE)).write_csv(
            folder / f"{name}.csv"
        )
    assert run(*fit_arguments(folder)) == 0
    return folder


def fit_arguments(folder, robot="arm.urdf", log="train.csv"):
    return (
        "fit",
        folder / robot,
        folder / log,
        "--validate",
        folder / "test.csv",
        "--out",
        folder / "out",
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_fit_writes_every_file_and_they_work(folder):
    out = folder / "out"
    assert {p.name for p in out.glob("[!.]*")} == {
        "model.tqf",
        "metrics.json",
        "report.html",
        "c",
        "robot.urdf",
    }
    assert_keys_kept("fit", out / "metrics.json")
    subprocess.run(
        f"cc -std=c99 *.c -lm -o {folder}/t && {folder}/t", shell=True, cwd=out / "c", check=True
    )
    for body in pin.buildModelFromUrdf(str(out / "robot.urdf")).inertias[1:]:
        low, middle, high = np.linalg.eigvalsh(body.inertia)
        assert body.mass > 0 and low > 0 and low + middle >= high


def test_predict_gives_the_error_that_fit_reported(folder):
    assert (
        run("predict", folder / "out/model.tqf", folder / "test.csv", "--out", folder / "p.csv")
        == 0
    )
    predicted, measured = (
        pl.read_csv(folder / name)["tau_shoulder"] for name in ("p.csv", "test.csv")
    )
    reported = json.loads((folder / "out/metrics.json").read_text())["rmse"]["shoulder"]
    assert np.sqrt(((predicted - measured) ** 2).mean()) == pytest.approx(reported)


@pytest.mark.parametrize("target", ["c", "urdf", "mjcf"])
def test_export_repeats_what_fit_wrote(folder, target):
    out = folder / f"as-{target}"
    assert run("export", folder / "out/model.tqf", "--to", target, "--out", out) == 0
    if target == "mjcf":
        assert "<mujoco" in out.read_text()
    elif target == "urdf":
        assert out.read_text() == (folder / "out/robot.urdf").read_text()
    else:
        assert (out / "torquefit.h").read_text() == (folder / "out/c/torquefit.h").read_text()


def test_the_report_works_offline_in_a_browser_and_names_stay_text(folder):
    with opened(folder / "out/report.html") as page:
        assert page.inner_text("h1").startswith(HOSTILE)
        assert page.inner_text(".verdict").startswith("Good fit")
        assert page.locator("img").count() == 0
    assert_page(folder / "out/report.html")


def test_the_reports_lines_load_each_file(folder):
    assert_files_load(folder / "out", "model.tqf", "robot.urdf", "c/torquefit.h", "metrics.json")


def test_bad_input_exits_with_2_and_leaves_earlier_results_whole(folder, capsys):
    before, log = contents(folder / "out"), pl.read_csv(folder / "train.csv")
    (folder / "broken.urdf").write_text(TWO_LINK[:200])
    log.drop("tau_shoulder").write_csv(folder / "lacking.csv")
    log.with_columns(pl.col("^q_.*$") * 1e-5).write_csv(folder / "still.csv")
    for change, message in [
        ({"robot": "broken.urdf"}, "broken.urdf: not valid XML"),
        ({"log": "lacking.csv"}, "tau_shoulder"),
        ({"log": "still.csv"}, "stands still"),
    ]:
        assert run(*fit_arguments(folder, **change)) == 2
        assert message in capsys.readouterr().err
    assert contents(folder / "out") == before


def test_no_input_is_replaced_by_a_result(folder, tmp_path, capsys):
    robot, log, model = (
        shutil.copy(folder / old, tmp_path / new)
        for old, new in [
            ("arm.urdf", "robot.urdf"),
            ("test.csv", "log.csv"),
            ("out/model.tqf", "m"),
        ]
    )
    before = contents(tmp_path)
    for *arguments, out in [
        ("fit", robot, log, tmp_path),
        ("predict", model, log, log),
        ("export", robot, "--to", "urdf", robot),
        ("ik", robot, log, log),
        ("path", robot, log, log),
        ("simulate", robot, log, tmp_path),
    ]:
        assert run(*arguments, "--out", out) == 2
        assert "is an input" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_fit_clears_the_subfolders_of_an_earlier_comparison(folder, tmp_path, monkeypatch):
    with running("fit"), atomic_folder(tmp_path) as draft:
        for name in ("", "physical", "neural"):
            shutil.copytree(folder / "out", draft / name, dirs_exist_ok=True)
    shutil.copytree(folder / "out", tmp_path / "mine")
    (tmp_path / "neural/notes.txt").write_text("mine")
    monkeypatch.setattr(fit_files, "write_fit_report", lambda *_: None)
    assert run(*fit_arguments(folder)[:-1], tmp_path) == 0
    assert not (tmp_path / "physical").exists()
    assert [path.name for path in (tmp_path / "neural").iterdir()] == ["notes.txt"]
    assert (tmp_path / "mine/model.tqf").exists()


def test_a_compiler_that_builds_nothing_fails_no_self_test(folder, monkeypatch, caplog):
    monkeypatch.setenv("TORQUEFIT_CC", "false")
    assert self_test(folder / "out/c") is None
    assert "not tested" in caplog.text


def test_output_survives_a_narrow_encoding(tmp_path, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", stream)
    assert run("export", "kr300", "--to", "urdf", "--out", tmp_path / "kr300.urdf") == 0
    assert b"[kg m?]" in stream.buffer.getvalue()


def test_an_interrupted_fit_leaves_earlier_results_whole(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = contents(folder / "out")
    monkeypatch.setattr(fit_files, "write_fit_report", interrupt)
    assert run(*fit_arguments(folder, log="test.csv")) == 130
    assert contents(folder / "out") == before


@pytest.mark.parametrize(
    "damage",
    ["cut", "flipped", "text", "newer", "unknown class", "lost array", "no filter", "wrong array"],
)
def test_a_damaged_model_file_is_refused(folder, capsys, damage):
    source, damaged = folder / "out/model.tqf", folder / "damaged.tqf"
    whole = source.read_bytes()
    raw = {"cut": whole[:900], "flipped": whole[:300] + b"\0\1\2" + whole[303:], "text": b"hello"}
    if damage in raw:
        damaged.write_bytes(raw[damage])
    else:
        old, new = {
            "newer": (b'"version": ', b'"version": 9'),
            "unknown class": (b'"type": "friction"', b'"type": "os.system"'),
            "no filter": (b'"conditioning": {', b'"conditioning": null, "was": {'),
            "wrong array": (b'"array": 3\n', b'"array": 2\n'),
            "lost array": (b'"array": 3', b'"array": 333'),
        }[damage]
        with zipfile.ZipFile(source) as good, zipfile.ZipFile(damaged, "w") as bad:
            for name in good.namelist():
                bad.writestr(name, good.read(name).replace(old, new))
    assert run("predict", damaged, folder / "test.csv", "--out", folder / "never.csv") == 2
    assert "damaged.tqf" in capsys.readouterr().err


def test_help_imports_no_jax_and_the_verbs_leave_its_settings_alone():
    program = """
import sys, torquefit
from torquefit.cli.app import main
try:
    main(["fit", "--help"])
except SystemExit:
    assert not {"jax", "numpy"} & set(sys.modules)
import jax
before = dict(jax.config.values)
[getattr(torquefit, name) for name in torquefit.__all__]
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
