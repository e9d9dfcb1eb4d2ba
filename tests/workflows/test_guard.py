"""No command replaces an input, another command's result, or a file that it did not write."""

import json
import os
import shutil

import polars as pl
import pytest

import torquefit
from tests.compatibility.record import FOLDER
from tests.robots import TWO_LINK
from torquefit.files import atomic_folder, write_text
from torquefit.guard import guarded, running
from torquefit.manifest import MANIFEST, writer

MOVE = {"start": {"q": [0, 0]}, "move": [{"kind": "joint", "q": [0.2, 0.1]}]}
RANDOM = {"criterion": "random", "duration": 2, "rate": 20}
COLUMNS = {"inputs": "u", "outputs": "y"}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A description, logs, and the folders of a fit and of `learn`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.urdf").write_text(TWO_LINK)
    (tmp_path / "targets.csv").write_text("x,y,z\n0.7,0,1.2\n")
    shutil.copy(FOLDER / "robot.log.csv", "log.csv")
    shutil.copy(FOLDER / "system.log.csv", "system.csv")
    for name, model in (("fit", "physical"), ("learn", "learn-linear")):
        with running(name), atomic_folder(name) as draft:
            shutil.copy(FOLDER / f"{model}.tqf", draft / "model.tqf")
            for each in ("metrics.json", "report.html", "robot.urdf"):
                (draft / each).write_text(TWO_LINK)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(folder, message, verb, *arguments, **options):
    before = contents(folder)
    with pytest.raises(torquefit.InputError, match=message):
        getattr(torquefit, verb)(*arguments, **options)
    assert contents(folder) == before


def test_an_input_stays_under_any_name(here):
    os.link("arm.urdf", "hard")
    os.symlink("arm.urdf", "soft")
    for out in ("arm.urdf", "fit/../arm.urdf", "hard", "soft"):
        refused(here, "is an input", "excite", "arm.urdf", out=out, **RANDOM)
    refused(here, "is an input", "ik", "arm.urdf", "targets.csv", report="targets.csv")
    refused(here, "is an input", "inspect", "arm.urdf", "log.csv", write_setup="log.csv")
    refused(here, "is an input", "certify", "learn/model.tqf", out="learn/model.tqf")
    refused(here, "is an input", "fit", "none", "log.csv", start="fit/model.tqf", out="fit")


def test_a_file_that_an_input_names_stays(here):
    spaces = 'xmlns:xacro="http://www.ros.org/wiki/xacro"'
    (here / "top.xacro").write_text(
        f'<robot name="a" {spaces}><xacro:include filename="arm.urdf"/></robot>'
    )
    refused(here, "arm.urdf: is an input", "export", "top.xacro", to="urdf", out="arm.urdf")
    log = pl.read_csv("log.csv")
    log.select("time", "^q_.*$").write_csv("q.csv")
    log.select("time", "^tau_.*$").write_csv("tau.csv")
    setup = {"log": {"torque_file": "tau.csv"}}
    refused(here, "is an input", "predict", "fit/model.tqf", "q.csv", setup=setup, out="tau.csv")


def test_two_outputs_cannot_be_one_file(here):
    refused(here, "two results", "ik", "arm.urdf", "targets.csv", out="a", report="./a")


def test_the_result_of_another_command_stays(here):
    of_fit = "result of `torquefit fit`"
    refused(here, of_fit, "simulate", "arm.urdf", "log.csv", out="fit")
    refused(here, of_fit, "learn", "system.csv", out="fit", **COLUMNS)
    refused(here, of_fit, "demo", out="fit")
    refused(here, of_fit, "watch", FOLDER / "physical.tqf", source="log.csv", out="fit")
    refused(here, of_fit, "export", "arm.urdf", to="urdf", out="fit/robot.urdf")
    refused(here, of_fit, "predict", "fit/model.tqf", "log.csv", out="fit/metrics.json")
    refused(here, "result of `torquefit learn`", "fit", "arm.urdf", "log.csv", out="learn")
    torquefit.export("fit/model.tqf", to="urdf", out="fit/robot.urdf")
    assert (here / "fit/robot.urdf").read_text() != TWO_LINK
    assert writer(here / "fit/robot.urdf") == "fit"


@pytest.mark.parametrize("name", ["robot.urdf", "report.html", "metrics.json", "c/torquefit.h"])
def test_the_users_file_in_the_folder_stays(here, name):
    write_text(here / "out" / name, '{"models": "mine"}')
    refused(here, "is not from `torquefit fit`", "fit", "arm.urdf", "log.csv", out="out")


def written(folder, command="fit", **files):
    with running(command), atomic_folder(folder, whole=True) as draft:
        for name, text in files.items():
            write_text(draft / name, text)


def texts(folder):
    found = {
        p.relative_to(folder).as_posix(): text.decode() for p, text in contents(folder).items()
    }
    return {name: text for name, text in found.items() if name != MANIFEST}


