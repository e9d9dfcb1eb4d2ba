"""`inspect`, from a log that cannot be read to one that can."""

import re
import tomllib

import numpy as np
import pytest

from tests.logs.arm_log import NAMES, TAU, TIME, VALUES, Q, assert_clean, saved, text
from tests.robots import TWO_LINK
from torquefit.cli.app import main
from torquefit.diagnosis.template import setup_template
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.storage.model_file import save
from torquefit.workflows.inspect import inspect
from torquefit.workflows.sources import load_source


@pytest.fixture
def urdf(tmp_path):
    return saved(tmp_path, TWO_LINK, "arm.urdf")


def test_a_model_file_stands_for_its_description_and_setup(tmp_path, urdf):
    setup = {"joints": {"elbow": {"gear": 50.0}}}
    save(load_source(urdf, setup), tmp_path / "model.tqf")
    found, expected = inspect(tmp_path / "model.tqf"), inspect(urdf, setup=setup)
    assert found.tables[0].cells() == expected.tables[0].cells() != inspect(urdf).tables[0].cells()


def test_the_suggested_mapping_reads_a_log_without_a_header(tmp_path, urdf):
    speed = np.gradient(Q, TIME, axis=0)
    log, path = (
        saved(tmp_path, text(",", None, np.c_[TIME, Q, speed, TAU])),
        tmp_path / "setup.toml",
    )
    assert [finding.kind for finding in inspect(urdf, log, write_setup=path).findings] == [
        "unmapped"
    ]
    assert load_setup(path).log == Setup().log
    path.write_text(re.sub(r'(?m)^# (time = |\w+ = "\d)', r"\1", path.read_text("utf-8")), "utf-8")
    assert_clean(inspect(urdf, [log], setup=path).recordings[0])


def test_every_commented_line_is_valid_and_stated_keys_survive(tmp_path):
    path = tmp_path / "setup.toml"
    inspect("kr300", write_setup=path)
    edited = re.sub(r"(?m)^# (\w+ = )", r"\1", path.read_text("utf-8")) + "[fit]\ncutoff = 3.0\n"
    path.write_text(edited, "utf-8")
    before = load_setup(path)
    assert before.log.leave_out and before.joints["a6"].gear == 100
    path.write_text(edited := edited.replace("lock = 0.0", ""), "utf-8")
    before = load_setup(path)
    inspect("kr300", setup=path, write_setup=path)
    assert load_setup(path) == before
    assert (tmp_path / "setup.toml.bak").read_text("utf-8") == edited


def test_positions_are_checked_even_without_usable_torques(urdf):
    found = inspect(urdf, {"time": TIME, "q": np.degrees(Q), "motor_tau": TAU}).findings
    assert [finding.kind for finding in found] == ["no-torque", "degrees"]
    assert "gear = " in found[0].fix


def test_the_command(tmp_path, urdf, capsys):
    log = saved(tmp_path, text(",", [NAMES[0], "q_shoulder [deg]", *NAMES[2:]], VALUES))
    for arguments, status in (([urdf, log], 0), ([urdf, tmp_path / "absent.csv"], 2)):
        with pytest.raises(SystemExit) as stop:
            main(["inspect", *map(str, arguments)])
        assert stop.value.code == status
    printed = capsys.readouterr()
    assert "q_shoulder [deg]" in printed.out and "hardly-moves (shoulder)" in printed.out
    assert "absent.csv: cannot be read" in printed.err


def test_a_written_setup_keeps_loops_and_an_empty_base():
    loops = [{"links": ["a", "b"], "passive": ["pin"]}, {"assembly": {"pin": 0.5}}]
    written = tomllib.loads(setup_template(["pin"], {"loop": loops, "base": {}}, {}, []))
    assert (written["loop"], written["base"]) == (loops, {})
