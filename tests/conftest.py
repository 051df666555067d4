import gc
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150)
settings.load_profile("seeded")

# Test processes share the cores, and tiny networks gain nothing from threads.
for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# Ray would let its workers starve beside the other test processes.
os.environ.setdefault("RAY_worker_niceness", "0")
# Compiling takes longer than running here, so it is done with less care.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

# A shell ignores Ctrl-C in what it starts in the background, and tests send that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("tests.comparisons")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "data"))
    monkeypatch.chdir(tmp_path)
    gc.freeze()  # or each collection would walk all the graphs that earlier tests have left


@pytest.fixture
def launch(request):
    """Starts the ecmem command, and kills it after the test, even one that fails."""

    def start(*arguments):
        environment = os.environ | {"PYTHONPATH": str(request.config.rootpath)}
        process = subprocess.Popen([sys.executable, "-m", "ecmem", *arguments], env=environment)
        request.addfinalizer(process.kill)
        return process

    return start