def test_an_edited_file_is_refused_before_the_work(here):
    (here / "fit/robot.urdf").write_text('<robot name="my_own"/>')
    refused(here, r"robot\.urdf: was changed", "fit", "arm.urdf", "log.csv", out="fit")


def test_only_what_is_outdated_and_unchanged_is_removed(tmp_path):
    written(tmp_path / "a", **{"kept": "1", "edited": "1", "old/part": "1"})
    out = (tmp_path / "a").rename(tmp_path / "moved")
    (out / "edited").write_text("mine")
    (out / "isaac_lab.json").write_text("mine")
    with running("predict"):
        write_text(out / "torque.csv", "theirs")
    written(out, kept="2")
    mine = {"edited": "mine", "isaac_lab.json": "mine"}
    assert texts(out) == {"kept": "2", "torque.csv": "theirs", **mine}
    assert not (out / "old").exists()


def test_an_edit_during_the_run_is_kept(tmp_path):
    written(tmp_path, **{"report": "1", "c/CMakeLists.txt": "1"})
    for name in ("report", "c/CMakeLists.txt"):
        (tmp_path / name).write_text("mine")
    written(tmp_path, **{"report": "2", "c/CMakeLists.txt": "2"})
    assert texts(tmp_path) == {"report": "2", "report.bak": "mine", "c/CMakeLists.txt": "mine"}


def test_a_named_file_of_the_users_is_kept_each_time_and_ours_is_not(here):
    for mine in ("first", "second", None):
        if mine:
            write_text(here / "out/q.csv", mine)
        torquefit.ik("arm.urdf", "targets.csv", out="out/q.csv")
    kept = texts(here / "out")
    assert kept.pop("q.csv").startswith("q_")
    assert kept == {"q.csv.bak": "first", "q.csv.bak1": "second"}


@pytest.mark.parametrize("manifest", [None, "{", '{"files": [1]}'])
def test_a_result_without_a_manifest_is_run_again_and_loses_nothing(here, manifest):
    torquefit.export("fit/model.tqf", to="c", out="c")
    (here / "c" / MANIFEST).unlink()
    if manifest:
        (here / "c" / MANIFEST).write_text(manifest)
    (here / "c/torquefit.h").write_text("edited")
    before = texts(here / "c")
    torquefit.export("fit/model.tqf", to="c", out="c")
    after = texts(here / "c")
    assert after.pop("torquefit.h.bak") == "edited" and after.keys() == before.keys()
    assert writer(here / "c/torquefit.h") == writer(here / "c/CMakeLists.txt") == "export"


def test_a_manifest_removes_nothing_outside_its_folder(tmp_path):
    written(tmp_path / "out", one="same")
    (tmp_path / "outside").write_text("same")
    manifest = tmp_path / "out" / MANIFEST
    files = json.loads(manifest.read_text())["files"]
    manifest.write_text(json.dumps({"files": {"../outside": files["one"]}}))
    written(tmp_path / "out", two="new")
    assert (tmp_path / "outside").read_text() == "same"


def test_a_run_that_is_killed_between_renames_can_be_repeated(tmp_path, monkeypatch):
    written(tmp_path, a="1", b="1")
    replace = os.replace

    def dying(draft, final):
        if final == tmp_path / "b":
            raise OSError
        replace(draft, final)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "replace", dying)
        written(tmp_path, a="2", b="2")
    assert texts(tmp_path) == {"a": "2", "b": "1"}
    written(tmp_path, a="3", b="3")
    assert texts(tmp_path) == {"a": "3", "b": "3"}


def test_excite_replaces_its_own_files_and_no_others(here):
    (here / "arm.yaml").write_text("joint_names: [a]\npoints:\n- positions: [0.5]\n")
    refused(here, r"arm\.yaml: is not from", "excite", "arm.urdf", out="arm.csv", **RANDOM)
    for seed in (0, 1):
        files = torquefit.excite("arm.urdf", out="motion.csv", seed=seed, **RANDOM).files
    assert {writer(file) for file in files} == {"excite"}
    refused(here, "result of `torquefit excite`", "path", "arm.urdf", MOVE, out="motion.csv")


def test_a_write_that_was_not_claimed_is_checked_too(here):
    @guarded
    def simulate():
        with atomic_folder("fit") as draft:
            (draft / "a.txt").write_text("first in order")
            (draft / "model.tqf").write_text("lost")

    before = contents(here)
    with pytest.raises(torquefit.InputError, match="result of `torquefit fit`"):
        simulate()
    assert contents(here) == before


def test_an_argument_is_an_input_whatever_its_annotation(here):
    @guarded
    def verb(first: str = "", *more, prefix="", out: str):
        write_text(out, "new")

    for arguments in (["log.csv"], ["", here / "log.csv"]):
        with pytest.raises(torquefit.InputError, match="is an input"):
            verb(*arguments, out="log.csv")
    verb(prefix="log.csv", out="log.csv")
