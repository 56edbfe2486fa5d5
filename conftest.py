"""Set-up shared by the tests and the docstring examples."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minigrad as mg
from minigrad.compiler import sharing
from minigrad.training.payoff import Costs

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long sweeps")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def _seeded_with_usual_names(doctest_namespace):
    mg.seed(0)
    sharing.recent.clear()  # a test may change the compiler's settings
    doctest_namespace.update(np=np, mg=mg, Value=mg.Value)


@pytest.fixture
def short_fits_compile(monkeypatch):
    """For tests of what a default `fit` does once it has chosen to compile."""
    monkeypatch.setattr(Costs, "steps_to_wait", lambda *args: 0)
