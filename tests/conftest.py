import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

from tests import shapes

shapes.install("torquefit")
# The test processes already fill the cores. Tests of threads and workers ask for more.
os.environ.setdefault("TORQUEFIT_THREADS", "1")
# The tests' models are so small that XLA takes longer to optimise their code than to run it.
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(200_000, 10, 100)  # As the command line does, for speed.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def _precision(request):
    """Float64 for the lower layers. The verbs must switch it on themselves."""
    with jax.enable_x64(request.path.parent.name not in ("cli", "workflows")):
        yield


@pytest.fixture(autouse=True, scope="module")
def _one_platform(request):
    """Building an FMU's binaries for the other systems takes long, so one file tests that."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name != "test_platforms.py":
            patch.setattr("torquefit.exports.fmu.TARGETS", {})
        yield


@pytest.fixture
def patient_workers(monkeypatch):
    """No job is taken back from the workers, and none may fail there."""
    replies = []

    class Patient(ThreadPoolExecutor):
        def submit(self, *job):
            future = super().submit(*job)
            future.cancel = lambda: replies.append(future.result(timeout=600))
            return future

    monkeypatch.setattr("torquefit.numerics.workers.ThreadPoolExecutor", Patient)
    yield
    assert replies
    assert None not in replies


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TORQUEFIT_DATA", default))
    if not folder.is_dir():
        pytest.skip("the real recordings are absent; set TORQUEFIT_DATA to their folder")
    return folder
