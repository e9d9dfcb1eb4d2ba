import logging
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from torquefit import installation
from torquefit.errors import notice
from torquefit.numerics.workers import workers


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setenv("TORQUEFIT_THREADS", "2")
    with workers(1) as pool:
        yield pool


def by_worker(pool, function, *arguments):
    """The job's result, once the worker has got past it."""
    job = pool.offer(function, *arguments)
    pool._pool.threads.submit(int).result()
    return job()


def test_a_worker_runs_a_job_and_hands_on_its_notices(pool, caplog):
    assert by_worker(pool, os.getpid) != os.getpid()
    with caplog.at_level(logging.WARNING, "torquefit"):
        by_worker(pool, notice, "a remark")
    assert caplog.messages == ["a remark"]


def test_what_a_worker_cannot_do_is_done_at_home(pool):
    unpicklable = threading.Lock()
    assert by_worker(pool, lambda _: os.getpid(), unpicklable) == os.getpid()
    with pytest.raises(ValueError, match="invalid literal"):
        by_worker(pool, int, "x")
    worker = by_worker(pool, os.getpid)
    assert worker != os.getpid()
    os.kill(worker, signal.SIGKILL)
    assert by_worker(pool, os.getpid) == os.getpid()


def test_one_thread_means_no_worker(monkeypatch):
    monkeypatch.setenv("TORQUEFIT_THREADS", "1")
    with workers(4) as pool:
        assert pool.offer(os.getpid)() == os.getpid()
        assert pool._pool is None


def test_source_that_changed_since_the_import_gets_no_worker_and_shares_no_cache(pool, monkeypatch):
    named = installation.digest.__wrapped__
    before = named("codegen")
    assert before == named("codegen") != named()
    monkeypatch.setattr(installation, "_IMPORTED", 0.0)
    assert by_worker(pool, os.getpid) == os.getpid()
    assert len({before, named("codegen"), named("codegen")}) == 3


def test_a_clock_that_is_years_behind_does_not_pass_for_an_upgrade(monkeypatch):
    monkeypatch.setattr(installation, "_IMPORTED", 0.0)
    monkeypatch.setattr(installation, "time", SimpleNamespace(time=lambda: 60.0))
    assert installation.unchanged()


def test_a_script_needs_no_main_guard_and_its_busy_worker_ends_when_it_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, time\nfrom torquefit.numerics.workers import workers\n"
        "open('runs', 'a').write('once')\n"
        "with workers(1) as pool:\n"
        "    pool.prepare(lambda pid: print(pid, flush=True), os.getpid)\n"
        "    pool.offer(time.sleep, 600)\n"
        "    time.sleep(600)"
    )
    environment = os.environ | {"TORQUEFIT_THREADS": "2"}
    with subprocess.Popen(
        [sys.executable, "script.py"], stdout=subprocess.PIPE, env=environment, cwd=tmp_path
    ) as parent:
        worker = int(parent.stdout.readline())
        parent.kill()
    assert (tmp_path / "runs").read_text() == "once"

    def alive():
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(worker)], capture_output=True)
        return state.stdout.strip()[:1] not in (b"", b"Z")

    for _ in range(600):
        if not alive():
            break
        time.sleep(0.05)
    assert not alive()
