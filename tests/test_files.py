import os
import signal
import subprocess
import sys

import pytest

from torquefit.files import atomic_folder, write_text

KILLED = """
import os, sys
from torquefit.files import atomic_folder
with atomic_folder(sys.argv[1]) as folder:
    (folder / "result").write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_a_killed_run_changes_nothing_and_the_next_one_clears_its_drafts(tmp_path):
    write_text(tmp_path / "result", "whole")
    with pytest.raises(subprocess.CalledProcessError):
        subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=True)
    assert len(list(tmp_path.iterdir())) == 2
    (tmp_path / ".torquefit-killed-before-its-lock").mkdir()
    os.utime(tmp_path / ".torquefit-killed-before-its-lock", (0, 0))
    write_text(tmp_path / "other", "")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"result": "whole", "other": ""}


def test_ctrl_c_waits_for_the_last_rename(tmp_path, monkeypatch):
    moved, replace = [], os.replace

    def interrupted(draft, final):
        replace(draft, final)
        moved.append(final.name)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(os, "replace", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path) as folder:
        for name in ("events.csv", "metrics.json", "report.html"):
            (folder / name).write_text("new")
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert moved == ["events.csv", "metrics.json", "report.html"]


def test_a_running_job_keeps_its_drafts(tmp_path):
    with atomic_folder(tmp_path) as folder:
        (folder / "slow").write_text("kept")
        write_text(tmp_path / "quick", "")
    assert (tmp_path / "slow").read_text() == "kept"


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "new"


def test_a_pipe_is_written_into_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(tmp_path / "pipe", "rows")
        assert reader.read() == "rows"
