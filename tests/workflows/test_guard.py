"""No command replaces an input, another command's result, or a file that it did not write."""

import json
import os
import shutil

import polars as pl
import pytest

import torquefit
from tests.compatibility.record import FOLDER
from tests.robots import TWO_LINK
from torquefit.authorship import author
from torquefit.files import atomic_folder, write_text
from torquefit.guard import guarded

MOVE = {"start": {"q": [0, 0]}, "move": [{"kind": "joint", "q": [0.2, 0.1]}]}
RANDOM = {"criterion": "random", "duration": 2, "rate": 20}
COLUMNS = {"inputs": "u", "outputs": "y"}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A description, logs, and the folders of a fit and of `learn` from the first release."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.urdf").write_text(TWO_LINK)
    (tmp_path / "targets.csv").write_text("x,y,z\n0.7,0,1.2\n")
    shutil.copy(FOLDER / "robot.log.csv", "log.csv")
    shutil.copy(FOLDER / "system.log.csv", "system.csv")
    for name, model in (("fit", "physical"), ("learn", "learn-linear")):
        os.mkdir(name)
        shutil.copy(FOLDER / f"{model}.tqf", f"{name}/model.tqf")
        about = torquefit.load(f"{name}/model.tqf").about
        (tmp_path / name / "metrics.json").write_text(json.dumps(about))
    shutil.copy("arm.urdf", "fit/robot.urdf")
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


@pytest.mark.parametrize("name", ["robot.urdf", "report.html", "metrics.json", "c/torquefit.h"])
def test_the_users_file_in_the_folder_stays(here, name):
    write_text(here / "out" / name, '{"models": "mine"}')
    shutil.copy(FOLDER / "neural.tqf", "out/model.tqf")
    refused(here, "is not from `torquefit fit`", "fit", "arm.urdf", "log.csv", out="out")


def test_a_copied_model_makes_no_result_of_the_files_beside_it(here):
    shutil.copy(FOLDER / "physical.tqf", "model.tqf")
    shutil.copy("arm.urdf", "robot.urdf")
    write_text(here / "c/torquefit.h", "/* Written by torquefit */")
    assert (author(here / "c/torquefit.h"), author(here / "robot.urdf")) == ("export", None)
    shutil.copy("fit/metrics.json", "metrics.json")
    assert author(here / "c/torquefit.h") == author(here / "robot.urdf") == "fit"


def test_excite_replaces_its_own_files_and_no_others(here):
    (here / "arm.yaml").write_text("joint_names: [a]\npoints:\n- positions: [0.5]\n")
    refused(here, r"arm\.yaml: is not from", "excite", "arm.urdf", out="arm.csv", **RANDOM)
    for seed in (0, 1):
        files = torquefit.excite("arm.urdf", out="motion.csv", seed=seed, **RANDOM).files
    assert {author(file) for file in files} == {"excite"}
    refused(here, "result of `torquefit excite`", "path", "arm.urdf", MOVE, out="motion.csv")


def test_a_write_that_was_not_claimed_is_checked_too(here):
    @guarded
    def simulate():
        with atomic_folder("fit", stale=["robot.urdf"]) as draft:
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
