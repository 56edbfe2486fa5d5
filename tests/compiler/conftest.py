import pytest

from minigrad.compiler import ir
from minigrad.compiler.native import machine, threads
from minigrad.compiler.passes import fusion, layouts, splitting
from tests.compiler.native import runnable_targets

TARGETS = runnable_targets()


def _compile_for(request, monkeypatch):
    monkeypatch.setattr(machine, "host", lambda: TARGETS[request.param])


@pytest.fixture(params=TARGETS)
def every_target(request, monkeypatch):
    """Compiles for each feature set that this machine can run."""
    _compile_for(request, monkeypatch)


@pytest.fixture(params=[pytest.param(x, marks=[pytest.mark.slow] * (x != "host")) for x in TARGETS])
def target(request, monkeypatch):
    """The same, but only for the host unless the long sweeps are asked for."""
    _compile_for(request, monkeypatch)


@pytest.fixture
def eager_threads(monkeypatch):
    """Shares even the smallest kernels among three threads."""
    monkeypatch.setattr(splitting, "MIN_CYCLES_A_PART", 1)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)


def _any_axis(node):
    may_turn = isinstance(node, (ir.Map, ir.Reduce)) and len(node.domain) > 1
    return node.size % len(node.domain) if may_turn else None


@pytest.fixture
def eager_layouts(monkeypatch):
    """Makes every op that can move an axis to the end, and repeats even the smallest light ops."""
    monkeypatch.setattr(fusion, "MIN_REPEATED_BYTES", 0)
    monkeypatch.setattr(layouts, "long_axis", _any_axis)
