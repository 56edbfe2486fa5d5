import pytest

from minigrad.compiler.native import machine, threads
from minigrad.compiler.passes import splitting
from tests.compiler.native import runnable_targets

TARGETS = runnable_targets()


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    """Compiles for each feature set that this machine can run."""
    monkeypatch.setattr(machine, "host", lambda: TARGETS[request.param])


@pytest.fixture
def eager_threads(monkeypatch):
    """Shares even the smallest kernels among three threads."""
    monkeypatch.setattr(splitting, "MIN_CYCLES_A_PART", 1)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
